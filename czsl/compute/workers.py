"""Worker processes prepare batches ahead of a GPU. They start once, and serve every epoch.

Results are arrays, which come back through pipes, so the size of /dev/shm does not matter. The
workers descend from a fresh interpreter: a fork of a process that has started CUDA can deadlock.
"""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from time import monotonic
from typing import Any, TypeVar

import torch

from czsl.compute.error_handling import KILLED_ADVICE
from czsl.compute.runtime import Runtime
from czsl.errors import CzslError, warn

JOBS_AHEAD = 2  # for each worker
# A GPU that waits for its workers is reported once the waiting exceeds both of these.
MAX_WAITING_SECONDS = 10.0
MAX_WAITING_SHARE = 0.1  # of the whole time

T = TypeVar("T")


def _set_up_worker() -> None:
    """Give this worker one thread, leave Ctrl-C to the main process, and end when that does."""

    def watch() -> None:
        """Wait for the run's main process to end, and then exit."""
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@cache
def _pool(workers: int) -> ProcessPoolExecutor:
    """Return this process's pool of that many workers."""
    context = multiprocessing.get_context("spawn")
    if "forkserver" in multiprocessing.get_all_start_methods():  # it imports torch only once
        context = multiprocessing.get_context("forkserver")  # type: ignore[assignment]
        context.set_forkserver_preload(["czsl.features.pixels"])
    return ProcessPoolExecutor(workers, context, _set_up_worker)


def _results(
    function: Callable[..., T], jobs: Iterable[tuple[Any, ...]], workers: int
) -> Iterator[T]:
    """Yield `function(*job)` for each job in order, while the workers run a few jobs ahead."""
    pending: deque[Future[T]] = deque()
    try:
        for job in jobs:
            pending.append(_pool(workers).submit(function, *job))
            if len(pending) > JOBS_AHEAD * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenProcessPool:
        _pool.cache_clear()
        raise CzslError(
            f"A process that decodes images was {KILLED_ADVICE} Fewer compute.workers help too."
        ) from None


def starmap(
    function: Callable[..., T], jobs: Iterable[tuple[Any, ...]], runtime: Runtime
) -> Iterator[T]:
    """Yield `function(*job)` for each job in order, computed in the runtime's worker processes.

    Only a bounded number of results are in memory. It warns if a GPU waits too long for them.
    """
    first_arrival = None
    last_request = 0.0
    waited = 0.0  # since the first result, so that the workers' start does not count
    for result in _results(function, jobs, runtime.workers):
        now = monotonic()
        if first_arrival is None:
            first_arrival = now
        else:
            waited += now - last_request
        limit = max(MAX_WAITING_SECONDS, MAX_WAITING_SHARE * (now - first_arrival))
        if runtime.on_gpu and runtime.rank == 0 and waited > limit:
            _warn_of_waiting(runtime.workers)
        yield result
        last_request = monotonic()


@cache  # so that it is said once
def _warn_of_waiting(workers: int) -> None:
    """Warn that the GPU waits for images, and say how to speed up their decoding."""
    warn(
        f"The GPU has waited for images more than {MAX_WAITING_SHARE:.0%} of the time, with "
        f"{workers} decoding. If these keep their cores busy, give the run more cores and raise "
        "compute.workers. Smaller images on a local disk help too."
    )
