"""One hash of all that czsl reads in a user's folder, by which the split stage reruns.

DVC's own hash of a folder outside the project counts a desktop's clutter, misses what lies under a
link, and fails where the folder is absent.
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from czsl import images, paths
from czsl.artifacts import fingerprint, read_json, write_text
from czsl.datasets import cells
from czsl.errors import CzslError

LABELS = (*cells.SUFFIXES, ".t7")  # at the top


def of(folder: Path) -> str:
    """Only the files whose size or dates have changed since the last call are read."""
    memory = paths.scratch() / f"hashes-{fingerprint(str(folder.resolve()))}.json"
    known: dict[str, list[str]] = {}
    with suppress(OSError, ValueError):
        known = json.loads(memory.read_bytes())
    found = {name: [_stamp(f"{folder}/{name}"), ""] for name in images.all_names(folder)}

    def complete(names: list[str]) -> None:
        for name in names:
            stamp, earlier = found[name][0], known.get(name, [None])
            found[name] = earlier if earlier[0] == stamp else [stamp, _hash(folder, name)]

    names = list(found)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(complete, (names[i : i + 256] for i in range(0, len(names), 256))))
    if found != known:
        with suppress(FileNotFoundError):  # another run is writing the same
            write_text(memory, json.dumps(found))
    return fingerprint({name: own for name, (_, own) in found.items() if own})


def last_known(folder: Path) -> str | None:
    """Where the folder is absent, as after `dvc pull`, it is what the split was made from."""
    if folder.is_dir():
        return of(folder)
    return read_json(paths.CONTENTS)["contents"] if paths.CONTENTS.exists() else None


def _stamp(path: str) -> str:
    try:
        stat = os.stat(path)  # noqa: PTH116, which is twice as fast
    except OSError:
        return ""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def _hash(folder: Path, name: str) -> str:
    """Empty for a file that is neither labels nor a picture."""
    path = folder / name
    labels = name.endswith("_pairs.txt") or ("/" not in name and name.lower().endswith(LABELS))
    try:
        if path.is_file() and (labels or images.has_suffix(name) or images.is_picture(path)):
            return fingerprint(path)
    except (OSError, CzslError):  # the split stage says why, if it needs the file
        return "unreadable"
    return ""
