"""The addresses in a cell, whatever stands between and around them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from czsl.data.photos import finding

SUFFIX = f"(?:{'|'.join(map(re.escape, finding.SUFFIXES))})"
SCHEME = r"(?:(?:https?|s?ftps?|s3|gs|file)://|www\.)"
# Not where one address lies inside another, as a proxy's does.
START = re.compile(rf"(?<![/=])(?<!\w\.)(?={SCHEME})|(?<=[\s,;|])(?=//)", re.I)
# A suffix ends an address, unless the name or the path goes on.
END = re.compile(rf"{SUFFIX}(?![\w.-]|/\w)(?:\?[^\s,;|~^\"')\]}}]*)?", re.I)
BESIDE_ITS_NAME = re.compile(rf"({SUFFIX}) ?\({SCHEME}[^)]*\)", re.I)


def split(cell: str) -> tuple[list[str], list[str]]:
    """Its addresses, and any other words, which may be ids or only a caption."""
    if cell[:1] in "[{":
        with suppress(ValueError):
            texts = list(_texts(json.loads(cell)))
            return [t for t in texts if _is_address(t)], [t for t in texts if not _is_address(t)]
    pieces = []
    for part in START.split(BESIDE_ITS_NAME.sub(r"\1", cell)):
        pieces += END.sub(lambda found: f"{found[0]}\n", part).splitlines()
    addresses: list[str] = []
    words: list[str] = []
    for index, piece in enumerate(pieces):
        if index or cell[:1] in "[{\"'":
            piece = re.sub(r"^(/{3,}|[^\w/\\.])+", "", piece)
        if not END.search(piece) and re.match(f"{SCHEME}|//", piece, re.I):
            addresses.append(piece.split()[0].rstrip(",;|~^\"')]}"))
        elif END.search(piece):
            addresses.append(piece)
        else:
            words += (word.strip(" \"'[]{}") for word in re.split("[,;|]", piece))
    return addresses, list(filter(None, words))


def _is_address(text: str) -> bool:
    return bool(END.search(text) or re.match(SCHEME, text, re.I))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for own in value.values() if isinstance(value, dict) else value:
            if not (isinstance(value, dict) and isinstance(own, int | float)):  # such as a width
                yield from _texts(own)
    elif value is not None:
        yield str(value)
