"""This module compares a table's rows, to fill in groups and labels and to check file matches."""

from collections import Counter, defaultdict
from statistics import median
from typing import Any, NamedTuple

from czsl.data.labels.locator import FileMatch
from czsl.data.listing import LabelRow, Origin
from czsl.data.vocabulary import identity


class TableEntry(NamedTuple):
    """An entry is one photo of a table's row, or a row that has no photo."""

    row: LabelRow
    origin: Origin
    match: FileMatch = FileMatch("")

    def with_fields(self, **fields: Any) -> "TableEntry":
        """Return a copy in which these fields of the row are replaced."""
        return self._replace(row=self.row._replace(**fields))


def complete(entries: list[TableEntry]) -> list[TableEntry]:
    """Fill in the groups and labels that other rows imply, and undo doubtful matches of files."""
    entries = _forward_fill_groups(entries)
    entries = _group_photos_of_one_row(entries)
    entries = _inherit_group_labels(entries)
    return _undo_doubtful_matches(entries)


def _forward_fill_groups(entries: list[TableEntry]) -> list[TableEntry]:
    """Copy each product's id down to the rows below it, if only its first row has the id.

    That is how merged cells are exported. Nothing changes unless the whole table has this form.
    """
    runs: list[list[TableEntry]] = []  # each is a row with an id, and the rows that continue it
    for entry in entries:
        head = runs[-1][0] if runs else None
        is_same_line = head is not None and head.origin.line == entry.origin.line
        if entry.row.group and not is_same_line:
            runs.append([entry])
        elif head and _labels_agree(entry.row, head.row):
            runs[-1].append(entry)
        else:
            return entries
    line_counts = [len({entry.origin.line for entry in run}) for run in runs]
    has_repeated_id = len({run[0].row.group for run in runs}) < len(runs)
    if len(runs) < 3 or median(line_counts) < 2 or has_repeated_id:
        return entries
    if line_counts[-1] > max(line_counts[:-1]):  # these may be new photos, below the last product
        last_run = runs.pop()
        runs += [[entry] for entry in last_run]
    return [entry.with_fields(group=run[0].row.group) for run in runs for entry in run]


def _labels_agree(row: LabelRow, first_row: LabelRow) -> bool:
    """Return whether the row's attribute and object are each empty or the same as `first_row`'s."""
    return all(name in ("", first) for name, first in zip(row.label, first_row.label, strict=True))


def _group_photos_of_one_row(entries: list[TableEntry]) -> list[TableEntry]:
    """Put the photos of a row that has several, and no group, into one group.

    It is named after the row's least used image, so not after a banner that all products share.
    """
    use_counts = Counter(entry.row.image for entry in entries)
    images_by_line = defaultdict(list)
    for entry in entries:
        images_by_line[entry.origin.line].append(entry.row.image)
    group_by_line = {
        line: min(images, key=use_counts.__getitem__)
        for line, images in images_by_line.items()
        if len(images) > 1
    }
    grouped = []
    for entry in entries:
        if entry.origin.line in group_by_line and not entry.row.group:
            entry = entry.with_fields(group=group_by_line[entry.origin.line])
        grouped.append(entry)
    return grouped


def _inherit_group_labels(entries: list[TableEntry]) -> list[TableEntry]:
    """Fill the empty labels of a row that lacks an attribute or an object from its group.

    A label is filled in only if the group's other rows agree on it.
    """
    rows = [entry.row for entry in entries]
    incomplete_groups = {row.group for row in rows if not (row.attribute and row.object)} - {""}
    if not incomplete_groups:
        return entries
    # By group and column: a spelling of each distinct label.
    spellings: dict[tuple[str, int], dict[str, str]] = defaultdict(dict)
    for row in rows:
        if row.group in incomplete_groups:
            for column, name in enumerate(row.names):
                if name:
                    spellings[row.group, column][identity(name)] = name

    def fill(row: LabelRow) -> LabelRow:
        """Return an incomplete row with each empty label set to its group's only value."""
        if row.group not in incomplete_groups or (row.attribute and row.object):
            return row
        names = list(row.names)
        for column, name in enumerate(row.names):
            group_values = list(spellings[row.group, column].values())
            if not name and len(group_values) == 1:
                names[column] = group_values[0]
        return row.with_names(names)

    return [entry._replace(row=fill(entry.row)) for entry in entries]


def _undo_doubtful_matches(entries: list[TableEntry]) -> list[TableEntry]:
    """Give a row back its cell's path if the file that it loosely matched seems to be another's.

    A row whose photo is missing must not take another row's file for having the same name. That
    shows where a row with another label fits the file at least as well, and where the two paths'
    folders disagree although they agree in most rows.
    """
    loose_matches = [entry.match for entry in entries if any(entry.match.distance)]
    if not loose_matches:
        return entries
    usual_shared_parts = median(match.shared_parts for match in loose_matches)
    claims: dict[str, set[tuple[FileMatch, tuple[str, str]]]] = {
        match.image: set() for match in loose_matches
    }
    for row, _, match in entries:
        if match.image in claims:
            claims[match.image].add((match, row.label))

    def is_doubtful(row: LabelRow, match: FileMatch) -> bool:
        """Return whether a loosely matched file is in the wrong folder, or fits another row too."""
        folders_disagree = match.distance.extra_cell_parts and match.distance.extra_file_parts
        if folders_disagree and match.shared_parts < usual_shared_parts:
            return True
        return any(
            rival.distance <= match.distance
            for rival, label in claims[match.image]
            if label != row.label and rival.cell_path != match.cell_path
        )

    checked = []
    for entry in entries:
        if any(entry.match.distance) and is_doubtful(entry.row, entry.match):
            entry = entry.with_fields(image=entry.match.cell_path.lstrip("/"))
        checked.append(entry)
    return checked
