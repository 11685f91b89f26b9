"""This module runs the GPU tests and speed targets as one table. Run with `make gpu-check`.

Every row has a process of its own, because a fault in CUDA spoils the process that met it.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import joblib
import torch

from benchmarks import evaluation, images, synthetic, training
from benchmarks.timing import Timing, apart
from czsl import errors
from czsl.compute import devices, error_handling, runtime
from czsl.config.params import Compute
from czsl.data.sources.benchmarks import COUNTS
from czsl.formats.artifacts import write_text

ROOT = Path(__file__).parent.parent
TABLE, LOG = ROOT / "data/gpu-check.md", ROOT / "data/gpu-check.log"
# On a GPU, a row is stopped after the first of these, and the whole check after the second.
ROW_SECONDS, ALL_SECONDS = 170, 520
GPU_TESTS, COMPILING = "tests/test_gpu.py", "tests/backbones/test_acceleration.py"
ON_EACH_ARCHITECTURE = {
    "Compiled against eager": (COMPILING, "test_compiled_against_eager"),
    "CUDA graphs against eager": (GPU_TESTS, "test_cuda_graphs_against_eager"),
    "Resuming": (GPU_TESTS, "test_resuming"),
    "bfloat16 and float16 against float32": (GPU_TESTS, "test_16_bits_against_float32"),
    "Encoding while the host works": (GPU_TESTS, "test_overlapped_encoding"),
    "Prediction": (GPU_TESTS, "test_prediction_on_either_device"),
}
STEP_MS = {"cgqa": 105, "ut-zappos": 85, "mit-states": 90}
IMAGES_PER_SECOND = 1800  # more than a host that waits for the GPU can reach
PEAK_GIB = 16
SMALL_GPU_GIB = 14  # what a T4 of 16 GB leaves for tensors


class Row(NamedTuple):
    """A Row is one line of the table of results, with the output to log if it failed."""

    name: str
    result: str
    target: str = ""
    verdict: str = "FAILED"
    log: str = ""


class Case(NamedTuple):
    """A Case is a named measurement, with optional limits on its time and its peak memory."""

    name: str
    measure: Callable[[], Timing]
    ms: float | None = None  # the targets, on one H100
    gib: float | None = None


def tests(on_gpu: bool) -> dict[str, tuple[str, str]]:
    """Return the pytest runs of the GPU check, as {table row's name: (file, `-k` expression)}.

    The tests of all speed-ups together are included only if `on_gpu` is true.
    """
    others = " or ".join(test for _, test in ON_EACH_ARCHITECTURE.values())
    rows = {"Every method and tuning mode, and the evaluator": (GPU_TESTS, f"not ({others})")}
    together = {"All speed-ups in bfloat16": (COMPILING, "test_all_speed_ups")} if on_gpu else {}
    for name, (file, test) in (ON_EACH_ARCHITECTURE | together).items():
        rows |= {f"{name}, {kind}": (file, f"{test} and {kind}") for kind in ("CLIP", "SigLIP")}
    return rows


def run_tests(name: str, arguments: list[str], seconds: float | None) -> Row:
    """Run pytest with `arguments` in a subprocess, and return the outcome as a table row.

    The row, called `name`, passes only if every selected test passed and none was skipped.
    Otherwise it holds pytest's output. pytest is stopped after `seconds`, unless that is None.
    """
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    offline = {**os.environ, "CZSL_GPU_CHECK": "1", "HF_HUB_OFFLINE": "1"}
    try:
        done = subprocess.run(
            command, cwd=ROOT, env=offline, capture_output=True, text=True, timeout=seconds
        )
    except subprocess.TimeoutExpired as error:
        return Row(name, "out of time", log=(error.stdout or b"").decode(errors="replace"))
    counts = re.findall(
        r"\d+ (?:passed|failed|skipped|errors?)", done.stdout.strip().split("\n")[-1]
    )
    if done.returncode == 0 and len(counts) == 1 and "passed" in counts[0]:
        return Row(name, counts[0], verdict="passed")
    return Row(name, ", ".join(counts) or "pytest did not finish", log=done.stdout + done.stderr)


def cases(device: torch.device) -> Iterator[Case]:
    """Yield the GPU check's speed measurements, each with any time and memory target it has.

    They cover training steps, evaluation and feature extraction, and most of those without a target
    come last. On a CPU they are small and not compiled, since compiling would take longer than
    measuring.
    """
    size = synthetic.SIZES["full" if device.type == "cuda" else "small"]
    eager = runtime.Runtime(Compute(), device)
    fast = runtime.Runtime(Compute(compile="always", cuda_graphs=True), device)
    fast = fast if fast.on_gpu else eager
    step, count = training.step, round(size.test_share * COUNTS["cgqa"].images[2])

    for run, how, ms in ((fast, "CUDA graph", 1), (eager, "eager", None)):
        work = partial(step, "cofad", "heads", "cgqa", size.towers, size, run, False)
        yield Case(f"CoFAD's step on cached features, cgqa, {how}", work, ms)
    for method in ("cofad", "dpjl", "fusion"):
        work = partial(evaluation.test_set, method, "heads", "cgqa", count, size, eager, False)
        yield Case(f"cgqa's open world to metrics, {method}", work, 5000)
    for dataset, ms in STEP_MS.items():
        work = partial(step, "dpjl", "adapters", dataset, size.towers, size, fast, False)
        gib = PEAK_GIB if dataset == "cgqa" else None
        yield Case(f"DPJL's step with adapters, CLIP, {dataset}, compiled", work, ms, gib)
    half = runtime.Runtime(Compute(precision="float16"), device) if eager.on_gpu else eager
    batch = synthetic.PARAMS.datasets.cgqa.batch_size
    work = partial(step, "dpjl", "adapters", "cgqa", size.towers, size, half, False, batch)
    name = f"DPJL's step with adapters, CLIP, cgqa, {half.precision}, a batch of {batch}"
    yield Case(name, work, gib=SMALL_GPU_GIB)
    work = partial(step, "cofad", "adapters", "cgqa", size.towers, size, eager, False)
    yield Case("CoFAD's step with adapters, CLIP, cgqa, eager", work)
    yield Case("The wait for a later epoch's first batch", partial(images.first_batch, eager), 200)
    name = f"{size.extraction_towers} features of {size.jpegs // 8:,} JPEGs, from the files"
    work = partial(images.from_files, size.extraction_towers, size.jpegs // 8, eager)
    yield Case(name, work, round(1e3 * (size.jpegs // 8) / IMAGES_PER_SECOND))
    for towers, kind, dataset, run, how in (
        (size.towers, "CLIP", "cgqa", eager, "eager"),
        (size.siglip, "SigLIP", "ut-zappos", eager, "eager"),
        (size.siglip, "SigLIP", "ut-zappos", fast, "compiled"),
    ):
        work = partial(step, "dpjl", "adapters", dataset, towers, size, run, False)
        yield Case(f"DPJL's step with adapters, {kind}, {dataset}, {how}", work)


def _measure(case: Case) -> Timing:
    """Set this process's device up as a stage does, and measure the case."""
    runtime.local(Compute())
    return case.measure()


def run_case(case: Case, seconds: float | None, judge: bool) -> Row:
    """Run one speed measurement in a new process, and return its time and memory as a table row.

    With `judge`, the row says whether the case met its targets. An exception, or running for more
    than `seconds`, gives a failed row. If `seconds` is 0, the case is not started.
    """
    limits = {"ms": case.ms, "GiB": case.gib}
    target = ", ".join(f"{limit:,} {unit}" for unit, limit in limits.items() if limit)
    if seconds == 0:
        return Row(case.name, "out of time before it started", target, "NOT RUN")
    try:
        timing = apart(_measure, case, seconds=seconds)
    except TimeoutError:
        return Row(case.name, "out of time", target)
    except Exception as error:  # the other rows go on
        cause = errors.first_line(error).replace("|", "/")
        return Row(case.name, cause, target, log=traceback.format_exc())
    found = {"ms": 1e3 * timing.seconds, "GiB": timing.gib}
    verdict = "ran"
    if judge and target:
        verdict = "MISSED" if any(x and found[unit] > x for unit, x in limits.items()) else "met"
    result = f"{found['ms']:,.2f} ms, {timing.gib:.1f} GiB; first call {timing.first:.1f} s"
    return Row(case.name, result, target, verdict)


def main() -> None:
    """Run the GPU tests and then the speed measurements, and print a Markdown table of results.

    The table is also written to data/gpu-check.md, and the output of failures to
    data/gpu-check.log. It exits with an error if a row failed or was not run, but not for a missed
    speed target.
    """
    started, run = time.monotonic(), runtime.local(Compute())
    heading = f"{run.describe()['device']}, torch {torch.__version__}."
    if not run.on_gpu:
        heading += (
            " **torch has no GPU to use.** The tests ran on a pretend one, and the benchmark at a "
            "small size with nothing compiled or graphed. Its times say nothing about the targets."
        )
    lines = [heading, "", "| Row | Result | Target on one H100 | Verdict |", "|---|---|---|---|"]
    print(*lines, sep="\n", flush=True)
    rows: list[Row] = []
    selected = tests(run.on_gpu)

    def seconds() -> float | None:
        """Return the next test's or measurement's time limit in seconds, or None on a CPU.

        It is the limit for one table row, or the time left for the whole check if that is less.
        """
        left = max(0, started + ALL_SECONDS - time.monotonic())
        return min(ROW_SECONDS, left) if run.on_gpu else None

    def add(row: Row) -> None:
        """Append a row to the table of results, print it, and rewrite the table and log files."""
        rows.append(row)
        lines.append(f"| {' | '.join(row[:4])} |")
        print(lines[-1], flush=True)
        write_text(TABLE, "\n".join(lines) + "\n")
        write_text(LOG, "".join(f"==== {row.name}\n{row.log}\n" for row in rows if row.log))

    if not run.on_gpu and (fault := devices.explain_unusable_gpu()):
        add(Row("The machine's GPU can be used", fault))

    def test_row(index: int, name: str) -> Row:
        """Run the pytest selection called `name`, and return its outcome as a table row.

        `index` gives the run a temporary folder of its own. Without a GPU, the GPU tests run on a
        simulated one.
        """
        file, selection = selected[name]
        pretend = ["--pretend-gpu"] if file == GPU_TESTS and not run.on_gpu else []
        arguments = [file, "-k", selection, f"--basetemp={folder}/{index}", *pretend]
        return run_tests(name, arguments, seconds())

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(joblib.cpu_count()) as pool:
        for row in pool.map(test_row, range(len(selected)), selected):
            add(row)
    for case in cases(run.device):
        add(run_case(case, seconds(), judge=run.on_gpu))
    print(f"\nThat took {time.monotonic() - started:.0f} s. The table is in {TABLE}.")
    if any(row.verdict in ("FAILED", "NOT RUN") for row in rows):
        sys.exit(f"Some rows failed. Their output is in {LOG}.")


if __name__ == "__main__":
    error_handling.install_handlers("Run `make gpu-check` again.")
    main()
