"""Unfinished work, which outlives a failed stage."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from czsl.compute import processes
from czsl.config import paths
from czsl.errors import warn
from czsl.formats.artifacts import fingerprint


@contextmanager
def exclusive(job: str, *inputs: Any) -> Iterator[bool]:
    """Wait for any job with the same inputs. Of several processes, only the first gets True."""
    if (place := processes.process_rank()) and place.rank:
        yield False
        return
    paths.scratch().mkdir(parents=True, exist_ok=True)
    lock = FileLock(paths.scratch() / f"{job}-{fingerprint(*inputs)}.lock")
    try:
        held = lock.acquire(timeout=1)
    except Timeout:
        warn("Waiting for another run with the same inputs to finish.")
        held = lock.acquire()
    with held:
        yield True


@contextmanager
def resumable(job: str, *inputs: Any) -> Iterator[Path]:
    """A folder that survives a failure, and that only a job with the same inputs finds again."""
    key = fingerprint(*inputs)
    folder = paths.scratch() / f"{job}-{key}"
    with exclusive(job, key) as owner:
        if owner:
            folder.mkdir(exist_ok=True)
        yield folder
        if owner:
            shutil.rmtree(folder)
