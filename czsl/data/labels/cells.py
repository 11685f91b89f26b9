"""This module reads rows of text cells from a CSV file, an Excel workbook or JSON records."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import ftfy

from czsl.data.labels import workbook
from czsl.data.listing import MAX_ROWS, check_length
from czsl.errors import CzslError, first_line, warn

SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")
AMBIGUOUS_SUFFIXES = (".txt", ".json", ".ndjson", ".tab")  # such files are often not tables
DELIMITERS = ",;\t|"
INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u2060\u200e\u200f\u00ad\x1a"))
JSON_SEPARATORS = re.compile(r"[][\s,]*")

Lines = Iterator[tuple[int, list[str]]]  # line number, cells


class RowReader(NamedTuple):
    """This is one way to read a file as a table: one of its sheets, or with one delimiter."""

    lines: Lines
    # Counts the rows not yet taken from `lines`, faster than reading them. It may return 0 for a
    # file that is too short to be over the limit on rows.
    count_rest: Callable[[], int] = lambda: 0
    delimiter: str = ""  # set only for delimited text, where an unclosed quote can swallow rows


def row_readers(table: Path) -> Iterator[RowReader]:
    """Return an iterator of row readers, one for each way to read the file as a table.

    An Excel file gives one for each sheet, a JSON file only one, and other text one for each
    possible delimiter. The caller picks the reader whose rows have the header that it needs.
    """
    suffix = table.suffix.lower()
    if suffix == ".xlsx":
        return (
            RowReader((number, list(map(_clean, row))) for number, row in rows)
            for rows in workbook.sheets(table)
        )
    text, encoding = ftfy.guess_bytes(table.read_bytes())
    if not encoding.startswith("utf") and suffix in SUFFIXES:
        warn(f"{table} is not Unicode. If its names come out wrong, save it as CSV UTF-8.")
    text = text.lstrip("\ufeff")
    return iter([RowReader(_json_rows(text))]) if "json" in suffix else _delimited_readers(text)


@contextmanager
def explain_parse_errors(table: Path) -> Iterator[None]:
    """Turn a parser's exception inside this block into an error that names the table."""
    try:
        yield
    except (CzslError, OSError, MemoryError):
        raise
    except Exception as error:  # from csv, json, zipfile, the XML parser or openpyxl
        raise CzslError(
            f"{table} cannot be read as a table ({first_line(error)}). Check its quotes and that "
            "its extension is right, or save it again as CSV UTF-8."
        ) from None


def _delimited_readers(text: str) -> Iterator[RowReader]:
    """Return an iterator of CSV row readers over `text`: for comma, semicolon, tab and `|`."""
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    file = io.StringIO(text, newline="")
    may_be_too_long = max(text.count("\r"), text.count("\n")) > MAX_ROWS

    def reader_for(delimiter: str) -> RowReader:
        """Return a reader that parses the table's text as CSV with this delimiter.

        The readers of all delimiters share one in-memory file, so each tracks its own offset.
        """
        position = 0

        def lines() -> Lines:
            """Yield (number of its first line, cleaned cells) for each row of the CSV text."""
            nonlocal position
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
            line_number = 1
            while True:
                file.seek(position)
                cells = next(reader, None)
                if cells is None:
                    return
                position = file.tell()
                yield line_number, [_clean(cell) for cell in cells]
                line_number = reader.line_num + 1

        def count_rest() -> int:
            """Count the CSV rows that are still unread and not empty, to check the limit on rows.

            Return 0 without counting if the file has too few lines to exceed MAX_ROWS.
            """
            if not may_be_too_long:
                return 0
            file.seek(position)
            return sum(map(any, csv.reader(file, delimiter=delimiter)))

        return RowReader(lines(), count_rest, delimiter)

    return map(reader_for, DELIMITERS)


def _json_rows(text: str) -> Lines:
    """Parse JSON objects as a table, and yield (line number, cells) for each of its rows.

    The first row is a header of all the objects' keys, and then each object gives a row. The
    objects may follow one another, be in a list, or be in the one list of a wrapping object.
    """
    check_length(text.count("\n{") + text.startswith("{"))  # of JSON lines, before they are parsed
    decoder = json.JSONDecoder(parse_float=str, parse_constant=lambda _: None)
    records: list[tuple[int, dict[str, Any]]] = []
    line = 1
    previous_start = 0
    position = _skip_separators(text, 0)
    while position < len(text):
        line += text.count("\n", previous_start, position)
        previous_start = position
        record, position = decoder.raw_decode(text, position)
        if isinstance(record, dict):
            object_lists = [
                value
                for value in record.values()
                if isinstance(value, list) and value and isinstance(value[0], dict)
            ]
            is_wrapper = len(object_lists) == 1 and not records and not text[position:].strip()
            if is_wrapper:
                records.extend(enumerate(object_lists[0], 1))
            else:
                records.append((line, record))
        check_length(len(records))
        position = _skip_separators(text, position)
    keys = list(dict.fromkeys(key for _, record in records for key in record))
    yield 0, keys
    for line, record in records:
        yield line, [_clean(_as_text(record.get(key))) for key in keys]


def _skip_separators(text: str, position: int) -> int:
    """Return the position after any square brackets, commas and space that start at `position`."""
    match = JSON_SEPARATORS.match(text, position)
    return match.end() if match else position


def _as_text(value: Any) -> str:
    """Return a JSON value as a cell's text. Null is empty, and a list of one is its only item."""
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def _clean(cell: str) -> str:
    """Return a cell without invisible characters, and without space at either end."""
    return (cell if cell.isascii() and cell.isprintable() else cell.translate(INVISIBLE)).strip()
