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
    """Hold a file lock during the block, first waiting for any run of the same job and inputs.

    In a multi-process run, only rank 0 takes the lock and gets True. Other ranks get False at once.
    """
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
    """Yield a folder for a job's intermediate files, which is deleted only if the block succeeds.

    After a failure, a run with the same `job` and `inputs` gets the same folder, and so can resume.
    A lock keeps two such runs from using it at once.
    """
    key = fingerprint(*inputs)
    folder = paths.scratch() / f"{job}-{key}"
    with exclusive(job, key) as owner:
        if owner:
            folder.mkdir(exist_ok=True)
        yield folder
        if owner:
            shutil.rmtree(folder)
