"""This module writes CSV and Excel files in which a user's text is never taken for a formula."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from czsl.errors import CzslError
from czsl.formats.artifacts import atomic_write, write_text

if TYPE_CHECKING:  # slow to import, and reading a table needs none of it
    import pandas as pd

BOM = "\ufeff"  # without which Excel takes UTF-8 for the local code page
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]")
SHEET_ROWS = 2**20 - 1  # that one sheet holds below its header


def to_csv(table: "pd.DataFrame") -> str:
    """Return the table as CSV text, with an apostrophe before any text that starts a formula.

    Numbers are left as they are.
    """
    escaped = table.map(lambda cell: escape_formula(cell) if isinstance(cell, str) else cell)
    escaped = escaped.rename(columns=lambda name: escape_formula(str(name)))
    return escaped.to_csv(index=False, lineterminator="\n")


def escape_formula(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if cell.startswith(FORMULA_STARTS) else cell


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `escape_formula` adds, so that czsl's own tables read back."""
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(FORMULA_STARTS) else cell


def check_rows(path: Path, rows: int) -> None:
    """Raise if `path` is an Excel file and one sheet cannot hold this many rows."""
    if path.suffix.lower() == ".xlsx" and rows > SHEET_ROWS:
        raise CzslError(f"A sheet holds only {SHEET_ROWS:,} rows. Write a .csv file.")


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    """Write a CSV file that Excel opens correctly: formulas escaped, and a BOM unless ASCII."""
    text = escape_invalid_utf8(to_csv(table))
    write_text(path, text if text.isascii() else BOM + text)


def write_xlsx(path: Path, table: "pd.DataFrame") -> None:
    """Write an Excel file with a frozen header, in which every string is stored as text."""
    import openpyxl
    from openpyxl.cell.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.freeze_panes = "A2"

    def to_cell(value: object) -> object:
        """Wrap a string in a cell of the type text, and return any other value as it is."""
        if not isinstance(value, str):
            return value
        text = NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], escape_invalid_utf8(value))
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # openpyxl has taken `=…` for a formula and `#N/A` for an error
        return cell

    rows = table.astype(object).where(table.notna(), None).to_numpy()
    for row in (table.columns, *rows):
        sheet.append(list(map(to_cell, row)))
    with atomic_write(path) as partial:
        book.save(partial)


def escape_invalid_utf8(text: str) -> str:
    """Return the text with backslash escapes for a file name's bytes that are not valid UTF-8."""
    return text.encode(errors="backslashreplace").decode()
