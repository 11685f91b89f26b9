"""This module finds the photos that a person's decisions are about, and applies those decisions."""

from dataclasses import dataclass, replace

from czsl.config.params import RESERVED
from czsl.data.labels import random_sample, review_log, reviewed_file
from czsl.data.labels.later_changes import OwnLabels
from czsl.data.labels.locator import Locator
from czsl.data.labels.picture_ids import PictureFinder
from czsl.data.labels.review_log import LogEntry
from czsl.data.labels.reviewed_file import FILE_NAME, PAIR_COLUMNS, ReviewedFile, ReviewedRow
from czsl.data.labels.table import validate_row
from czsl.data.listing import LabelRow, Listing, Origin
from czsl.data.vocabulary import identity
from czsl.errors import CzslError, bullets, pluralize, warn

EXCLUDED = "excluded"  # the column that sets a photo aside
NOT_EXCLUDED = ("", "no", "false", "0")


@dataclass
class Decisions:
    """This holds what a person has decided, in reviewed.csv and on the review page."""

    file: ReviewedFile  # as it was read, but with any columns that only the log has
    rows: dict[str, ReviewedRow]  # by the photo's present path
    missing: list[ReviewedRow]  # of pictures that the folder no longer has
    # The last log entry for each cell, by the picture's id and the column's identity.
    entries: dict[tuple[str, str], LogEntry]
    finder: PictureFinder
    last_number: int  # of the log's entries
    restored: int = 0  # cells that the log had, and reviewed.csv lacked

    def names(self) -> tuple[list[str], list[str]]:
        """Return the attributes and the objects that a person has entered.

        Each of the two lists has one name for every photo with that label, so names repeat.
        """
        cells = [row.cells for row in self.rows.values()]
        attributes = [row["attribute"] for row in cells if "attribute" in row]
        objects = [row["object"] for row in cells if "object" in row]
        return attributes, objects

    def set(self, row: ReviewedRow, entry: LogEntry) -> None:
        """Make the change that a log entry describes in one of the rows."""
        title = self.file.title(entry.column)
        if title not in self.file.columns:
            self.file.columns.append(title)
        row.picture = entry.picture
        row.cells.pop(title, None)
        if entry.after:
            row.cells[title] = entry.after
        self.entries[entry.picture, identity(title)] = entry

    def entry(self, row: ReviewedRow, title: str) -> LogEntry | None:
        """Return the log entry that made a cell, or None if the cell was typed."""
        entry = self.entries.get((row.picture, identity(title)))
        return entry if entry and entry.after == row.cells[title] else None

    def standing(self, image: str, own_labels: OwnLabels) -> dict[str, str]:
        """Return a photo's decisions by column, as later changes to `own_labels` leave them."""
        row = self.rows.get(image, ReviewedRow(image))
        names = {}
        for title, name in row.cells.items():
            entry = self.entry(row, title)
            names[title] = own_labels.standing_name(image, entry) if entry else name
        return {title: name for title, name in names.items() if name}


def read(locator: Locator) -> Decisions:
    """Return the decisions in a folder's reviewed.csv, and those in its log that the file lacks.

    Of two rows for one photo, the later one counts. Without reviewed.csv there are no decisions.
    """
    file = reviewed_file.read(locator)
    log = review_log.read(locator.folder)
    finder = PictureFinder(locator)
    entries = {(entry.picture, identity(entry.column)): entry for entry in log}
    last_number = max([file.version, *(entry.number for entry in log)])
    decisions = Decisions(file, {}, [], entries, finder, last_number)
    places = finder.locate([(row.image, row.picture) for row in file.rows])
    for row, image in zip(file.rows, places, strict=True):
        if image is None:
            decisions.missing.append(row)
        else:
            earlier = decisions.rows.get(image, row)
            cells, picture = earlier.cells | row.cells, row.picture or earlier.picture
            decisions.rows[image] = ReviewedRow(image, cells, picture, row.line)
    if reviewed_file.find_path(locator.folder).exists():
        _restore(decisions, [entry for entry in log if entry.number > file.version])
    return decisions


def _restore(decisions: Decisions, entries: list[LogEntry]) -> None:
    """Make the changes that were logged after this version of reviewed.csv was written.

    A cell that a person has edited in the file keeps that edit.
    """
    decisions.finder.ids(entry.image for entry in entries)  # which is faster than one at a time
    missing = {row.picture: row for row in decisions.missing}
    for entry in entries:
        [image] = decisions.finder.locate([(entry.image, entry.picture)])
        if image is not None:
            row = decisions.rows.setdefault(image, ReviewedRow(image))
        elif entry.picture in missing:
            row = missing[entry.picture]
        else:
            row = missing[entry.picture] = ReviewedRow(entry.image)
            decisions.missing.append(row)
        if identity(row.cells.get(decisions.file.title(entry.column), "")) == identity(
            entry.before
        ):
            decisions.set(row, entry)
            decisions.restored += entry.before != entry.after


def is_excluded(cells: dict[str, str]) -> bool:
    """Return whether a photo's decisions, by column, set it aside."""
    marks = (name for title, name in cells.items() if identity(title) == EXCLUDED)
    return any(mark.lower() not in NOT_EXCLUDED for mark in marks)


def apply_decisions(listing: Listing, decisions: Decisions, locator: Locator) -> Listing:
    """Return the labelled images in `listing`, corrected and extended by a person's decisions.

    A further column of reviewed.csv becomes an optional tag. Photos that are excluded, or that
    still lack an attribute or an object, are left out.
    """
    own_labels = OwnLabels(listing, decisions.finder)
    standing = {image: decisions.standing(image, own_labels) for image in decisions.rows}
    _warn_about_changes(decisions, standing)
    _warn_about_typed_overrides(decisions, own_labels)
    taken = {*RESERVED, EXCLUDED, *map(identity, listing.tags)}
    optional_tags = tuple(title for title in decisions.file.columns if identity(title) not in taken)
    tags = listing.tags + optional_tags
    titles = {role: decisions.file.title(role) for role in (*PAIR_COLUMNS, *tags, "split", "group")}

    listed = {row.image for row in listing.rows}
    rows = []
    origins = {}
    for row in (*listing.rows, *(LabelRow(image) for image in standing if image not in listed)):
        cells = standing.get(row.image, {})
        row = row._replace(tags=row.tags + ("",) * (len(tags) - len(row.tags)))
        decided = {role: title for role, title in titles.items() if title in cells}
        if decided:
            line = decisions.rows[row.image].line
            origins[row.image] = Origin(FILE_NAME, line, row.image, row.image, decided)
            row = _with_decisions(row, cells, titles, line)
        if not is_excluded(cells):
            rows.append(row)

    labelled = [row for row in rows if row.attribute and row.object]
    excluded = {image for image, cells in standing.items() if is_excluded(cells)}
    left_out = len(locator.images.keys() - {row.image for row in labelled} - excluded)
    if left_out:
        half_labelled = sum(bool(row.attribute) != bool(row.object) for row in rows)
        warn(
            f"Left out until `czsl review` has labelled them: {pluralize(left_out, 'photo')}"
            + (f", of which {half_labelled:,} lack only one label." if half_labelled else ".")
        )
    other_columns = {
        title: {image: cells[title] for image, cells in standing.items() if title in cells}
        for title in optional_tags
    }
    photos = [image for image in locator.images if image not in excluded]
    return replace(
        listing,
        random_sample=random_sample.labelled_sample(
            locator.folder, photos, {row.image for row in labelled}
        ),
        rows=labelled,
        reviewed=origins,
        tags=tags,
        optional_tags=optional_tags,
        other_columns=other_columns | listing.other_columns,
    )


def _with_decisions(
    row: LabelRow, cells: dict[str, str], titles: dict[str, str], line: int
) -> LabelRow:
    """Return the row with the decided `cells` in it. `titles` has the column of each field."""
    old = (*row.names, row.split, row.group)
    *names, split, group = map(cells.get, titles.values(), old)
    try:
        checked = validate_row(LabelRow(row.image, split=split, group=group), titles)
    except CzslError as error:
        raise CzslError(f"{FILE_NAME}, line {line}: {error}") from None
    return checked.with_names(names)


def _warn_about_changes(decisions: Decisions, standing: dict[str, dict[str, str]]) -> None:
    """Say which decisions do not apply as reviewed.csv shows them."""
    if decisions.restored:
        warn(
            f"{FILE_NAME} lacks {pluralize(decisions.restored, 'later decision')} of the review "
            f"page, taken from {review_log.FILE_NAME}."
        )
    missing = [row.image for row in decisions.missing if row.cells]
    if missing:
        warn(
            f"{FILE_NAME} names {pluralize(len(missing), 'photo')} that the folder lacks or has "
            f"replaced, left out:{bullets(missing)}"
        )
    changed = [image for image, row in decisions.rows.items() if row.cells != standing[image]]
    if changed:
        warn(
            f"You changed the labels of {pluralize(len(changed), 'photo')} after their review, so "
            f"those changes count, and not {FILE_NAME}:{bullets(changed)}"
        )


def _warn_about_typed_overrides(decisions: Decisions, own_labels: OwnLabels) -> None:
    """List the typed cells that contradict the user's own labels, of which neither has a date."""
    images = [
        image
        for image, row in decisions.rows.items()
        for title in PAIR_COLUMNS
        if title in row.cells
        and not decisions.entry(row, title)
        and identity(own_labels.label(image, title) or row.cells[title])
        != identity(row.cells[title])
    ]
    if images:
        warn(
            f"{FILE_NAME} overrides your own labels of these photos, and czsl cannot tell which is "
            f"later. If yours are, empty those cells there:{bullets(dict.fromkeys(images))}"
        )
