"""One hash of all that czsl reads in a user's folder, by which the split stage reruns.

DVC's own hash of a folder outside the project counts a desktop's clutter, misses what lies under a
link, and fails where the folder is absent.
"""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from czsl.config import paths
from czsl.data.labels import cells
from czsl.data.photos import finding, opening
from czsl.errors import CzslError
from czsl.formats.artifacts import fingerprint, stamp, write_text

NAMED = [f"labels{suffix}" for suffix in cells.SUFFIXES]


class Survey(NamedTuple):
    hash: str
    stamp: str  # also changes when a file is changed and then put back


def survey(folder: Path) -> Survey:
    names = list(finding.all_names(folder))
    if any(name.lower() in NAMED for name in names):  # then no other table is read
        names = [name for name in names if name.lower() in NAMED or not _is_table(name)]
    return of_files(folder, names, _is_data)


def of_files(folder: Path, names: list[str], counts: Callable[[Path, str], bool]) -> Survey:
    """Only the files whose size or dates have changed since the last call are read."""
    place = fingerprint(str(folder.resolve()), counts.__name__)
    memory, known = paths.scratch() / f"hashes-{place}.json", dict[str, list[str]]()
    with suppress(OSError, ValueError):
        known = json.loads(memory.read_bytes())
    found = {name: [str(stamp(f"{folder}/{name}")), ""] for name in names}

    def hashed(name: str) -> str:
        try:
            return fingerprint(folder / name) if counts(folder, name) else ""
        except (OSError, CzslError):  # the stage says why, if it needs the file
            return "unreadable"

    def complete(names: list[str]) -> None:
        for name in names:
            now, earlier = found[name][0], known.get(name, [None])
            found[name] = earlier if earlier[0] == now else [now, hashed(name)]

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(complete, (names[i : i + 256] for i in range(0, len(names), 256))))
    if found != known:
        with suppress(OSError):  # another run is writing the same, or the project is read-only
            write_text(memory, json.dumps(found))
    found = {name: own for name, own in found.items() if own[1]}
    return Survey(fingerprint({name: own for name, (_, own) in found.items()}), fingerprint(found))


def _is_table(name: str) -> bool:
    return "/" not in name and name.lower().endswith(cells.SUFFIXES)


def _is_data(folder: Path, name: str) -> bool:
    path, labels = folder / name, name.endswith(("_pairs.txt", ".t7")) or _is_table(name)
    return path.is_file() and (labels or finding.has_suffix(name) or opening.is_picture(path))
