"""This module reads, writes and applies reviewed.csv: the labels that a person has decided.

An empty cell decides nothing.
"""

import csv
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from czsl.config.params import Columns
from czsl.data.labels import cells, header, table
from czsl.data.labels.locator import Locator
from czsl.data.listing import LabelRow, Listing, Origin
from czsl.data.vocabulary import identity
from czsl.errors import CzslError, bullets, join_words, pluralize, warn
from czsl.formats.artifacts import atomic_write
from czsl.formats.spreadsheets import BOM, escape_formula, unescape_formula

FILE_NAME = "reviewed.csv"
PAIR_COLUMNS = ("attribute", "object")


@dataclass
class Decisions:
    """This holds the labels in reviewed.csv, which a person has confirmed or corrected."""

    columns: list[str] = field(default_factory=lambda: list(PAIR_COLUMNS))  # and any added ones
    cells: dict[str, dict[str, str]] = field(default_factory=dict)  # by image and column
    lines: dict[str, int] = field(default_factory=dict)  # by image: its last line in the file

    def title(self, column: str) -> str:
        """Return a column's name as reviewed.csv spells it, or unchanged if that file lacks it."""
        same = (title for title in self.columns if identity(title) == identity(column))
        return next(same, column)

    def names(self) -> tuple[list[str], list[str]]:
        """Return the attributes and the objects that a person has entered in reviewed.csv.

        Each of the two lists has one name for every photo with that label, so names repeat.
        """
        attributes = [row["attribute"] for row in self.cells.values() if "attribute" in row]
        objects = [row["object"] for row in self.cells.values() if "object" in row]
        return attributes, objects


def find_path(folder: Path) -> Path:
    """Return the path of the folder's reviewed.csv, the file of labels entered by hand.

    The name may be in any letter case. If no such file exists, return `folder / "reviewed.csv"`.
    """
    default = folder / FILE_NAME
    if default.exists():
        return default
    variants = (path for path in folder.glob("[rR]*") if path.name.lower() == FILE_NAME)
    return min(variants, default=default)


def read(locator: Locator) -> Decisions:
    """Return the labels that a person has entered in the reviewed.csv of `locator.folder`.

    The result is empty if the file is absent or empty. Of two rows for one photo, the later one
    counts. Faulty rows raise an error that lists them.
    """
    path = find_path(locator.folder)
    if not path.is_file() or not path.stat().st_size:
        return Decisions()
    opened = table.open_table(path, Columns(), locator)
    candidates = header.candidate_columns(opened.header, Columns())
    image_column = candidates["image"][0]
    pair_columns = {candidates[role][0]: role for role in PAIR_COLUMNS}
    titles = {i: name for i, name in enumerate(opened.header) if name and i != image_column}
    titles |= pair_columns
    if len(set(map(identity, titles.values()))) < len(titles):
        raise CzslError(f"{path} has two columns of one name. Rename or delete one.")
    decisions = Decisions(list(titles.values()))
    problems = []
    with cells.explain_parse_errors(path):
        for number, line in opened.lines:
            if not any(line) or line == opened.header:
                continue
            values = {i: unescape_formula(cell) for i, cell in enumerate(line) if cell}
            try:
                if image_column not in values:
                    raise CzslError("no image")
                image_cell = values.pop(image_column)
                if values.keys() - titles.keys():
                    raise CzslError(table.EXTRA_CELLS_ADVICE)
                if "\0" in "".join(line):
                    raise CzslError(f"zero bytes. {table.ZERO_BYTES_ADVICE}")
                table.check_quotes(line, opened.delimiter, image_column, locator)
                for index in pair_columns:
                    table.check_name(values.get(index, ""))
                if image_cell in locator.images:
                    images = [image_cell]
                else:
                    images = [match.image for match in locator.resolve_cell(image_cell)]
                labels = {titles[index]: value for index, value in values.items()}
                for image in images:
                    decisions.cells.setdefault(image, {}).update(labels)
                    decisions.lines[image] = number
            except CzslError as error:
                problems.append(f"line {number}: {error}")
    if problems:
        raise CzslError(f"{path} has {pluralize(len(problems), 'row')} to mend:{bullets(problems)}")
    return decisions


def write(folder: Path, decisions: Decisions) -> None:
    """Save the labels that a person has entered, `decisions`, as the folder's reviewed.csv.

    The file is replaced atomically, and its content is flushed to the disk before this returns.
    """
    path = find_path(folder).resolve()
    rows = [["image", *decisions.columns]]
    for image, labels in decisions.cells.items():
        if labels:
            rows.append([_protect_path(image), *(labels.get(c, "") for c in decisions.columns)])
    lines = [list(map(escape_formula, row)) for row in rows]
    with atomic_write(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        if not all("".join(line).isascii() for line in lines):
            file.write(BOM)
        csv.writer(file, lineterminator="\n").writerows(lines)
        file.flush()
        os.fsync(file.fileno())


def _protect_path(image: str) -> str:
    """Return an image path with `./` in front if it starts with a space or an apostrophe.

    Without it, that first character would be lost when the path is read back from a CSV cell.
    """
    return f"./{image}" if image[:1].isspace() or image.startswith("'") else image


def apply_decisions(listing: Listing, decisions: Decisions, locator: Locator) -> Listing:
    """Return the labelled images in `listing`, corrected by a person's entries in reviewed.csv.

    The labels in `decisions` override those read from tables or folder names, and photos that only
    `decisions` names are added if they exist. Photos that still lack an attribute or an object are
    left out, with a warning.
    """
    roles = [*PAIR_COLUMNS, *listing.tags]
    titles = list(map(decisions.title, roles))
    _warn_about_unused_columns(decisions, titles)
    listed_images = {row.image for row in listing.rows}
    unlisted = [image for image in decisions.cells if image not in listed_images]
    missing = [image for image in unlisted if image not in locator.images]
    if missing:
        warn(
            f"{FILE_NAME} names {pluralize(len(missing), 'photo')} that the folder lacks, left out:"
            + bullets(missing)
        )
    no_tags = ("",) * len(listing.tags)
    new_rows = [LabelRow(image, tags=no_tags) for image in unlisted if image in locator.images]
    rows = []
    origins = {}
    for row in (*listing.rows, *new_rows):
        labels = decisions.cells.get(row.image)
        if labels:
            row = row.with_names(
                [labels.get(title, name) for title, name in zip(titles, row.names, strict=True)]
            )
            decided = {
                role: title for role, title in zip(roles, titles, strict=True) if title in labels
            }
            origins[row.image] = Origin(
                FILE_NAME, decisions.lines[row.image], row.image, row.image, decided
            )
        rows.append(row)
    labelled = [row for row in rows if row.attribute and row.object]
    left_out = len(locator.images.keys() - {row.image for row in labelled})
    if left_out:
        half_labelled = sum(bool(row.attribute) != bool(row.object) for row in rows)
        warn(
            f"Left out until `czsl review` has labelled them: {pluralize(left_out, 'photo')}"
            + (f", of which {half_labelled:,} lack only one label." if half_labelled else ".")
        )
    return replace(listing, rows=labelled, reviewed=origins)


def _warn_about_unused_columns(decisions: Decisions, used_titles: list[str]) -> None:
    """Warn about columns of reviewed.csv (labels entered by hand) that no model will learn.

    `used_titles` names the columns that the configuration does use.
    """
    unused = [title for title in decisions.columns if title not in used_titles]
    if unused:
        warn(
            f"{FILE_NAME} also has {join_words(map(repr, unused))}. A model learns such a column "
            "once "
            "it is in datasets.custom.columns.tags."
        )
