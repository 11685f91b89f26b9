"""`czsl study --dry-run`: estimate a study's time and memory from a few real steps of each run."""

import contextlib
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from typing import Any

from czsl.config import params, paths
from czsl.errors import CzslError
from czsl.formats.artifacts import fingerprint
from czsl.pipeline import settings
from czsl.report import rendering
from czsl.studies import planning, timing

PREPARING_STAGES = ("fingerprint", "download", "split", "text_features")
GIB = 2**30


def print_estimate(planned: dict[str, list[str]]) -> None:
    """Print each experiment's training time and memory on this device, and then their totals.

    `planned` has each one's overrides, by its name. Work that experiments share counts once.
    """
    samples: dict[str, timing.Sample] = {}  # by the data and the backbone
    costs: dict[str, timing.Cost | None] = {}  # by all that decides a training but its seed
    trained: set[tuple[str, int]] = set()
    table = []
    seconds = 0.0
    with tempfile.TemporaryDirectory() as root:
        for name, overrides in planned.items():
            config = planning.params_with(overrides)
            features = config.backbone_name, config.image_size, config.compute.precision
            data_key = fingerprint(config.dataset, config.split_params, features)
            with _trial_project(Path(root, data_key), overrides):
                if data_key not in samples:
                    _prepare()
                    samples[data_key] = _in_child(timing.encode_sample)
                    seconds += samples[data_key].seconds
                    print(_describe_encoding(config, samples[data_key]), end="\n\n")
                for method, (training, _) in settings.resolve_all().items():
                    key = fingerprint(data_key, training.model_dump(exclude={"seed"}))
                    if key not in costs:
                        costs[key] = _time_training(method, samples[data_key])
                    cost, is_shared = costs[key], (key, training.seed) in trained
                    trained.add((key, training.seed))
                    seconds += cost.seconds if cost and not is_shared else 0
                    table.append({"experiment": name, "method": method, **_cells(cost, is_shared)})

    print(rendering.render(table, "markdown").lstrip())
    sample = next(iter(samples.values()))
    print(
        f"Encoding and training steps will take about {seconds / 3600:.2f} hours on "
        f"{sample.device}. Start-up, fits without steps and the final evaluations come on top."
    )
    fits = all(cost and cost.peak_bytes < sample.memory_bytes for cost in costs.values())
    memory = f"this device's {sample.memory_bytes / GIB:.0f} GiB of memory"
    advice = "Set compute.checkpointing, or lower the method's train.micro_batch."
    print(f"Every run fits {memory}." if fits else f"Some runs do not fit {memory}. {advice}")


@contextlib.contextmanager
def _trial_project(folder: Path, overrides: list[str]) -> Iterator[None]:
    """Work in `folder`, as in a copy of the project with these overrides and the same store."""
    if not folder.exists():
        folder.mkdir()
        if paths.METHODS.is_dir():
            shutil.copytree(paths.METHODS, folder / paths.METHODS)
        if paths.DRAWN_SPLIT.is_file():
            shutil.copy(paths.DRAWN_SPLIT, folder)
    with planning.overridden_copy(overrides) as path:
        shutil.copy(path, folder / paths.PARAMS)
    os.environ["DVC_ROOT"] = str(Path.cwd())  # as in a queued experiment
    try:
        with contextlib.chdir(folder):
            yield
    finally:
        del os.environ["DVC_ROOT"]


def _prepare() -> None:
    """Run the stages that come before any image is encoded, in the current folder."""
    for stage in PREPARING_STAGES:
        if subprocess.run([sys.executable, "-m", f"stages.{stage}"], stdout=sys.stderr).returncode:
            raise CzslError(f"The stage {stage} failed, as it would in the study.")


def _in_child(work: Callable[..., Any], *arguments: Any) -> Any:
    """Return the result of `work` from a new process, whose memory is then its own."""
    context = multiprocessing.get_context("forkserver")  # which imports the libraries only once
    context.set_forkserver_preload([timing.__name__, "torch._dynamo"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(work, *arguments).result()


def _time_training(method: str, sample: timing.Sample) -> timing.Cost | None:
    """Return the cost of training a method, or None if it runs out of memory."""
    try:
        return _in_child(timing.time_training, method, sample)
    except BrokenExecutor:  # The system has killed it.
        return None


def _describe_encoding(config: params.Params, sample: timing.Sample) -> str:
    """Return a sentence on how many images are still to be encoded, and how long that takes."""
    return (
        f"{sample.missing:,} images of {config.dataset} are still to be encoded with "
        f"{config.backbone_name}, in about {sample.seconds / 60:.1f} minutes."
    )


def _cells(cost: timing.Cost | None, is_shared: bool) -> dict[str, str]:
    """Return the time and the memory of one training as the cells of a table."""
    if cost is None:
        return {"minutes": "", "GiB": "out of memory"}
    minutes = "shared" if is_shared else f"{cost.seconds / 60:.1f}"
    return {"minutes": minutes, "GiB": f"{cost.peak_bytes / GIB:.1f}"}
