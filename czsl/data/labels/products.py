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
    cells: list[str]  # the whole row
    match: FileMatch = FileMatch("")

    def with_fields(self, **fields: Any) -> "TableEntry":
        """Return a copy of this table entry with `fields`, such as `group`, set in its row."""
        return self._replace(row=self.row._replace(**fields))


def complete(entries: list[TableEntry]) -> list[TableEntry]:
    """Return a label table's entries with the gaps filled in that its other rows imply.

    Missing groups (ids shared by the photos of one item) and labels are filled in. An entry whose
    image path matched a file only approximately gets its own path back if that file seems to belong
    to another row.
    """
    entries = _forward_fill_groups(entries)
    entries = _group_photos_of_one_row(entries)
    entries = _inherit_group_labels(entries)
    return _undo_doubtful_matches(entries)


def _forward_fill_groups(entries: list[TableEntry]) -> list[TableEntry]:
    """Return a table's entries with each item's id (`group`) copied into the blank rows below.

    A spreadsheet exports a merged cell with its value in the first row only. Nothing changes unless
    the whole table has this form: at least three distinct ids, typically over two rows or more,
    with no conflicting labels under one id.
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
    """Return a table's entries with the photos that are listed on one line given a shared `group`.

    A group keeps the photos of one item in the same split, and existing groups are kept. The new
    name is the path of the line's image that occurs least often in the table, so that a banner
    which every line lists does not join them all into one group.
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
    """Return a table's entries with empty labels copied from other photos of the same item.

    Rows show the same item if they share a `group`. Only rows that lack an attribute or an object
    are changed, and a label is filled in only if the group's other rows agree on it.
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
        """Return the row with empty labels copied from the rows of the same item (`group`).

        A label is copied only if those rows agree on it. A row that already has both an attribute
        and an object is returned unchanged.
        """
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
    """Return a table's entries with the approximate file matches that look wrong undone.

    Such an entry's image is reset to the path written in the table, so that a row whose photo is
    missing does not take another row's file of the same name. A match looks wrong if a row with
    another label fits the file at least as well, or if the written path and the file's path have
    conflicting folders and share fewer trailing parts than is usual in this table.
    """
    loose_matches = [entry.match for entry in entries if any(entry.match.distance)]
    if not loose_matches:
        return entries
    usual_shared_parts = median(match.shared_parts for match in loose_matches)
    claims: dict[str, set[tuple[FileMatch, tuple[str, str]]]] = {
        match.image: set() for match in loose_matches
    }
    for row, _, _, match in entries:
        if match.image in claims:
            claims[match.image].add((match, row.label))

    def is_doubtful(row: LabelRow, match: FileMatch) -> bool:
        """Return whether the image file that approximately matches a row's path is likely wrong.

        It is if the two paths have conflicting folders and share fewer trailing parts than is usual
        in the table, or if a row with another label and path fits the file at least as well.
        """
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
