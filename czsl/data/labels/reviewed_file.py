"""This module reads and writes the rows of reviewed.csv: the labels that a person has decided.

An empty cell decides nothing. The last column identifies each row's picture by its content, and its
title says how many entries of reviewed.log the file includes.
"""

import csv
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from czsl.config.params import Columns
from czsl.data.labels import cells, header, table
from czsl.data.labels.locator import Locator
from czsl.data.vocabulary import identity
from czsl.errors import CzslError, bullets, pluralize
from czsl.formats.artifacts import atomic_write
from czsl.formats.spreadsheets import BOM, escape_formula, unescape_formula

FILE_NAME = "reviewed.csv"
PAIR_COLUMNS = ("attribute", "object")
PICTURE_TITLE = re.compile(r"picture \(version (\d+)\)")


@dataclass
class ReviewedRow:
    """This holds a person's decisions about one photo."""

    image: str  # relative to the folder
    cells: dict[str, str] = field(default_factory=dict)  # by the column's title
    picture: str = ""  # see czsl/data/labels/picture_ids.py. A row that was typed has none.
    line: int = 0


@dataclass
class ReviewedFile:
    """This holds the content of reviewed.csv."""

    rows: list[ReviewedRow] = field(default_factory=list)
    columns: list[str] = field(default_factory=lambda: list(PAIR_COLUMNS))  # and any added ones
    version: int = 0  # the number of the last entry of reviewed.log that the rows include

    def title(self, column: str) -> str:
        """Return a column's name as the file spells it, or unchanged if the file lacks it."""
        same = (title for title in self.columns if identity(title) == identity(column))
        return next(same, column)


def find_path(folder: Path) -> Path:
    """Return the path of the folder's reviewed.csv, the file of labels entered by hand.

    The name may be in any letter case. If no such file exists, return `folder / "reviewed.csv"`.
    """
    default = folder / FILE_NAME
    if default.exists():
        return default
    variants = (path for path in folder.glob("[rR]*") if path.name.lower() == FILE_NAME)
    return min(variants, default=default)


def read(locator: Locator) -> ReviewedFile:
    """Return the content of the reviewed.csv in `locator.folder`.

    It has no rows if the file is absent or empty. Faulty rows raise an error that lists them.
    """
    path = find_path(locator.folder)
    if not path.is_file() or not path.stat().st_size:
        return ReviewedFile()
    opened = table.open_table(path, Columns(), locator)
    candidates = header.candidate_columns(opened.header, Columns())
    image_column = candidates["image"][0]
    pair_columns = {candidates[role][0]: role for role in PAIR_COLUMNS}
    titles = {i: name for i, name in enumerate(opened.header) if name and i != image_column}
    titles |= pair_columns
    if len(set(map(identity, titles.values()))) < len(titles):
        raise CzslError(f"{path} has two columns of one name. Rename or delete one.")
    picture_column, version = -1, 0
    for index, title in titles.items():
        if match := PICTURE_TITLE.fullmatch(title):
            picture_column, version = index, int(match[1])
    titles.pop(picture_column, None)

    rows = []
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
                picture = values.pop(picture_column, "")
                if values.keys() - titles.keys():
                    raise CzslError(table.EXTRA_CELLS_ADVICE)
                if "\0" in "".join(line):
                    raise CzslError(f"zero bytes. {table.ZERO_BYTES_ADVICE}")
                table.check_quotes(line, opened.delimiter, image_column, locator)
                for index in pair_columns:
                    table.check_name(values.get(index, ""))
                if picture or image_cell in locator.images:
                    images = [image_cell.removeprefix("./")]
                else:
                    images = [match.image for match in locator.resolve_cell(image_cell)]
                labels = {titles[index]: value for index, value in values.items()}
                rows += [ReviewedRow(image, dict(labels), picture, number) for image in images]
            except CzslError as error:
                problems.append(f"line {number}: {error}")
    if problems:
        raise CzslError(f"{path} has {pluralize(len(problems), 'row')} to mend:{bullets(problems)}")
    return ReviewedFile(rows, list(titles.values()), version)


def write(folder: Path, content: ReviewedFile) -> None:
    """Save the folder's reviewed.csv.

    The file is replaced atomically, and its content is flushed to the disk before this returns.
    """
    path = find_path(folder).resolve()
    rows = [["image", *content.columns, f"picture (version {content.version})"]]
    for row in content.rows:
        labels = (row.cells.get(column, "") for column in content.columns)
        rows.append([_protect_path(row.image), *labels, row.picture])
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
