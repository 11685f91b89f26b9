"""This module reads the cells of an Excel file as the text that Excel shows."""

import datetime
import html
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Decimal, localcontext
from pathlib import Path
from typing import Any

MERGED_RANGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
FORMULA_CELL = re.compile(rb'<c r="(\w+)"([^>]*)><f[^>]*>([^<]*)</f>(?:<v>([^<]*))?')
IMAGE_FORMULA = re.compile(r'(?:_xlfn\.)?IMAGE\(\s*"([^"]*)"\s*[,;)]', re.I)
UNCOMPUTED = "#FORMULA!"
ESCAPED_CONTROL = re.compile("_x(00[01][0-9A-F])_", re.I)
# A number format of one section: text, digits with any decimals, and more text.
LITERAL = r'(?:"[^"]*"|\\.|[ %])*'
NUMBER_FORMAT = re.compile(rf"({LITERAL})(General|0[-0\\ ]*?|[#,]+0*)(?:\.(0+))?({LITERAL})")
# The parts of a number format that add no text: colours, padding and later sections.
FORMAT_STYLING = re.compile(r'("[^"]*"|\\.)|\[[^]]*\]|[_*].|;.*')


def sheets(table: Path) -> Iterator[Iterator[tuple[int, list[str]]]]:
    """Yield an iterator for each sheet of a workbook, over its row numbers and rows of text."""
    import openpyxl  # slow to import, and few need it

    book = openpyxl.load_workbook(io.BytesIO(table.read_bytes()), read_only=True, data_only=True)
    for sheet in book:
        sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table
        yield _sheet_rows(sheet)


def _sheet_rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    """Yield (row number, cell texts) for each row of an openpyxl worksheet.

    The text of a cell that is merged over several rows is repeated in each that is not empty.
    """
    from openpyxl.utils import range_boundaries

    merges_by_first_row = defaultdict(list)
    with sheet._get_source() as xml:  # openpyxl reads merged cells only if it holds all in memory
        source = xml.read()
    for area in MERGED_RANGE.findall(source):
        left, top, _, bottom = range_boundaries(area.decode())
        merges_by_first_row[top].append((left - 1, bottom))
    formulas = _formulas_without_text(source)
    merges: dict[int, tuple[str, int]] = {}  # by column: a merged cell's text, and its last row
    for number, cells in enumerate(sheet.iter_rows(), 1):
        row = list(map(_displayed_text, cells))
        for column, text in formulas.get(number, ()):
            row += [""] * (column + 1 - len(row))
            row[column] = text
        merges = {column: (text, last) for column, (text, last) in merges.items() if last >= number}
        if any(row):
            for column, (text, _) in merges.items():
                row += [""] * (column + 1 - len(row))
                row[column] = text
        for column, last in merges_by_first_row.get(number, ()):
            merges[column] = (row[column] if column < len(row) else "", last)
        yield number, row


def _formulas_without_text(source: bytes) -> dict[int, list[tuple[int, str]]]:
    """Return, by row number, the column and a text for each formula whose result is no text.

    An IMAGE formula gives its address. Any other that was saved with no result gives UNCOMPUTED.
    `source` is the sheet's XML.
    """
    from openpyxl.utils import coordinate_to_tuple

    by_row = defaultdict(list)
    for place, attributes, formula, result in FORMULA_CELL.findall(source):
        address = IMAGE_FORMULA.match(html.unescape(formula.decode()))
        if address or not (result or b't="str"' in attributes):
            row, column = coordinate_to_tuple(place.decode())
            by_row[row].append((column - 1, address[1] if address else UNCOMPUTED))
    return by_row


def _displayed_text(cell: Any) -> str:
    """Return an Excel cell's value as text, applying its number format if that is a simple one."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, int | float):
        number_format = NUMBER_FORMAT.fullmatch(FORMAT_STYLING.sub(r"\1", cell.number_format or ""))
        if number_format:
            return _format_number(value, *number_format.groups(""))
    return str(value)


def _format_number(value: float, prefix: str, digits: str, decimals: str, suffix: str) -> str:
    """Format a number by the four parts of an Excel number format, such as `"No. "000.0%`.

    An id keeps its leading zeros and its dashes, and a percentage is multiplied by 100.
    """
    exact = Decimal(str(int(value) if isinstance(value, bool) else value))
    is_percentage = "%" in re.sub(r'"[^"]*"|\\.', "", prefix + suffix)
    exact *= 100 if is_percentage else 1
    thousands_separator = "," if "," in digits else ""
    with localcontext(rounding=ROUND_HALF_UP):
        number = f"{exact:{thousands_separator}.{len(decimals)}f}"
    whole, point, fraction = (str(value) if digits == "General" else number).partition(".")
    if digits.startswith("0"):
        width = digits.count("0")
        whole = whole.zfill(width)
        template = digits.replace("\\", "").replace("0", "{}")
        whole = whole[:-width] + template.format(*whole[-width:])
    prefix, suffix = (re.sub(r'"|\\(.)', r"\1", text) for text in (prefix, suffix))
    return f"{prefix}{whole}{point}{fraction}{suffix}"
