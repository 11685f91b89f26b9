"""One hash of all that czsl reads in a user's folder, by which the split stage reruns.

DVC's own hash of a folder outside the project counts a desktop's clutter, misses what lies under a
link, and fails where the folder is absent.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from czsl import images, paths
from czsl.artifacts import fingerprint, read_json, stamp, write_text
from czsl.datasets import cells
from czsl.errors import CzslError, warn

NAMED = [f"labels{suffix}" for suffix in cells.SUFFIXES]


def of(folder: Path) -> str:
    """Only the files whose size or dates have changed since the last call are read."""
    memory = paths.scratch() / f"hashes-{fingerprint(str(folder.resolve()))}.json"
    known: dict[str, list[str]] = {}
    with suppress(OSError, ValueError):
        known = json.loads(memory.read_bytes())
    found = {name: [str(stamp(f"{folder}/{name}")), ""] for name in images.all_names(folder)}

    if any(name.lower() in NAMED for name in found):  # then no other table is read
        found = {n: own for n, own in found.items() if n.lower() in NAMED or not _is_table(n)}

    def complete(names: list[str]) -> None:
        for name in names:
            now, earlier = found[name][0], known.get(name, [None])
            found[name] = earlier if earlier[0] == now else [now, _hash(folder, name)]

    names = list(found)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(complete, (names[i : i + 256] for i in range(0, len(names), 256))))
    if found != known:
        with suppress(FileNotFoundError):  # another run is writing the same
            write_text(memory, json.dumps(found))
    return fingerprint({name: own for name, (_, own) in found.items() if own})


def last_known(folder: Path) -> str | None:
    """Where the folder is absent, as after `dvc pull`, it is what the split was made from."""
    if folder.is_dir() and any(folder.iterdir()):  # a disk that is not mounted leaves an empty one
        return of(folder)
    known = read_json(paths.CONTENTS)["contents"] if paths.CONTENTS.exists() else None
    if known:
        warn(f"{folder} is absent or empty. What was made from its photos stays in use.")
    return known


def _is_table(name: str) -> bool:
    return "/" not in name and name.lower().endswith(cells.SUFFIXES)


def _hash(folder: Path, name: str) -> str:
    """Empty for a file that is neither labels nor a picture."""
    path = folder / name
    labels = name.endswith(("_pairs.txt", ".t7")) or _is_table(name)
    try:
        if path.is_file() and (labels or images.has_suffix(name) or images.is_picture(path)):
            return fingerprint(path)
    except (OSError, CzslError):  # the split stage says why, if it needs the file
        return "unreadable"
    return ""
