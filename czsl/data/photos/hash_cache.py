"""What a project remembers of files, so that it opens only those that have changed."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from czsl.config import paths
from czsl.data.photos.image_file import ImageFile, changed
from czsl.errors import CzslError
from czsl.formats import cache
from czsl.formats.artifacts import fingerprint, stamp

UNREADABLE = "unreadable"
# A file can change again within one tick of its clock, which some file systems count in seconds.
TICK, COARSE_TICK = 20 * 10**6, 2 * 10**9


def remembered(files: Sequence[str], work: Callable[[Path], str]) -> list[tuple[str, str]]:
    """Each file's stamp, and what `work` gives for it."""
    now, here, stamps = time.time_ns(), Path.cwd(), list(map(stamp, files))
    names = [os.path.join(here, file) for file in files]  # noqa: PTH118, which is slow
    with cache.memo(paths.scratch() / f"{work.__name__}.safetensors", work.__name__) as memo:
        found = [memo.get(name, b"").decode().partition("|")[::2] for name in names]
        stale = [i for i, own in enumerate(stamps) if found[i][0] != str(own)]

        def look(indices: list[int]) -> None:
            for i in indices:
                try:
                    found[i] = str(stamps[i]), work(Path(files[i]))
                except (OSError, CzslError):  # whoever needs the file says why
                    found[i] = str(stamps[i]), UNREADABLE
                else:
                    if now - stamps[i][-1] > (TICK if stamps[i][-1] % 10**7 else COARSE_TICK):
                        memo[names[i]] = "|".join(found[i]).encode()

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(look, (stale[i : i + 256] for i in range(0, len(stale), 256))))
    return found


def file_hash(path: Path) -> str:
    return fingerprint(path) if path.is_file() else UNREADABLE


def hashes(files: Sequence[str]) -> list[str]:
    return [own for _, own in remembered(files, file_hash)]


def check_unchanged(files: Sequence[ImageFile]) -> None:
    """Name the changed files at once, and not one by one in the middle of a long run."""
    now = hashes([str(file.path) for file in files])
    if found := [file for file, own in zip(files, now, strict=True) if own != file.hash]:
        raise changed(found)
