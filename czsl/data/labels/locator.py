"""This module finds the image files that a table's cell means by a path, a URL or an id."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

from czsl.data.labels import addresses, cells
from czsl.data.photos import finding
from czsl.errors import CzslError

URL = re.compile(r"(?:(?:[a-z][a-z0-9]+:)?//|www\.)[^/]*([^?#]*).*", re.I | re.S)  # group: its path
ROUNDED_ID = re.compile(r"\d[.,]?\d*E\+\d+(\.\w+)?", re.I)  # as a spreadsheet shows a long number
ROOT = ""  # as a path's first part, it stands for the folder itself
MAX_CASE_VARIANTS = 16  # up to this many matching files are told apart by their exact case

PathParts = tuple[str, ...]


class MatchDistance(NamedTuple):
    """This says how far a file's path is from the path in a cell. Smaller tuples are closer."""

    spelling: int = 0  # the index into SPELLINGS of the rule under which their names agree
    extra_cell_parts: int = 0  # leading folders of the cell's path that the file's path lacks
    extra_file_parts: int = 0  # leading folders of the file's path that the cell's path lacks


class FileMatch(NamedTuple):
    """This is the file that a path in a cell was resolved to, and how well the two agree."""

    image: str  # relative to the folder. If there is no such file, it is the cell's path.
    cell_path: str = ""  # without a host or a query
    shared_parts: int = 0  # how many trailing parts of the two paths agree
    distance: MatchDistance = MatchDistance()


def _fold(path: str) -> str:
    """Return the path in lower case, in one Unicode form and without invisible characters."""
    visible = path if path.isascii() else path.translate(cells.INVISIBLE)
    return unicodedata.normalize("NFC", visible).lower()


def _stem(name: str) -> str:
    """Return a name or a path without its suffix, or an empty string if it has no dot."""
    return name.rpartition(".")[0]


def _as_number(name: str) -> str:
    """Strip the leading zeros and a final `.0` from a name that is a number.

    An id in a table can then match its file, such as 007.jpg, even if a spreadsheet has dropped the
    id's zeros, or pandas has written 7 as 7.0, as it does in a column with missing values.
    """
    return re.sub(r"^0*(\d+)(?:\.0$)?(?=$|\.\w+$)", r"\1", name)


# The rules under which a cell matches a file, the likeliest first. Each has one function for the
# file's name and one for the name in the cell, whose results must be equal. `str` changes nothing.
SPELLINGS: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
    (str, str),
    (_stem, str),
    (_as_number, _as_number),
    (lambda name: _as_number(_stem(name)), _as_number),
    (str, lambda name: unquote_plus(name.partition("?")[0])),
    (str, lambda name: re.sub("^[0-9a-f]{8}-", "", name)),  # as labelling tools rename uploads
]


class Locator:
    """A locator resolves the paths, URLs and ids in a table to the image files in one folder.

    It takes the file whose path shares the longest ending with the cell's, whatever their case or
    Unicode form. A `table_folder` is the table's own folder, where that is a sub-folder.
    """

    def __init__(self, folder: Path) -> None:
        """Remember the folder in which to look up images. Its files are listed on first use."""
        self.folder = folder
        self._real_folder = folder.resolve()
        self._indices: dict[int, dict[PathParts, list[str]]] = {}

    @cached_property
    def names(self) -> list[str]:
        """Return the relative paths of the files under the image folder, except hidden clutter."""
        return list(finding.list_files(self.folder))

    @cached_property
    def images(self) -> dict[str, None]:
        """Return the relative paths of the folder's images, in a dict used as an ordered set."""
        return dict.fromkeys(filter(finding.has_image_suffix, self.names))

    @cached_property
    def _image_folders(self) -> set[str]:
        """Return the sub-folders that hold images, at any depth."""
        parents = {PurePosixPath(image.rpartition("/")[0]) for image in self.images}
        return {str(folder) for parent in parents for folder in (parent, *parent.parents)}

    def resolve_cell(self, cell: str, table_folder: str = "") -> list[FileMatch]:
        """Find the image file for each path, URL or id in a table's cell, without duplicates.

        Each match has the file's path relative to the data set's folder, or the cell's own path if
        no file fits. Paths may start from `table_folder`, the sub-folder that holds the table.
        Raise if one is ambiguous, leaves the folder, or is an id that a spreadsheet has rounded.
        """
        references = self._split_cell(cell, table_folder)
        matches = (self._resolve(reference, table_folder) for reference in references)
        return list({match.image: match for match in matches}.values())

    def exists(self, cell: str, table_folder: str = "") -> bool:
        """Return whether a table cell's paths, URLs or ids match any image in the data set.

        Paths may start from `table_folder`, the sub-folder that holds the table.
        """
        try:
            matches = self.resolve_cell(cell, table_folder)
            return any(match.image in self.images for match in matches)
        except (CzslError, ValueError):  # the latter for a null character
            return False

    def _resolve(self, reference: str, table_folder: str) -> FileMatch:
        """Match one path, URL or id from a table to an image file in the data set's folder.

        If no file fits, the match holds the unresolved path. Raise if `reference` fits several
        files, lies outside the folder, or is an id that a spreadsheet has rounded, such as 1.2E+11.
        """
        url = URL.fullmatch(reference)
        path = posixpath.normpath(unquote(url[1]) if url else reference.replace("\\", "/"))
        is_absolute = bool(url or re.match("/|[A-Za-z]:/", path))
        if is_absolute and not url and os.path.lexists(path):  # a file on this machine
            real_path = Path(path).parent.resolve() / Path(path).name
            is_inside = real_path.is_relative_to(self._real_folder)
            path = real_path.relative_to(self._real_folder).as_posix() if is_inside else ".."
            is_absolute = False
            table_folder = ""
        literal_path = posixpath.normpath(posixpath.join(table_folder, path))
        if not is_absolute:
            if literal_path.partition("/")[0] == "..":
                raise CzslError(f"{reference} is outside the folder; give a path inside it")
            # Path.is_file would raise on too long a name.
            if os.path.isfile(self.folder / literal_path):  # noqa: PTH113
                return FileMatch(literal_path, literal_path)

        images, spelling, dropped = self._best_candidates(
            path.lstrip("/"), table_folder, is_absolute
        )
        if 1 < len(images) <= MAX_CASE_VARIANTS:
            images = _with_exact_case(images, path) or images
        if len(images) == 1:
            shared = path.lstrip("/").count("/") + 1 - dropped
            distance = MatchDistance(spelling, dropped, images[0].count("/") + 1 - shared)
            return FileMatch(images[0], path, shared, distance)
        if images and not dropped:
            raise CzslError(f"{reference} could be {' or '.join(images[:3])}; give the whole path")
        if ROUNDED_ID.fullmatch(reference):
            raise CzslError(
                f"a spreadsheet has rounded the id to {reference}; export the table again, with "
                "the ids formatted as text"
            )
        return FileMatch(reference if is_absolute else literal_path)

    def _split_cell(self, cell: str, table_folder: str) -> list[str]:
        """Split a table cell's text into the image paths, URLs and ids that it lists.

        A file's name may itself hold a separator, so a cell that names one file is left whole.
        """
        is_plain_path = re.fullmatch(r"[\w.-]+(/[\w.-]+)*", cell)
        if is_plain_path or posixpath.join(table_folder, cell) in self.images:
            return [cell]
        paths, words = addresses.split(cell)
        if paths == [cell] or words == [cell]:
            return [cell]
        if not URL.fullmatch(cell):
            whole = self._resolve(cell, table_folder)
            if whole.image in self.images and not whole.distance.extra_cell_parts:
                return [cell]
        ids = [word for word in words if self._resolve(word, table_folder).image in self.images]
        if paths:
            return paths + ids
        return words if ids else [cell]

    def _best_candidates(
        self, path: str, table_folder: str, is_absolute: bool
    ) -> tuple[list[str], int, int]:
        """Find the image files whose paths best match the end of `path`, ignoring case.

        Return (images, rule, dropped). The list of images may be empty. `rule` is the index in
        SPELLINGS of the name-matching rule that found them, such as ignoring the suffix, and
        `dropped` is how many leading folders of `path` had to be ignored.
        """
        *folders, name = _fold(path).split("/")
        bases: list[list[str]] = [[], ["images"]]  # the folders from which the path may start
        if table_folder:
            bases.insert(0, _fold(table_folder).split("/"))
        for spelling, (_, respell) in enumerate(SPELLINGS):
            index = self._suffix_index(spelling)
            parts = (*folders, respell(name))
            for dropped in range(len(parts)):
                ending = parts[dropped:]
                if is_absolute or not dropped:
                    keys = [*((ROOT, *base, *ending) for base in bases), ending]
                else:  # of two paths inside the folder, one must be the end of the other
                    keys = [(ROOT, *ending)]
                for key in keys:
                    images = index.get(key, [])
                    if images and key[0] != ROOT and table_folder in self._image_folders:
                        # A table that lies among its images takes none from a sibling folder.
                        images = [i for i in images if i.startswith(f"{table_folder}/")]
                    if images:
                        return images, spelling, dropped
        return [], 0, 0

    def _suffix_index(self, spelling: int) -> dict[PathParts, list[str]]:
        """Return a cached dict from each path ending, a tuple of lower-case parts, to its images.

        For example, `a/b.jpg` is listed under (ROOT, "a", "b.jpg"), ("a", "b.jpg") and ("b.jpg",).
        File names are first rewritten by the rule `SPELLINGS[spelling]`, which may drop the suffix
        or leading zeros.
        """
        if spelling not in self._indices:
            respell, _ = SPELLINGS[spelling]
            index = defaultdict(list)
            for image in self.images:
                *folders, name = _fold(image).split("/")
                parts = ROOT, *folders, respell(name)
                for start in range(len(parts)):
                    index[parts[start:]].append(image)
            self._indices[spelling] = index
        return self._indices[spelling]


def _with_exact_case(images: list[str], path: str) -> list[str]:
    """Return the images whose paths end as `path` does, case included, with or without a suffix."""

    def ends_alike(image: str) -> bool:
        """Return whether `image` and the path being sought end in exactly the same components.

        They are compared from the file name backwards, until the shorter path runs out.
        """
        pairs = zip(reversed(image.split("/")), reversed(path.split("/")), strict=False)
        return all(image_part == path_part for image_part, path_part in pairs)

    return [image for image in images if ends_alike(image) or ends_alike(_stem(image))]
