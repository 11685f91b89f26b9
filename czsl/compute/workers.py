"""Worker processes prepare batches ahead of a GPU, through torch's DataLoader.

They start once, and serve every epoch. Results are arrays, which come back through pipes, so the
size of /dev/shm does not matter. The workers descend from a fresh interpreter: a fork of a process
that has started CUDA can deadlock.
"""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from time import monotonic
from typing import Any, TypeVar, cast

import torch
from torch.utils.data import DataLoader, Dataset

from czsl.compute.runtime import Runtime
from czsl.errors import CzslError, warn

# A GPU that waits for its workers is reported once the waiting exceeds both of these.
MAX_WAITING_SECONDS = 10.0
MAX_WAITING_SHARE = 0.1  # of the whole time

T = TypeVar("T")

_idle_loaders: dict[int, DataLoader[Any]] = {}  # by their number of workers


class _Calls(Dataset[Any]):
    """This dataset is indexed by function calls, so that a DataLoader can run any function."""

    def __getitem__(self, call: tuple[Any, ...]) -> Any:
        """Return the result of a call (function, *arguments), or the CzslError that it raises."""
        function, *arguments = call
        try:
            return function(*arguments)
        except CzslError as error:  # raised here, it would arrive with a traceback in its message
            return error


def _end_with_the_run(_number: int) -> None:
    """Start a thread that exits this DataLoader worker when the program's main process ends.

    torch ends a worker only when the process that forked it ends. That is multiprocessing's fork
    server, which can outlive the main process.
    """

    def watch() -> None:
        """Wait for the run's main process to end, and then exit."""
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _identity(result: T) -> T:
    """Return `result` unchanged, as a DataLoader `collate_fn` that keeps arrays as arrays."""
    return result


def _new_loader(workers: int) -> DataLoader[Any]:
    """Return a DataLoader with lasting workers, whose sampler is a list for the calls to make."""
    context = multiprocessing.get_context("spawn")
    if "forkserver" in multiprocessing.get_all_start_methods():  # it imports torch only once
        context = multiprocessing.get_context("forkserver")  # type: ignore[assignment]
        context.set_forkserver_preload(["czsl.features.pixels"])
    return DataLoader(
        _Calls(),
        batch_size=None,
        sampler=[],
        num_workers=workers,
        persistent_workers=True,
        worker_init_fn=_end_with_the_run,
        collate_fn=_identity,
        multiprocessing_context=context,
        generator=torch.Generator(),  # or it would draw from the run's random numbers
    )


def _results(calls: list[tuple[Any, ...]], workers: int) -> Iterator[Any]:
    """Yield the result of each call, from an idle DataLoader if there is one."""
    loader = _idle_loaders.pop(workers) if workers in _idle_loaders else _new_loader(workers)
    cast(list[Any], loader.sampler)[:] = calls
    for count, result in enumerate(loader, 1):
        if count == len(calls):  # Callers seldom ask again after the last result.
            break
        yield result
    _idle_loaders[workers] = loader
    if calls:
        yield result


def starmap(
    function: Callable[..., T], jobs: Iterable[tuple[Any, ...]], runtime: Runtime
) -> Iterator[T]:
    """Yield `function(*job)` for each job in order, computed in the runtime's worker processes.

    Only a bounded number of results are in memory. It warns if a GPU waits too long for them.
    """
    first_arrival = None
    last_request = 0.0
    waited = 0.0  # since the first result, so that the workers' start does not count
    for result in _results([(function, *job) for job in jobs], runtime.workers):
        if isinstance(result, CzslError):
            raise result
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
