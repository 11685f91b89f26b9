"""The cells of an Excel file, as Excel shows them."""

import datetime
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Decimal, localcontext
from pathlib import Path
from typing import Any

MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
ESCAPED = re.compile("_x(00[01][0-9A-F])_", re.I)  # a control character
# A number format of one section: text, digits with any decimals, and more text.
LITERAL = r'(?:"[^"]*"|\\.|[ %])*'
NUMBER = re.compile(rf"({LITERAL})(General|0[-0\\ ]*?|[#,]+0*)(?:\.(0+))?({LITERAL})")
UNSEEN = re.compile(r'("[^"]*"|\\.)|\[[^]]*\]|[_*].|;.*')  # colours, padding and later sections


def sheets(table: Path) -> Iterator[Iterator[tuple[int, list[str]]]]:
    import openpyxl  # slow to import, and few need it

    book = openpyxl.load_workbook(io.BytesIO(table.read_bytes()), read_only=True, data_only=True)
    for sheet in book:
        sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table
        yield _unmerged(sheet)


def _unmerged(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    """A cell that is merged over several rows gives its value to each."""
    from openpyxl.utils import range_boundaries

    starting = defaultdict(list)
    with sheet._get_source() as xml:  # openpyxl reads merged cells only if it holds all in memory
        for area in MERGED.findall(xml.read()):
            left, top, _, bottom = range_boundaries(area.decode())
            starting[top].append((left - 1, bottom))
    above: dict[int, tuple[str, int]] = {}  # by column: a value, and its last row
    for number, cells in enumerate(sheet.iter_rows(), 1):
        row = list(map(_shown, cells))
        above = {column: own for column, own in above.items() if own[1] >= number}
        if any(row):
            for column, (value, _) in above.items():
                row += [""] * (column + 1 - len(row))
                row[column] = value
        above |= {at: ("".join(row[at : at + 1]), last) for at, last in starting.get(number, ())}
        yield number, row


def _shown(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case str():
            return ESCAPED.sub(lambda found: chr(int(found[1], 16)), value)
        case datetime.datetime():
            return str(value).removesuffix(" 00:00:00")
        case int() | float() if form := NUMBER.fullmatch(
            UNSEEN.sub(r"\1", cell.number_format or "")
        ):
            return _formatted(value, *form.groups(""))
    return str(value)


def _formatted(value: float, before: str, digits: str, decimals: str, after: str) -> str:
    """Ids keep their zeros and dashes, and a share is in percent."""
    exact = Decimal(str(int(value) if isinstance(value, bool) else value))
    exact *= 100 if "%" in re.sub(r'"[^"]*"|\\.', "", before + after) else 1
    with localcontext(rounding=ROUND_HALF_UP):
        number = f"{exact:{',' * (',' in digits)}.{len(decimals)}f}"
    whole, point, rest = (str(value) if digits == "General" else number).partition(".")
    if digits.startswith("0"):
        whole = whole.zfill(places := digits.count("0"))
        whole = whole[:-places] + digits.replace("\\", "").replace("0", "{}").format(
            *whole[-places:]
        )
    before, after = (re.sub(r'"|\\(.)', r"\1", text) for text in (before, after))
    return f"{before}{whole}{point}{rest}{after}"
