"""From what a table's cell says to the image file that it means."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from czsl.data.photos import finding
from czsl.errors import CzslError


def _fold(path: str) -> str:
    return unicodedata.normalize("NFC", path).lower()


class Locator:
    """Finds a path as Windows or macOS would, whatever its case or Unicode form, or else an id."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._root = folder, folder.resolve()

    @cached_property
    def _on_disk(self) -> list[dict[str, list[str]]]:
        """The files by path, by path without the suffix, by name without it, and by name."""
        indices: list[dict[str, list[str]]] = [defaultdict(list) for _ in range(4)]
        for name in finding.names(self._folder):
            stem = _fold(name).rpartition(".")[0]
            keys = _fold(name), stem, stem.split("/")[-1], _fold(name).split("/")[-1]
            for index, key in zip(indices, keys, strict=True):
                index[key].append(name)
        return indices

    def __call__(self, typed: str) -> str:
        """Relative to the folder. A file that is not there keeps the path that was typed."""
        if re.match(r"https?://|[A-Z]:[\\/]", typed):  # where the shop keeps it; a copy is here
            name = unquote(re.split(r"[\\/]", typed.partition("?")[0])[-1])
            return self(name) if self.exists(name) else typed
        path = os.path.normpath(typed.replace("\\", "/"))
        if path.startswith("/"):
            path = os.path.relpath(Path(path).parent.resolve() / Path(path).name, self._root)
        if path.startswith("../"):
            raise CzslError(f"{typed} is outside the folder; give a path inside it")
        if os.path.isfile(self._folder / path):  # noqa: PTH113, which raises on too long a name
            return path
        # pandas writes the id 7 as 7.0, in a column that has a gap.
        keys = _fold(path), _fold(f"images/{path}"), re.sub(r"^(\d+)\.0$", r"\1", path)
        matches = next((index[key] for index in self._on_disk for key in keys if key in index), [])
        if len(matches) > 1:
            raise CzslError(f"{typed} could be {' or '.join(matches[:3])}; give the whole path")
        return matches[0] if matches else path

    def exists(self, typed: str) -> bool:
        try:
            found = self(typed)
        except (CzslError, ValueError):  # the latter for a null character
            return False
        return _fold(found) in self._on_disk[0]
