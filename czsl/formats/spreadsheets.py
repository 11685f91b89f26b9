"""CSV and Excel files in which a user's text stays text."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from czsl.errors import CzslError
from czsl.formats.artifacts import atomic, write_text

if TYPE_CHECKING:  # slow to import, and reading a table needs none of it
    import pandas as pd

BOM = "\ufeff"  # without which Excel takes UTF-8 for the local code page
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]")
SHEET_ROWS = 2**20 - 1  # under the header


def to_csv(table: "pd.DataFrame") -> str:
    """A text cell that would start a formula gets a leading apostrophe. Numbers are untouched."""
    literal = table.map(lambda cell: guarded(cell) if isinstance(cell, str) else cell)
    return literal.rename(columns=lambda name: guarded(str(name))).to_csv(
        index=False, lineterminator="\n"
    )


def guarded(cell: str) -> str:
    return f"'{cell}" if cell.startswith(FORMULA_STARTS) else cell


def unguarded(cell: str) -> str:
    """Without the apostrophe of `to_csv`, so that czsl's own tables read back."""
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(FORMULA_STARTS) else cell


def check_rows(path: Path, rows: int) -> None:
    if path.suffix.lower() == ".xlsx" and rows > SHEET_ROWS:
        raise CzslError(f"A sheet holds only {SHEET_ROWS:,} rows. Write a .csv file.")


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    text = printable(to_csv(table))
    write_text(path, text if text.isascii() else BOM + text)


def write_xlsx(path: Path, table: "pd.DataFrame") -> None:
    import openpyxl
    from openpyxl.cell.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.freeze_panes = "A2"

    def literal(value: object) -> object:
        if not isinstance(value, str):
            return value
        text = NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], printable(value))
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # openpyxl has taken `=…` for a formula and `#N/A` for an error
        return cell

    for row in (table.columns, *table.astype(object).where(table.notna(), None).to_numpy()):
        sheet.append(list(map(literal, row)))
    with atomic(path) as partial:
        book.save(partial)


def printable(text: str) -> str:
    """With escapes for the bytes of a file name that are no Unicode."""
    return text.encode(errors="backslashreplace").decode()
