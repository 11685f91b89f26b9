"""This module refuses a table whose label columns would give wrong classes if they were read."""

import itertools
import re
from collections import defaultdict
from pathlib import Path

from czsl.data.vocabulary import identity
from czsl.errors import CzslError, join_words

SEPARATOR = re.compile(r"\s*[,;|/]\s*| - ")
NAMED_VALUE = re.compile(r"[^\W\d]\s*[=:]\s*\w")  # as in size=S
SIZE = re.compile(r"\d?x*[sl]|m|small|medium|large|one size|(eu|uk|us)? ?\d+([.]5)?", re.I)
ONE_ROW_ADVICE = (
    "Make a table with a row for each photo, which has that photo's own attribute and object"
)


def check(
    table: Path,
    header: list[str],
    values: dict[int, list[str]],
    role_columns: dict[str, int],
    id_columns: list[int],
) -> None:
    """Raise if the attribute's or the object's column does not hold one label for each row.

    `values` has a sample of each column's cells, by its index, and `role_columns` the index of each
    role's column. `id_columns` are those whose names suggest an id.
    """
    labels = {role: role_columns[role] for role in ("attribute", "object") if role in role_columns}
    for role, index in labels.items():
        cells = set(filter(None, values[index]))
        if packed := _packed_cell(cells):
            raise CzslError(
                f"{table}: the cells of {header[index]!r} hold several values, as in {packed!r}. "
                f"Put the {role} in a column of its own."
            )
        for other, title in enumerate(header):
            if _names_the_kind(title, header[index]):
                kinds = _unlike_kinds(values[other], values[index])
                if len(kinds) > 1:
                    raise CzslError(
                        f"{table}: {header[index]!r} mixes {join_words(map(repr, kinds))}, as "
                        f"{title!r} says. Put the kind that you want in a column of its own."
                    )
    for parents, ids in itertools.permutations(id_columns, 2):
        label_cells = [values[index] for index in labels.values()]
        if _has_variation_rows(values[parents], values[ids], label_cells):
            raise CzslError(
                f"{table} divides each product's labels between a parent row and its variations, "
                f"which name it in {header[parents]!r}. {ONE_ROW_ADVICE}, and the parent's "
                f"{header[ids]!r} in a column `group`."
            )


def could_be_labels(cells: list[str]) -> bool:
    """Return whether a column has a few words that repeat, as a column of labels does."""
    filled = [cell for cell in cells if re.search(r"[^\W\d]", cell)]
    return 2 * len(filled) > len(cells) and 1 < len(set(filled)) <= len(filled) / 3


def _packed_cell(cells: set[str]) -> str | None:
    """Return one of a column's distinct `cells` if they hold values of several kinds, or None.

    They do if they name their kinds, as `color=Black,size=S` does, or if most of them join a size
    to another word, as `Black / S` does.
    """
    named = [cell for cell in cells if len(NAMED_VALUE.findall(cell)) > 1]
    parts = {cell: [bool(SIZE.fullmatch(x)) for x in SEPARATOR.split(cell)] for cell in cells}
    sized = [cell for cell, are_sizes in parts.items() if any(are_sizes) and not all(are_sizes)]
    return min(named or (sized if 2 * len(sized) > len(cells) else []), default=None)


def _names_the_kind(title: str, values_title: str) -> bool:
    """Return whether a column says what another holds, as `Option Name` does of `Option Value`."""
    stem, has_value, _ = identity(values_title).partition("value")
    return (
        bool(has_value)
        and identity(title) in (f"{stem}{word}".strip() for word in ("", "name", "type", "key"))
        and bool(title)
    )


def _unlike_kinds(kinds: list[str], values: list[str]) -> list[str]:
    """Return the kinds of value, without any that shares a value with an earlier one.

    So `Color` and `Colour` count as one kind, and `Color` and `Size` as two.
    """
    values_of_kind = defaultdict(set)
    for kind, value in zip(kinds, values, strict=True):
        if kind and value:
            values_of_kind[kind].add(identity(value))
    unlike: dict[str, str] = {}
    earlier: set[str] = set()
    for kind, its_values in sorted(values_of_kind.items(), key=lambda item: -len(item[1])):
        if earlier.isdisjoint(its_values):
            unlike.setdefault(identity(kind), kind)
        earlier |= its_values
    return sorted(unlike.values())


def _has_variation_rows(parents: list[str], ids: list[str], labels: list[list[str]]) -> bool:
    """Return whether rows refer to a parent row that lists their labels, or has one that they lack.

    `parents` and `ids` are two columns, and `labels` has the columns of the attribute and object.
    """
    row_of_id = {cell: row for row, cell in enumerate(ids) if cell}
    links = [(row, row_of_id.get(cell.removeprefix("id:"))) for row, cell in enumerate(parents)]
    linked = [(row, parent) for row, parent in links if parent is not None and parent != row]
    if 2 * len(linked) <= sum(map(bool, parents)):
        return False
    return any(
        column[parent] != column[row] and column[row] in ("", *SEPARATOR.split(column[parent]))
        for row, parent in linked
        for column in labels
        if column[parent]
    )
