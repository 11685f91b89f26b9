"""The cells of a text table, a workbook or JSON records, as programs and people save them."""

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
from czsl.data.listing import MAX_ROWS
from czsl.errors import CzslError, first_line, warn

SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")
OTHER_SUFFIXES = (".txt", ".json", ".ndjson", ".tab")  # of files that are more often no tables
DELIMITERS = ",;\t|"
INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u2060\u200e\u200f\u00ad\x1a"))

Lines = Iterator[tuple[int, list[str]]]  # line number, cells


class Reading(NamedTuple):
    lines: Lines
    # The rows after those that were taken, if there may be too many. It is quicker than `lines`.
    count_rest: Callable[[], int] = lambda: 0
    delimiter: str = ""  # where a quote that is left open can swallow rows


def readings(table: Path) -> Iterator[Reading]:
    """Each sheet of a workbook, or the file read with each delimiter."""
    if (suffix := table.suffix.lower()) == ".xlsx":
        sheets = workbook.sheets(table)
        return (Reading((n, list(map(_clean, row))) for n, row in rows) for rows in sheets)
    text, encoding = ftfy.guess_bytes(table.read_bytes())
    if not encoding.startswith("utf") and suffix in SUFFIXES:
        warn(f"{table} is not Unicode. If its names come out wrong, save it as CSV UTF-8.")
    text = text.lstrip("\ufeff")
    return iter([Reading(_records(text))]) if "json" in suffix else _delimited(text)


@contextmanager
def explained(table: Path) -> Iterator[None]:
    try:
        yield
    except (CzslError, OSError, MemoryError):
        raise
    except Exception as error:  # from csv, json, zipfile, the XML parser or openpyxl
        raise CzslError(
            f"{table} cannot be read as a table ({first_line(error)}). Check its quotes and that "
            "its extension is right, or save it again as CSV UTF-8."
        ) from None


def _delimited(text: str) -> Iterator[Reading]:
    file, long = io.StringIO(text, newline=""), max(map(text.count, "\r\n")) > MAX_ROWS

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

        return Reading(lines(), count_rest, delimiter)

    return map(reading, DELIMITERS)


def _records(text: str) -> Lines:
    """Objects, one after another or in a list. Their keys are the header."""
    decoder = json.JSONDecoder(parse_float=str, parse_constant=lambda _: None)
    records: list[tuple[int, dict[str, Any]]] = []
    line, last = 1, 0
    between = re.compile(r"[][\s,]*")
    end = between.match(text).end()  # type: ignore[union-attr]
    while end < len(text):
        line, last = line + text.count("\n", last, end), end
        record, end = decoder.raw_decode(text, end)
        if isinstance(record, dict):
            lists = [
                x for x in record.values() if isinstance(x, list) and x and isinstance(x[0], dict)
            ]
            is_wrapper = len(lists) == 1 and not records and not text[end:].strip()
            records += enumerate(lists[0], 1) if is_wrapper else [(line, record)]
        end = between.match(text, end).end()  # type: ignore[union-attr]
    yield 0, (keys := list(dict.fromkeys(key for _, record in records for key in record)))
    for line, record in records:
        yield line, [_clean(_as_text(record.get(key))) for key in keys]


def _as_text(value: Any) -> str:
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def _clean(cell: str) -> str:
    return (cell if cell.isascii() and cell.isprintable() else cell.translate(INVISIBLE)).strip()
