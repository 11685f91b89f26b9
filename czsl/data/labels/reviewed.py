"""reviewed.csv: what a person has confirmed or corrected. An empty cell decides nothing."""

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
from czsl.formats.artifacts import atomic
from czsl.formats.spreadsheets import guarded, unguarded

NAME = "reviewed.csv"
PAIR = ("attribute", "object")


@dataclass
class Decisions:
    columns: list[str] = field(default_factory=lambda: list(PAIR))  # and any that a person adds
    cells: dict[str, dict[str, str]] = field(default_factory=dict)  # by image and column
    lines: dict[str, int] = field(default_factory=dict)

    def title(self, column: str) -> str:
        """As this file spells it."""
        return next((own for own in self.columns if identity(own) == identity(column)), column)

    def names(self) -> tuple[list[str], list[str]]:
        a, o = ([own[role] for own in self.cells.values() if role in own] for role in PAIR)
        return a, o


def place(folder: Path) -> Path:
    """In whatever case it has been saved."""
    if (usual := folder / NAME).exists():
        return usual
    return min((path for path in folder.glob("[rR]*") if path.name.lower() == NAME), default=usual)


def read(locate: Locator) -> Decisions:
    """Of two rows for one photo, the later counts."""
    if not (path := place(locate.folder)).is_file() or not path.stat().st_size:
        return Decisions()
    opened, problems = table.opened(path, Columns(), locate), []
    at = {role: own[0] for role, own in header.candidates(opened.names, Columns()).items() if own}
    titles = {i: name for i, name in enumerate(opened.names) if name and i != at["image"]}
    titles |= {at[role]: role for role in PAIR}
    if len({*map(identity, titles.values())}) < len(titles):
        raise CzslError(f"{path} has two columns of one name. Rename or delete one.")
    found = Decisions(list(titles.values()))
    with cells.explained(path):
        for number, line in (own for own in opened.lines if any(own[1]) and own[1] != opened.names):
            said = {i: unguarded(cell) for i, cell in enumerate(line) if cell}
            try:
                if at["image"] not in said or said.keys() - {*titles, at["image"]}:
                    raise CzslError(table.SURPLUS if at["image"] in said else "no image")
                if "\0" in "".join(line):
                    raise CzslError(f"zero bytes. {table.ZEROS}")
                table.check_quotes(line, opened.delimiter, at["image"], locate)
                for role in PAIR:
                    table.check_name(said.get(at[role], ""))
                typed = said.pop(at["image"])
                for image in (
                    [typed] if typed in locate.images else [f.image for f in locate.every(typed)]
                ):
                    found.cells.setdefault(image, {}).update((titles[i], said[i]) for i in said)
                    found.lines[image] = number
            except CzslError as error:
                problems.append(f"line {number}: {error}")
    if problems:
        raise CzslError(f"{path} has {pluralize(len(problems), 'row')} to mend:{bullets(problems)}")
    return found


def write(folder: Path, decisions: Decisions) -> None:
    """It is on the disk when this returns."""
    columns, path = decisions.columns, place(folder).resolve()
    rows = (
        [_shielded(i), *(own.get(c, "") for c in columns)]
        for i, own in decisions.cells.items()
        if own
    )
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        lines = [list(map(guarded, row)) for row in (["image", *columns], *rows)]
        file.write("" if all("".join(line).isascii() for line in lines) else "\ufeff")
        csv.writer(file, lineterminator="\n").writerows(lines)
        file.flush()
        os.fsync(file.fileno())


def _shielded(image: str) -> str:
    """A cell loses a space or an apostrophe at its start."""
    return f"./{image}" if image[:1].isspace() or image.startswith("'") else image


def laid_over(others: Listing, decisions: Decisions, locate: Locator) -> Listing:
    """The photos that then have both labels."""
    roles, named = [*PAIR, *others.tags], {row.image for row in others.rows}
    titles, blank = list(map(decisions.title, roles)), ("",) * len(others.tags)
    _note_columns(decisions, titles)
    if gone := [
        image for image in decisions.cells if image not in named and image not in locate.images
    ]:
        warn(
            f"{NAME} names {pluralize(len(gone), 'photo')} that the folder lacks, left out:"
            + bullets(gone)
        )
    new = (
        LabelRow(image, tags=blank)
        for image in decisions.cells
        if image in locate.images and image not in named
    )
    rows, origins = [], {}
    for row in (*others.rows, *new):
        if own := decisions.cells.get(row.image):
            row = row.named(
                [own.get(title, name) for title, name in zip(titles, row.names, strict=True)]
            )
            decided = {
                role: title for role, title in zip(roles, titles, strict=True) if title in own
            }
            origins[row.image] = Origin(
                NAME, decisions.lines[row.image], row.image, row.image, decided
            )
        rows.append(row)
    whole = [row for row in rows if row.attribute and row.object]
    if rest := len(locate.images.keys() - {row.image for row in whole}):
        half = sum(bool(row.attribute) != bool(row.object) for row in rows)
        warn(
            f"Left out until `czsl review` has labelled them: {pluralize(rest, 'photo')}"
            + (f", of which {half:,} lack only one label." if half else ".")
        )
    return replace(others, rows=whole, reviewed=origins)


def _note_columns(decisions: Decisions, titles: list[str]) -> None:
    if unread := [title for title in decisions.columns if title not in titles]:
        warn(
            f"{NAME} also has {join_words(map(repr, unread))}. A model learns such a column once "
            "it is "
            "in datasets.custom.columns.tags."
        )
