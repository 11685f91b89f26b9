"""What a table's rows say only together: which are one product, and whose a file is."""

from collections import Counter, defaultdict
from statistics import median
from typing import Any, NamedTuple

from czsl.data.labels.locator import Found
from czsl.data.listing import LabelRow, Origin
from czsl.data.vocabulary import identity


class Entry(NamedTuple):
    """One photo of a row, or a row that has none."""

    row: LabelRow
    origin: Origin
    found: Found = Found("")

    def changed(self, **cells: Any) -> "Entry":
        return self._replace(row=self.row._replace(**cells))


def completed(entries: list[Entry]) -> list[Entry]:
    return _without_rivals(_inherited(_grouped_by_row(_filled_down(entries))))


def _filled_down(entries: list[Entry]) -> list[Entry]:
    """Where every product has its id on its first row alone, as a merged cell is exported."""
    runs: list[list[int]] = []
    for i, (row, origin, _) in enumerate(entries):
        head = entries[runs[-1][0]] if runs else None
        if row.group and not (head and head.origin.line == origin.line):
            runs.append([i])
        elif head and all(
            own in ("", first) for own, first in zip(row.label, head.row.label, strict=True)
        ):
            runs[-1].append(i)
        else:
            return entries
    lengths = [len({entries[i].origin.line for i in run}) for run in runs]
    if (
        len(runs) < 3
        or median(lengths) < 2
        or len({entries[r[0]].row.group for r in runs}) < len(runs)
    ):
        return entries
    if lengths[-1] > max(lengths[:-1]):  # these may be new photos, below the last product
        runs[-1:] = [[i] for i in runs[-1]]
    return [entries[i].changed(group=entries[run[0]].row.group) for run in runs for i in run]


def _grouped_by_row(entries: list[Entry]) -> list[Entry]:
    """A row's photos are one product. It is named for one that is no banner of all products."""
    uses, images = Counter(entry.row.image for entry in entries), defaultdict(list)
    for row, origin, _ in entries:
        images[origin.line].append(row.image)
    names = {line: min(own, key=uses.__getitem__) for line, own in images.items() if own[1:]}
    return [
        e.changed(group=names[e.origin.line]) if e.origin.line in names and not e.row.group else e
        for e in entries
    ]


def _inherited(entries: list[Entry]) -> list[Entry]:
    """A row that lacks a label continues its group, and takes what the group agrees on."""
    lacking = {row.group for row, *_ in entries if not (row.attribute and row.object)} - {""}
    values: dict[tuple[str, int], dict[str, str]] = defaultdict(dict)
    for row in (entry.row for entry in entries if entry.row.group in lacking):
        for column, name in enumerate(row.names):
            values[row.group, column] |= {identity(name): name} if name else {}

    def filled(row: LabelRow) -> LabelRow:
        if row.group not in lacking or (row.attribute and row.object):
            return row
        known = (list(values[row.group, column].values()) for column in range(len(row.names)))
        agreed = (own[0] if len(own) == 1 else "" for own in known)
        return row.named([name or other for name, other in zip(row.names, agreed, strict=True)])

    return [entry._replace(row=filled(entry.row)) for entry in entries] if lacking else entries


def _without_rivals(entries: list[Entry]) -> list[Entry]:
    """A row whose photo is missing must not take another's file, for having the same name.

    That shows where a row with another label fits the file better or as well, and where the
    folders disagree although they agree in most rows.
    """
    loose = [entry.found for entry in entries if any(entry.found.distance)]
    usual = median(found.shared for found in loose) if loose else 0
    claims: dict[str, set[tuple[Found, tuple[str, str]]]] = {found.image: set() for found in loose}
    for row, _, found in entries:
        if found.image in claims:
            claims[found.image].add((found, row.label))

    def is_anothers(row: LabelRow, own: Found) -> bool:
        rivals = (
            f for f, label in claims[own.image] if label != row.label and f.typed != own.typed
        )
        astray = own.shared < usual and all(own.distance[1:])
        return astray or any(rival.distance <= own.distance for rival in rivals)

    return [
        e.changed(image=e.found.typed.lstrip("/"))
        if any(e.found.distance) and is_anothers(e.row, e.found)
        else e
        for e in entries
    ]
