"""From what a table's cell says to the image files that it means."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

from czsl.data.labels import addresses
from czsl.data.photos import finding
from czsl.errors import CzslError

WEB = re.compile(r"(?:(?:[a-z][a-z0-9]+:)?//|www\.)[^/]*([^?#]*).*", re.I | re.S)
ROUNDED = re.compile(r"\d[.,]?\d*E\+\d+(\.\w+)?", re.I)
ROOT = ""  # as a path's first part, it stands for the folder itself
TWINS = 16  # names that may differ only in case

Parts = tuple[str, ...]


class Found(NamedTuple):
    image: str  # relative to the folder. A file that is not there keeps the path that was typed.
    typed: str = ""  # without a host or a query
    shared: int = 0  # how many parts of the two paths agree
    distance: tuple[int, int, int] = (0, 0, 0)  # in spelling, and each path's parts that do not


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
    (str, lambda name: unquote_plus(name.partition("?")[0])),
    (str, lambda name: re.sub("^[0-9a-f]{8}-", "", name)),  # as labelling tools rename uploads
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

    @cached_property
    def _folders(self) -> set[str]:
        """The sub-folders that hold images, at any depth."""
        parents = {PurePosixPath(image.rpartition("/")[0]) for image in self.images}
        return {str(folder) for parent in parents for folder in (parent, *parent.parents)}

    def every(self, cell: str, within: str = "") -> list[Found]:
        """`within` is the table's own folder, where that is a sub-folder."""
        found = (self.one(typed, within) for typed in self._separated(cell, within))
        return list({own.image: own for own in found}.values())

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
                return Found(near, near)
        for matches, spelling, cut in self._matches(path.lstrip("/"), within, is_address):
            if 1 < len(matches) <= TWINS:
                matches = _as_typed(matches, path) or matches
            if len(matches) == 1:
                shared = path.lstrip("/").count("/") + 1 - cut
                distance = spelling, cut, matches[0].count("/") + 1 - shared
                return Found(matches[0], path, shared, distance)
            if not cut:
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
        """A name may hold a separator of its own."""
        if re.fullmatch(r"[\w.-]+(/[\w.-]+)*", cell) or posixpath.join(within, cell) in self.images:
            return [cell]
        found, words = addresses.split(cell)
        if found == [cell] or words == [cell]:
            return [cell]
        if (
            not WEB.fullmatch(cell)
            and (whole := self.one(cell, within)).image in self.images
            and not whole.distance[1]
        ):
            return [cell]
        ids = [word for word in words if self.one(word, within).image in self.images]
        return found + ids if found else words if ids else [cell]

    def _matches(
        self, path: str, within: str, is_address: bool
    ) -> Iterator[tuple[list[str], int, int]]:
        """Files, the number of their spelling, and how many of the path's parts they lack."""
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
                        own = index[key]
                        if key[0] != ROOT and within in self._folders:  # and not from a sibling
                            own = [image for image in own if image.startswith(f"{within}/")]
                        yield from [(own, number, cut)] * bool(own)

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
