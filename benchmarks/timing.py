"""Medians of wall time, and peak memory."""

import gc
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from czsl.runtime import Runtime

STATUS = Path("/proc/self/status")


class Timing(NamedTuple):
    seconds: float  # the median
    gib: float  # the GPU's peak; on the CPU, the whole process's
    first: float  # seconds of the first call, which holds any compiling


def measure(work: Callable[[], object], run: Runtime, repeats: int, warm_up: int = 1) -> Timing:
    gc.collect()
    if run.on_gpu:
        torch.cuda.reset_peak_memory_stats()
    elif STATUS.exists():
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak resident size
    times = []
    for _ in range(warm_up + repeats):
        started = time.perf_counter()
        work()
        if run.on_gpu:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return Timing(statistics.median(times[warm_up:]), _peak(run) / 2**30, times[0])


def _peak(run: Runtime) -> float:
    if run.on_gpu:
        return torch.cuda.max_memory_allocated()
    found = re.search(r"VmHWM:\s*(\d+)", STATUS.read_text()) if STATUS.exists() else None
    return 1024 * int(found[1]) if found else float("nan")


HEADER = (
    "| Case | Median ms | Peak GiB | First call ms | Against | Its ms | Its GiB | Time ratio |\n"
    + "|---" * 8
    + "|"
)


def show(case: str, product: Timing, against: str = "", other: Timing | None = None) -> None:
    cells = [
        case,
        f"{1e3 * product.seconds:,.1f}",
        f"{product.gib:.2f}",
        f"{1e3 * product.first:,.0f}",
        against,
    ]
    if other:
        cells += [
            f"{1e3 * other.seconds:,.1f}",
            f"{other.gib:.2f}",
            f"{product.seconds / other.seconds:.2f}",
        ]
    print(f"| {' | '.join(cells + [''] * (8 - len(cells)))} |", flush=True)
