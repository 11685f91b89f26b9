"""This module extracts the image URLs and paths from a table's cell, however they are separated."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from czsl.data.photos import finding

SUFFIX = f"(?:{'|'.join(map(re.escape, finding.SUFFIXES))})"
SCHEME = r"(?:(?:https?|s?ftps?|s3|gs|file)://|www\.)"
# Where a URL starts, unless it lies inside another one, as with a proxy.
ADDRESS_START = re.compile(rf"(?<![/=])(?<!\w\.)(?={SCHEME})|(?<=[\s,;|])(?=//)", re.I)
# A suffix ends an address, unless the name or the path goes on.
ADDRESS_END = re.compile(rf"{SUFFIX}(?![\w.-]|/\w)(?:\?[^\s,;|~^\"')\]}}]*)?", re.I)
# A file name followed by its URL in brackets, as in `a.jpg (https://…)`.
NAME_WITH_URL = re.compile(rf"({SUFFIX}) ?\({SCHEME}[^)]*\)", re.I)


def split(cell: str) -> tuple[list[str], list[str]]:
    """Split a table cell's text into two lists: its URLs and image paths, and its other words.

    The cell may be JSON or a list with any separators. The other words may be ids or a caption.
    """
    if cell[:1] in "[{":
        with suppress(ValueError):
            texts = list(_json_leaves(json.loads(cell)))
            return [t for t in texts if _is_address(t)], [t for t in texts if not _is_address(t)]
    pieces = []
    for part in ADDRESS_START.split(NAME_WITH_URL.sub(r"\1", cell)):
        pieces += ADDRESS_END.sub(lambda match: f"{match[0]}\n", part).splitlines()
    addresses: list[str] = []
    words: list[str] = []
    for index, piece in enumerate(pieces):
        if index > 0 or cell[:1] in "[{\"'":  # it starts with a separator, a bracket or a quote
            piece = re.sub(r"^(/{3,}|[^\w/\\.])+", "", piece)
        if ADDRESS_END.search(piece):
            addresses.append(piece)
        elif re.match(f"{SCHEME}|//", piece, re.I):  # a URL with no image suffix
            addresses.append(piece.split()[0].rstrip(",;|~^\"')]}"))
        else:
            words += (word.strip(" \"'[]{}") for word in re.split("[,;|]", piece))
    return addresses, list(filter(None, words))


def _is_address(text: str) -> bool:
    """Return whether the text has an image's suffix or starts as a URL does."""
    return bool(ADDRESS_END.search(text) or re.match(SCHEME, text, re.I))


def _json_leaves(value: Any) -> Iterator[str]:
    """Yield the scalars in nested JSON as text, except nulls and numbers that are dict values."""
    if isinstance(value, dict):
        for item in value.values():
            if not isinstance(item, int | float):  # such as a width
                yield from _json_leaves(item)
    elif isinstance(value, list):
        for item in value:
            yield from _json_leaves(item)
    elif value is not None:
        yield str(value)
