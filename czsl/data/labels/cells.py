"""The cells of a CSV, TSV or Excel file, as spreadsheets and people save it."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import ftfy

from czsl.data.listing import MAX_ROWS
from czsl.errors import CzslError, first_line, warn

SUFFIXES = (".csv", ".tsv", ".xlsx")
DELIMITERS = ",;\t|"
MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u2060\u200e\u200f\u00ad\x1a"))

Lines = Iterator[tuple[int, list[str]]]  # line number, cells


class Reading(NamedTuple):
    lines: Lines
    # The rows after those that were taken, if there may be too many. It is quicker than `lines`.
    count_rest: Callable[[], int] = lambda: 0


def readings(table: Path) -> Iterator[Reading]:
    """Each sheet of a workbook, or the file read with each delimiter."""
    return _sheets(table) if table.suffix.lower() == ".xlsx" else _delimited(table)


@contextmanager
def explained(table: Path) -> Iterator[None]:
    try:
        yield
    except (CzslError, OSError, MemoryError):
        raise
    except Exception as error:  # from csv, zipfile, the XML parser or openpyxl
        raise CzslError(
            f"{table} cannot be read as a table ({first_line(error)}). Check its quotes and that "
            "its extension is right, or save it again as CSV UTF-8."
        ) from None


def _delimited(table: Path) -> Iterator[Reading]:
    text, encoding = ftfy.guess_bytes(table.read_bytes())
    if not encoding.startswith("utf"):
        warn(f"{table} is not Unicode. If its names come out wrong, save it as CSV UTF-8.")

    file, long = (
        io.StringIO(text.lstrip("\ufeff"), newline=""),
        max(map(text.count, "\r\n")) > MAX_ROWS,
    )

    def reading(delimiter: str) -> Reading:
        """They share the file, and each keeps its own place in it."""
        place = 0

        def lines() -> Lines:
            nonlocal place
            reader, start = csv.reader(file, delimiter=delimiter, skipinitialspace=True), 1
            while file.seek(place) is not None and (cells := next(reader, None)) is not None:
                place = file.tell()
                yield start, [_clean(cell) for cell in cells]
                start = reader.line_num + 1

        def count_rest() -> int:
            file.seek(place)
            return sum(map(any, csv.reader(file, delimiter=delimiter))) if long else 0

        return Reading(lines(), count_rest)

    return map(reading, DELIMITERS)


def _sheets(table: Path) -> Iterator[Reading]:
    import openpyxl  # slow to import, and few need it

    for sheet in openpyxl.load_workbook(
        io.BytesIO(table.read_bytes()), read_only=True, data_only=True
    ):
        sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table
        yield Reading(_unmerged(sheet))


def _unmerged(sheet: Any) -> Lines:
    """A cell that is merged over several rows gives its value to each."""
    from openpyxl.utils import range_boundaries

    starting = defaultdict(list)
    with sheet._get_source() as xml:  # openpyxl reads merged cells only if it holds all in memory
        for area in MERGED.findall(xml.read()):
            left, top, _, bottom = range_boundaries(area.decode())
            starting[top].append((left - 1, bottom))
    above: dict[int, tuple[str, int]] = {}  # by column: a value, and its last row
    for number, values in enumerate(sheet.values, 1):
        row = [_clean("" if value is None else str(value)) for value in values]
        above = {column: own for column, own in above.items() if own[1] >= number}
        if any(row):
            for column, (value, _) in above.items():
                row += [""] * (column + 1 - len(row))
                row[column] = value
        above |= {at: ("".join(row[at : at + 1]), last) for at, last in starting.get(number, ())}
        yield number, row


def _clean(cell: str) -> str:
    return (cell if cell.isascii() and cell.isprintable() else cell.translate(INVISIBLE)).strip()
