"""The cells of a CSV, TSV or Excel file, as spreadsheets and people save it."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ftfy

from czsl.errors import CzslError, first_line, warn

SUFFIXES = (".csv", ".tsv", ".xlsx")
DELIMITERS = ",;\t|"
INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u2060\u200e\u200f\u00ad\x1a"))

Lines = Iterator[tuple[int, list[str]]]  # line number, cells


def readings(table: Path) -> Iterator[Lines]:
    """Each sheet of a workbook, or the file read with each delimiter."""
    return _sheets(table) if table.suffix.lower() == ".xlsx" else _delimited(table)


@contextmanager
def explained(table: Path) -> Iterator[None]:
    try:
        yield
    except (CzslError, OSError):
        raise
    except Exception as error:  # from csv, zipfile, the XML parser or openpyxl
        raise CzslError(
            f"{table} cannot be read as a table ({first_line(error)}). Check its quotes and that "
            "its extension is right, or save it again as CSV UTF-8."
        ) from None


def _delimited(table: Path) -> Iterator[Lines]:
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

    return map(lines, DELIMITERS)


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
