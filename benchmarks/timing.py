"""This module measures median wall time and peak memory, and prints them as table rows."""

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch

from czsl.compute.runtime import Runtime, memory_advice
from czsl.errors import CzslError

STATUS = Path("/proc/self/status")
HEADER = (
    "| Case | Median ms | Peak GiB | First call ms | Against | Its ms | Its GiB | Time ratio |\n"
    + "|---" * 8
    + "|"
)

T = TypeVar("T")


class Timing(NamedTuple):
    """A Timing holds a function's median time, its peak memory and the time of its first call."""

    seconds: float  # the median
    gib: float  # the GPU's peak; on the CPU, the whole process's
    first: float  # seconds of the first call, which holds any compiling


def apart(case: Callable[..., T], *arguments: Any, seconds: float | None = None) -> T:
    """Call `case(*arguments)` in a new process, and return its result.

    This keeps other benchmarks' memory out of its peak. After `seconds`, if given, this process's
    multiprocessing children are killed and TimeoutError is raised.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.table"])
    with ProcessPoolExecutor(1, context) as pool:
        try:
            return pool.submit(case, *arguments).result(seconds)
        except TimeoutError:
            for process in multiprocessing.active_children():
                process.kill()
            raise


def measure(
    run: Runtime, *works: Callable[[], object], repeats: int, warm_up: int = 1
) -> list[Timing]:
    """Call each function in `works` repeatedly, and return a Timing for each, in order.

    A Timing has the median seconds of `repeats` calls that follow `warm_up` calls, the peak GiB of
    all calls, and the first call's seconds. The functions take turns, so that a drift in the
    machine's speed does not change their ratios.
    """
    rounds = [[_once(work, run) for work in works] for _ in range(warm_up + repeats)]
    return [
        Timing(
            statistics.median(seconds for seconds, _ in calls[warm_up:]),
            max(peak for _, peak in calls) / 2**30,
            calls[0][0],
        )
        for calls in zip(*rounds, strict=True)
    ]


def _once(work: Callable[[], object], run: Runtime) -> tuple[float, float]:
    """Call `work` once, and return its wall time in seconds and its peak memory in bytes.

    On a GPU, the memory is what torch allocated there. On a CPU, it is the process's resident size,
    or NaN where /proc does not report that.
    """
    if run.on_gpu:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    elif STATUS.exists():
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak resident size
    started = time.perf_counter()
    work()
    if run.on_gpu:
        torch.cuda.synchronize()
        return time.perf_counter() - started, torch.cuda.max_memory_allocated()
    seconds = time.perf_counter() - started
    found = re.search(r"VmHWM:\s*(\d+)", STATUS.read_text()) if STATUS.exists() else None
    return seconds, 1024 * int(found[1]) if found else float("nan")


def show(case: str, product: Timing, against: str, other: Timing | None) -> None:
    """Print a Markdown table row that compares two timings, with the ratio of their times.

    `product` is the timing of czsl's code on the benchmark named `case`. `other` is that of the
    baseline named `against`, or None if the baseline ran out of memory.
    """
    own = f"{1e3 * product.seconds:,.1f} | {product.gib:.2f} | {1e3 * product.first:,.0f}"
    its = "out of memory | |"
    if other:
        its = (
            f"{1e3 * other.seconds:,.1f} | {other.gib:.2f} | {product.seconds / other.seconds:.2f}"
        )
    print(f"| {case} | {own} | {against} | {its} |".replace("| nan ", "| "), flush=True)


def beside_plain(name: str, case: Callable[..., Timing], *arguments: Any) -> None:
    """Time czsl's code and an unoptimised baseline, and print both as the table row `name`.

    `case(*arguments, False)` times czsl's code and `case(*arguments, True)` the baseline, each in a
    new process. If the baseline runs out of memory, the row says so.
    """
    product = apart(case, *arguments, False)
    try:
        with memory_advice(""):
            plain = apart(case, *arguments, True)
    except CzslError as error:
        if not str(error).startswith("Out of memory"):
            raise
        plain = None
    show(name, product, "plain", plain)
