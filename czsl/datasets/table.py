"""A table of labels, as spreadsheets and people save it."""

import csv
import io
import itertools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import ftfy

from czsl import images
from czsl.datasets.listing import SPLIT_NAMES, Listing, Row, check_length
from czsl.errors import CzslError, bullets, first_line, warn

NAMES = ("labels.csv", "labels.tsv", "labels.xlsx")
COLUMNS = {
    "image": (
        "img",
        "path",
        "file",
        "filename",
        "filepath",
        "imagepath",
        "imagefile",
        "imagename",
        "photo",
    ),
    "attribute": ("attr", "state"),
    "object": ("obj",),
    "split": ("set", "subset", "partition"),
    "group": ("groupid",),
}
REQUIRED = ("image", "attribute", "object")
HEADER_WITHIN = 50  # rows
# A later line of a cell names an image: a note may have several lines, but this was a row.
SWALLOWED_ROW = re.compile(rf"[\r\n].*({'|'.join(map(re.escape, images.SUFFIXES))})\b", re.I)
SHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!"}
INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u2060\u200e\u200f\u00ad\x1a"))
ZEROS = "The file is damaged, or is UTF-16 with no byte-order mark. Save it again as CSV UTF-8."

Lines = Iterator[tuple[int, list[str]]]  # line number, cells


def read(table: Path) -> Listing:
    try:
        sheets = _sheets(table) if table.suffix.lower() == ".xlsx" else _delimited(table)
        found = [(header, lines) for lines in sheets if (header := _header(lines))]
        if not found:
            raise CzslError(
                f"{table} has no header with the columns image, attribute and object in its first "
                f"{HEADER_WITHIN} rows. It needs all three, as in `image,attribute,object,split`."
            )
        if len(found) > 1:
            raise CzslError(f"{table} has labels on {len(found)} sheets. Keep them on one.")
        return Listing(_rows(table, *found[0]))
    except (CzslError, OSError):
        raise
    except Exception as error:  # from csv, zipfile, the XML parser or openpyxl
        raise CzslError(
            f"{table} cannot be read as a table ({first_line(error)}). Check its quotes and that "
            "its extension is right, or save it again as CSV UTF-8."
        ) from None


def _delimited(table: Path) -> Iterator[Lines]:
    """The file read with each delimiter. Only the right one yields a header."""
    text, encoding = ftfy.guess_bytes(table.read_bytes())
    if not encoding.startswith("utf"):
        warn(f"{table} is not Unicode. If its names come out wrong, save it as CSV UTF-8.")

    def lines(delimiter: str) -> Lines:
        file = io.StringIO(text.lstrip("\ufeff"), newline="")
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        start = 1
        for cells in reader:
            yield start, [_clean(cell) for cell in cells]
            start = reader.line_num + 1

    return map(lines, ",;\t|")


def _sheets(table: Path) -> Iterator[Lines]:
    import openpyxl  # slow to import, and few need it

    for sheet in openpyxl.load_workbook(
        io.BytesIO(table.read_bytes()), read_only=True, data_only=True
    ):
        sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table
        rows = ([_clean("" if v is None else str(v)) for v in row] for row in sheet.values)
        yield enumerate(rows, 1)


def _clean(cell: str) -> str:
    return (cell if cell.isascii() and cell.isprintable() else cell.translate(INVISIBLE)).strip()


def _columns(cells: list[str]) -> dict[str, list[int]]:
    """Where each column may be. Its own name wins over a synonym."""
    keys = [re.sub(r"[\W_]", "", cell.lower()).removesuffix("s") for cell in cells]
    return {
        name: [i for i, key in enumerate(keys) if key == name]
        or [i for i, key in enumerate(keys) if key in synonyms]
        for name, synonyms in COLUMNS.items()
    }


def _header(lines: Lines) -> list[str] | None:
    for _, cells in itertools.islice(lines, HEADER_WITHIN):
        if all(_columns(cells)[name] for name in REQUIRED):
            return cells
    return None


def _rows(table: Path, header: list[str], lines: Lines) -> list[Row]:
    columns = _columns(header)
    for name, places in columns.items():
        if len(places) > 1:
            rivals = " and ".join(repr(header[i]) for i in places)
            raise CzslError(f"{table}: {rivals} could each be the {name} column. Rename one.")
    locate = _locator(table.parent)
    rows, problems, unsplit = [], [], []
    for number, cells in lines:
        if not any(cells) or cells == header:
            continue
        padded = cells + [""] * (len(header) - len(cells))
        row = Row(*(padded[places[0]] if places else "" for places in columns.values()))
        if "\0" in "".join(cells):
            raise CzslError(f"{table}, line {number}, has zero bytes. {ZEROS}")
        if any(cells[len(header) :]):
            problems.append(
                f"line {number}: more cells than the header; quote any cell with a separator"
            )
        elif empty := [name for name in REQUIRED if not getattr(row, name)]:
            problems.append(f"line {number}: no {' and no '.join(empty)}")
        elif errors := SHEET_ERRORS.intersection(row):
            problems.append(f"line {number}: {min(errors)} is a spreadsheet's error, not a value")
        elif re.search("[\r\n]", "".join(row)) or any(map(SWALLOWED_ROW.search, cells)):
            problems.append(f"line {number}: a line break inside a cell; is a quote left open?")
        elif row.split and row.split.lower() not in SPLIT_NAMES:
            problems.append(f"line {number}: the split is {row.split!r}; use train, val or test")
        elif (image := locate(row.image)) is None:
            problems.append(
                f"line {number}: {row.image} is outside the folder; give a path inside it"
            )
        else:
            rows.append(row._replace(image=image, split=SPLIT_NAMES.get(row.split.lower(), "")))
            if not row.split:
                unsplit.append(number)
        check_length(len(rows) + len(problems))
    if len(unsplit) < len(rows):
        problems += [f"line {number}: no split, though other rows have one" for number in unsplit]
    if problems:
        more = [f"and {len(problems) - 50:,} more"] if len(problems) > 50 else []
        raise CzslError(f"{table} has rows to mend:{bullets(problems[:50] + more)}")
    return rows


def _locator(folder: Path) -> Callable[[str], str | None]:
    """Map a typed path to its file as Windows or macOS would, whatever its case or Unicode form."""
    root = folder.resolve()

    def fold(path: str) -> str:
        return unicodedata.normalize("NFC", path).lower()

    @cache
    def on_disk() -> dict[str, list[str]]:
        files = defaultdict(list)
        for path in images.walk(folder):
            relative = path.relative_to(folder).as_posix()
            files[fold(relative)].append(relative)
        return files

    def locate(typed: str) -> str | None:
        path = os.path.normpath(typed.replace("\\", "/"))
        if path.startswith("/"):
            path = os.path.relpath(Path(path).parent.resolve() / Path(path).name, root)
        if path.startswith("../"):
            return None
        if os.path.isfile(folder / path):  # noqa: PTH113, which raises on too long a name
            return path
        matches = on_disk().get(fold(path)) or on_disk().get(fold(f"images/{path}"), [])
        return matches[0] if len(matches) == 1 else path

    return locate
