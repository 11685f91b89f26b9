"""Processes that work ahead of a GPU, through torch's DataLoader.

Results are arrays, which come back through pipes, so the size of /dev/shm does not matter. The
workers descend from a fresh interpreter: a fork of a process that has started CUDA can deadlock.
"""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from time import monotonic
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from czsl.compute.runtime import Runtime
from czsl.errors import CzslError, warn

PATIENCE = 10.0  # seconds of waiting, before any is worth a note
TOLERATED = 0.1  # share of the time

T = TypeVar("T")


class _Calls(Dataset[Any]):
    def __getitem__(self, call: tuple[Any, ...]) -> Any:
        try:
            return call[0](*call[1:])
        except CzslError as error:  # raised here, it would arrive with a traceback in its message
            return error


def _start(_number: int) -> None:
    """DataLoader's workers end with the process that forked them, which here outlives the run."""

    def end_with_the_run() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=end_with_the_run, daemon=True).start()


def _as_it_is(result: T) -> T:
    return result


def starmap(
    function: Callable[..., T], jobs: Iterable[tuple[Any, ...]], runtime: Runtime
) -> Iterator[T]:
    """The results in order, with a bounded number of them in memory."""
    context = multiprocessing.get_context("spawn")
    if "forkserver" in multiprocessing.get_all_start_methods():  # which imports torch only once
        context = multiprocessing.get_context("forkserver")  # type: ignore[assignment]
        context.set_forkserver_preload(["czsl.features.pixels"])
    loader = DataLoader(
        _Calls(),
        batch_size=None,
        sampler=((function, *job) for job in jobs),
        num_workers=runtime.workers,
        worker_init_fn=_start,
        collate_fn=_as_it_is,
        multiprocessing_context=context,
        generator=torch.Generator(),  # or it would draw from the run's
    )
    waited, first, asked = 0.0, None, 0.0
    for result in loader:
        if isinstance(result, CzslError):
            raise result
        now = monotonic()
        waited, first = (waited + now - asked, first) if first else (0.0, now)
        if (
            runtime.on_gpu
            and not runtime.rank
            and waited > max(PATIENCE, TOLERATED * (now - first))
        ):
            _note_waiting(runtime.workers)
        yield result
        asked = monotonic()


@cache  # so that it is said once
def _note_waiting(workers: int) -> None:
    warn(
        f"The GPU has waited for images more than {TOLERATED:.0%} of the time, with {workers} "
        "decoding. If these keep their cores busy, give the run more cores and raise "
        "compute.workers. Smaller images on a local disk help too."
    )
