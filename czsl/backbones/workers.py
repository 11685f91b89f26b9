"""One pool of processes that work ahead of a GPU, for as long as the run lasts.

Results come back through pipes, so the size of /dev/shm does not matter. The workers descend from
a fresh interpreter: a fork of a process that has started CUDA or NCCL can deadlock.
"""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from functools import cache
from itertools import islice
from time import monotonic
from typing import Any, TypeVar

import torch

from czsl.errors import CzslError, warn
from czsl.runtime import Runtime

AHEAD = 2  # jobs for each worker
PATIENCE = 10.0  # seconds of waiting, before any is worth a note
TOLERATED = 0.1  # share of the time

T = TypeVar("T")


class Pool:
    def __init__(self, size: int) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["czsl.backbones.pixels"])
        self._executor, self._size = ProcessPoolExecutor(size, context, _start_worker), size
        self._waited, self._elapsed, self._noted = 0.0, 0.0, False

    def map(
        self, function: Callable[..., T], jobs: Iterable[tuple[Any, ...]], runtime: Runtime
    ) -> Iterator[T]:
        """The results in order, with a bounded number of them in memory."""
        futures = (self._executor.submit(function, *job) for job in jobs)
        pending: deque[Future[T]] = deque()
        try:
            pending.extend(islice(futures, AHEAD * self._size))
            last = None
            while pending:
                asked, result, now = monotonic(), pending.popleft().result(), monotonic()
                if last and runtime.on_gpu and runtime.rank == 0:  # the first always takes a wait
                    self._record(now - asked, now - last)
                pending.extend(islice(futures, 1))
                last = now
                yield result
        except BrokenExecutor:
            pool.cache_clear()
            raise CzslError(
                "A process that decodes images was killed, perhaps for want of memory. "
                "Lower compute.workers."
            ) from None
        finally:
            for future in pending:
                future.cancel()

    def _record(self, waited: float, elapsed: float) -> None:
        self._waited, self._elapsed = self._waited + waited, self._elapsed + elapsed
        if self._waited > max(PATIENCE, TOLERATED * self._elapsed) and not self._noted:
            self._noted = True
            warn(
                f"The GPU has waited for images {self._waited / self._elapsed:.0%} of the time, "
                f"with {self._size} decoding. If these keep their cores busy, give the run more "
                "cores and raise compute.workers. Smaller images on a local disk help too."
            )


@cache
def pool(size: int) -> Pool:
    return Pool(size)


def _start_worker() -> None:
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the run answers Ctrl-C
    threading.Thread(target=_end_with_the_run, daemon=True).start()


def _end_with_the_run() -> None:
    """A run that is killed cannot stop its workers."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
