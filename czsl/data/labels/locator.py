"""From what a table's cell says to the image files that it means."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from czsl.data.photos import finding
from czsl.errors import CzslError

SUFFIX = f"(?:{'|'.join(map(re.escape, finding.SUFFIXES))})"
WEB = re.compile(r"(?:(?:[a-z][a-z0-9]+:)?//|www\.)[^/]*([^?#]*).*", re.I | re.S)
ROUNDED = re.compile(r"\d[.,]?\d*E\+\d+", re.I)
ROOT = ""  # as a path's first part, it stands for the folder itself
TWINS = 16  # names that may differ only in case

Parts = tuple[str, ...]


class Found(NamedTuple):
    image: str  # relative to the folder. A file that is not there keeps the path that was typed.
    rest: Parts = ()  # the start of its address, where the file's path has only the end


def _fold(path: str) -> str:
    return unicodedata.normalize("NFC", path).lower()


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _as_number(name: str) -> str:
    """A spreadsheet drops an id's zeros, and pandas writes 7 as 7.0 in a column with a gap."""
    return re.sub(r"^0*(\d+)(?:\.0$)?(?=$|\.\w+$)", r"\1", name)


# What a file's name may be cut down to, and what the typed name then is. The likeliest are first.
SPELLINGS: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
    (str, str),
    (_stem, str),
    (_as_number, _as_number),
    (lambda name: _as_number(_stem(name)), _as_number),
]


class Locator:
    """A file is known by the longest end of its path, whatever its case or Unicode form."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._root = folder, folder.resolve()
        self._indices: dict[int, dict[Parts, list[str]]] = {}

    @cached_property
    def names(self) -> list[str]:
        """Of all files in the folder."""
        return list(finding.all_names(self.folder))

    @cached_property
    def images(self) -> dict[str, None]:
        return dict.fromkeys(filter(finding.has_suffix, self.names))

    def every(self, cell: str, within: str = "") -> list[Found]:
        """`within` is the table's own folder, where that is a sub-folder."""
        return [self.one(typed, within) for typed in self._separated(cell, within)]

    def one(self, typed: str, within: str = "") -> Found:
        web = WEB.fullmatch(typed)
        path = posixpath.normpath(unquote(web[1]) if web else typed.replace("\\", "/"))
        is_address = bool(web or re.match("/|[A-Za-z]:/", path))
        if is_address and not web and os.path.lexists(path):
            place = Path(path).parent.resolve() / Path(path).name
            inside = place.is_relative_to(self._root)
            path, is_address, within = (
                place.relative_to(self._root).as_posix() if inside else "..",
                False,
                "",
            )
        near = posixpath.normpath(posixpath.join(within, path))
        if not is_address:
            if near.partition("/")[0] == "..":
                raise CzslError(f"{typed} is outside the folder; give a path inside it")
            if os.path.isfile(self.folder / near):  # noqa: PTH113, which raises on too long a name
                return Found(near)
        for matches, rest in self._matches(path.lstrip("/"), within, is_address):
            if 1 < len(matches) <= TWINS:
                matches = _as_typed(matches, path) or matches
            if len(matches) == 1:
                return Found(matches[0], rest)
            if not rest:
                raise CzslError(f"{typed} could be {' or '.join(matches[:3])}; give the whole path")
            break
        if ROUNDED.fullmatch(typed):
            raise CzslError(
                f"a spreadsheet has rounded the id to {typed}; export the table again, with the "
                "ids formatted as text"
            )
        return Found(typed if is_address else near)

    def exists(self, typed: str, within: str = "") -> bool:
        try:
            return any(found.image in self.images for found in self.every(typed, within))
        except (CzslError, ValueError):  # the latter for a null character
            return False

    def _separated(self, cell: str, within: str) -> list[str]:
        """A separator counts only between addresses, since a name or an address may hold one."""
        if (
            not re.search(r"""[\s,;|]|^\[["']""", cell)
            or posixpath.join(within, cell) in self.images
        ):
            return [cell]
        if re.fullmatch(r"""\[\s*["'].*["']\s*\]""", cell, re.S):
            return [
                found[2].replace(r"\/", "/") for found in re.finditer(r"""(["'])(.+?)\1""", cell)
            ]
        lines = re.sub(r"[\s,;|]+(?=(https?:)?//|$)", "\n", cell)
        if not WEB.fullmatch(cell):
            lines = re.sub(rf"({SUFFIX})[\s,;|]+", "\\1\n", lines, flags=re.I)
        parts = [line.strip() for line in lines.splitlines() if line.strip()]
        ids = [part.strip() for part in re.split("[,;|]", cell) if part.strip()]
        if len(parts) == 1 < len(ids) and self.one(cell, within).image not in self.images:
            return ids if all(self.exists(part, within) for part in ids) else parts
        return parts or [cell]

    def _matches(
        self, path: str, within: str, is_address: bool
    ) -> Iterator[tuple[list[str], Parts]]:
        *folders, name = _fold(path).split("/")
        starts = [_fold(within).split("/")] * bool(within) + [[], ["images"]]
        for number, (_, spelt) in enumerate(SPELLINGS):
            index, parts = self._index(number), (*folders, spelt(name))
            for cut in range(len(parts)):
                keys = [(ROOT, *start, *parts[cut:]) for start in starts]
                # Of two paths inside the folder, one must be the end of the other.
                for key in (
                    [*keys, parts[cut:]] if is_address or not cut else [(ROOT, *parts[cut:])]
                ):
                    if key in index:
                        yield index[key], tuple(path.split("/")[:cut])

    def _index(self, spelling: int) -> dict[Parts, list[str]]:
        if spelling not in self._indices:
            index = self._indices[spelling] = defaultdict(list)
            for image in self.images:
                *folders, name = _fold(image).split("/")
                parts = ROOT, *folders, SPELLINGS[spelling][0](name)
                for cut in range(len(parts)):
                    index[parts[cut:]].append(image)
        return self._indices[spelling]


def _as_typed(images: list[str], path: str) -> list[str]:
    def agrees(name: str) -> bool:
        return all(
            a == b for a, b in zip(name.split("/")[::-1], path.split("/")[::-1], strict=False)
        )

    return [image for image in images if agrees(image) or agrees(_stem(image))]
