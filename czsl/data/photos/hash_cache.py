"""This module caches a result for each file, so that only changed files are opened again."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from czsl.config import paths
from czsl.data.photos.image_file import ImageFile, raise_changed
from czsl.errors import CzslError
from czsl.formats import cache
from czsl.formats.artifacts import fingerprint, stat_signature

UNREADABLE = "unreadable"
# A file can change again within one tick of its clock, which some file systems count in seconds.
CLOCK_TICK_NS = 20 * 10**6
COARSE_CLOCK_TICK_NS = 2 * 10**9
CHUNK_SIZE = 256  # files in one task of the thread pool


def cached_per_file(files: Sequence[str], work: Callable[[Path], str]) -> list[tuple[str, str]]:
    """Return each file's stamp and the result of `work` on it, cached until the file changes.

    The stamp is the file's size, modification time and inode. The cache also heeds the change time,
    which a backup or a sync program alters without writing. It lies in the project, and is named
    after `work`. A file on which `work` fails has the result UNREADABLE.
    """
    now = time.time_ns()
    cwd = Path.cwd()
    stamps = list(map(stat_signature, files))
    keys = [os.path.join(cwd, file) for file in files]  # noqa: PTH118, since pathlib is slow
    with cache.memo(paths.scratch() / f"{work.__name__}.safetensors", work.__name__) as memo:
        results = []
        stale = []
        for index, key in enumerate(keys):
            cached_stamp, _, cached_result = memo.get(key, b"").decode().partition("|")
            results.append((cached_stamp, cached_result))
            if cached_stamp != str(stamps[index]):
                stale.append(index)

        def recompute(indices: list[int]) -> None:
            """Run the function `work` on each file at these indices, and record its results.

            A failure is recorded as UNREADABLE. Other results are also cached for later runs,
            unless the file changed so recently that a further change might leave its timestamp the
            same.
            """
            for i in indices:
                try:
                    results[i] = str(stamps[i]), work(Path(files[i]))
                except (OSError, CzslError):  # the code that needs the file will report the cause
                    results[i] = str(stamps[i]), UNREADABLE
                    continue
                changed_ns = stamps[i][-1]
                has_fine_clock = changed_ns % 10**7 != 0
                if now - changed_ns > (CLOCK_TICK_NS if has_fine_clock else COARSE_CLOCK_TICK_NS):
                    memo[keys[i]] = "|".join(results[i]).encode()

        chunks = (stale[i : i + CHUNK_SIZE] for i in range(0, len(stale), CHUNK_SIZE))
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(recompute, chunks))
    return [(str(stamp[:-1]), result) for stamp, (_, result) in zip(stamps, results, strict=True)]


def file_hash(path: Path) -> str:
    """Return the hash of a file's bytes, or UNREADABLE if the path is not a regular file."""
    return fingerprint(path) if path.is_file() else UNREADABLE


def file_hashes(files: Sequence[str]) -> list[str]:
    """Return each file's hash, reading only the files that changed since they were last hashed."""
    return [digest for _, digest in cached_per_file(files, file_hash)]


def check_unchanged(files: Sequence[ImageFile]) -> None:
    """Raise if any image file's content no longer has the hash that was recorded for it.

    Checking in advance reports the changed files in one error, and not one by one in the middle of
    a long run.
    """
    current = file_hashes([str(file.path) for file in files])
    changed = [file for file, digest in zip(files, current, strict=True) if digest != file.hash]
    if changed:
        raise_changed(changed)
