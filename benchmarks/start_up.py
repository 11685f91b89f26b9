"""This benchmark compares short commands with `import torch`. It needs DVC and dinov2-minilm."""

import itertools
import math
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.synthetic import Size
from benchmarks.timing import Timing, show
from czsl.compute.runtime import Runtime
from czsl.data.sources import shapes
from czsl.projects import scaffold

REPEATS = 5


def _cpu_seconds(folder: Path, *arguments: str) -> float:
    """Run `python <arguments>` in `folder`, and return the CPU seconds that it used.

    That is the user and system time of the process and of every process that it starts. If it
    fails, this raises a RuntimeError with its standard error.
    """
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _experiment(*settings: str) -> list[str]:
    """Return Python's arguments for `dvc exp run` with these KEY=VALUE overrides of params."""
    return ["-m", "dvc", "exp", "run", *(f"--set-param={setting}" for setting in settings)]


def start_up(_size: Size, _run: Runtime) -> None:
    """Print the CPU time of two short commands, each beside that of `import torch`.

    They are `dvc exp run` with one training param changed, and `czsl predict` on one photo. Both
    run in a small temporary project, whose pipeline has already been run once.
    """
    with tempfile.TemporaryDirectory() as name:
        project, photos, rng = Path(name, "project"), Path(name, "photos"), np.random.default_rng(0)
        for pair in itertools.product(shapes.ATTRIBUTES[:5], list(shapes.OUTLINES)[:5]):
            photos.joinpath(*pair).mkdir(parents=True)
            for number in range(6):
                shapes.draw(*pair, rng).save(photos.joinpath(*pair, f"{number}.jpg"))
        scaffold.create(project)
        data = "dataset=custom", f"datasets.custom.source='{photos}'", "backbone=dinov2-minilm"
        short = "methods=[cofad,fusion]", "cofad.train.epochs=1", "fusion.train.epochs=1"
        _cpu_seconds(project, *_experiment(*data, *short, "compute.device=cpu"))

        rounds = []
        for index in range(REPEATS):  # each with a new value and a new photo, so nothing is reused
            shapes.draw("red", "star", rng).save(photo := Path(name, "new.jpg"))
            commands = (
                ["-c", "import torch"],
                _experiment(f"cofad.fuzziness={2.5 + index}"),
                ["-m", "czsl", "predict", "--device=cpu", "data/models/fusion", str(photo)],
            )
            rounds.append([_cpu_seconds(project, *command) for command in commands])
    unit, rerun, predict = (
        Timing(statistics.median(seconds), math.nan, seconds[0])
        for seconds in zip(*rounds, strict=True)
    )
    show("CPU time of `dvc exp run -S cofad.fuzziness=2.5`", rerun, "`import torch`", unit)
    show("CPU time of `czsl predict`, one photo", predict, "`import torch`", unit)
