"""This benchmark times each stage after a few photos are added. It needs DVC and SigLIP."""

import itertools
import math
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.synthetic import Size
from benchmarks.timing import Timing, show
from czsl.compute.runtime import Runtime
from czsl.data.sources import shapes
from czsl.projects import scaffold

PHOTOS, ADDED = 20_000, 20
# Features are as large at any size, and at this one the first run takes minutes, and not hours.
SETTINGS = (
    "backbone=siglip-b-16",
    "features.image_size=16",
    "methods=[fusion]",
    "fusion.train.epochs=1",
)
PAIRS = list(itertools.product(shapes.ATTRIBUTES[:6], list(shapes.OUTLINES)[:6]))


def noise(seed: int) -> Image.Image:
    """Return a 96 by 96 RGB image of smooth random noise, which `seed` determines."""
    coarse = np.random.default_rng(seed).integers(256, size=(12, 12, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((96, 96))


def _add(folder: Path, numbers: range) -> None:
    """Write a noise image to `folder`/<attribute>/<object>/<number>.jpg for each of `numbers`.

    Consecutive numbers cycle through a fixed list of attribute-object pairs.
    """
    for number in numbers:
        (place := folder.joinpath(*PAIRS[number % len(PAIRS)])).mkdir(parents=True, exist_ok=True)
        noise(number).save(place / f"{number}.jpg")


def _stages(project: Path, *arguments: str) -> Counter[str]:
    """Run `dvc <arguments>` in `project`, and return the milliseconds spent, by stage name.

    A stage is timed from its start to the next one's, so DVC's own work is included. The time
    before the first stage is under "start". If DVC fails, this raises a RuntimeError.
    """
    command, seconds = [sys.executable, "-u", "-m", "dvc", *arguments], Counter[str]()
    stage, started = "start", time.monotonic()
    with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True) as process:
        for line in itertools.chain(process.stdout or (), ["Running stage 'end'"]):
            if found := re.match(r"Running stage '(\w+)", line):
                seconds[stage] += round(1000 * (time.monotonic() - started))
                stage, started = found[1], time.monotonic()
    if process.returncode:
        raise RuntimeError("The pipeline has failed.")
    return seconds


def _cached(project: Path) -> int:
    """Return the total size in bytes of the files in the project's DVC cache."""
    return sum(file.stat().st_size for file in project.glob(".dvc/cache/files/*/*/*"))


def growth(_size: Size, _run: Runtime) -> None:
    """Print the time of each pipeline stage when 20 photos are added to a project of 20,000.

    It builds a temporary project, runs the pipeline, adds the photos and times `dvc repro`. A last
    table row says by how many megabytes DVC's cache grew.
    """
    with tempfile.TemporaryDirectory() as name:
        scaffold.create(project := Path(name, "project"))
        _add(photos := Path(name, "photos"), range(PHOTOS))
        own = "dataset=custom", f"datasets.custom.source='{photos}'", *SETTINGS
        _stages(project, "exp", "run", *(f"--set-param={setting}" for setting in own))
        before, features = _cached(project), project / "data/features/images"
        chunks = set(features.iterdir())
        _add(photos, range(PHOTOS, PHOTOS + ADDED))
        spent = _stages(project, "repro")
        changed = sum(file.stat().st_size for file in set(features.iterdir()) - chunks)
        sizes = (f"{n / 1e6:.0f} MB" for n in (_cached(project) - before, before, changed))
        cache = "DVC's cache gains {} on {}, with {} of features".format(*sizes)
    whole = Timing(spent.total() / 1000, math.nan, math.nan)
    for stage, milliseconds in spent.items():
        case = f"{ADDED} photos added to {PHOTOS:,}: {stage}"
        show(case, Timing(milliseconds / 1000, math.nan, math.nan), "all stages", whole)
    print(f"| {cache} |", flush=True)
