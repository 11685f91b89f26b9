"""These benchmarks time every command and the Python API as a user runs them, in a new project.

They need DVC and the real backbones. `czsl review` has a benchmark of its own.
"""

import itertools
import math
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.synthetic import Size
from benchmarks.timing import Timing, show
from czsl.compute.runtime import Runtime
from czsl.config import paths
from czsl.data.sources import shapes
from czsl.errors import warn
from czsl.projects import scaffold

MODEL = "data/models/fusion"
METHODS = "-S methods=[probe,cofad,dpjl,fusion]"
SCORES = (
    "import czsl, numpy as np; data = czsl.load_data(); "
    f"scores = czsl.load('{MODEL}').scores(data.test); n, a, o = scores.shape; "
    "np.savez('../scores.npz', scores=scores.reshape(n, -1), labels=data.test.labels @ [o, 1], "
    "pairs=np.argwhere(np.ones((a, o))), seen=np.isin(range(a * o), data.seen_pairs @ [o, 1]))"
)
PREDICTION = f"import czsl; czsl.load('{MODEL}').predict('../new.jpg')"
TRAINING = "import czsl; data = czsl.load_data(); czsl.evaluate(czsl.train('cofad', data), data)"


def _commands(settings: str, eta: int) -> dict[str, str]:
    """Return Python's arguments for each timed command by its title, in the order of running."""
    return {
        "The first run of four methods": f"-m dvc exp run {settings} {METHODS}",
        "`dvc repro`, with nothing to do": "-m dvc repro",
        "`dvc exp run -S seed=1`, four methods": "-m dvc exp run -S seed=1",
        f"`dvc exp run -S cofad.eta={eta}`": f"-m dvc exp run -S cofad.eta={eta}",
        "`dvc metrics diff`": "-m dvc metrics diff",
        "`czsl table`": "-m czsl table",
        "`czsl study seeds --dry-run`": "-m czsl study seeds --dry-run",
        "`czsl init`": "-m czsl init ../another",
        "`czsl upgrade`": "-m czsl upgrade",
        "`czsl check-method`": "-m czsl check-method cofad",
        "`czsl export`": "-m czsl export ../exported",
        "`czsl check`": "-m czsl check ../exported",
        "`czsl predict`, one new photo": f"-m czsl predict {MODEL} ../new.jpg",
        "`czsl predict`, all photos": f"-m czsl predict {MODEL} ../exported --output ../all.csv",
        "`czsl search`, the first time": f"-m czsl search {MODEL} leather ../exported",
        "`czsl evaluate`, the test photos": f"-m czsl evaluate {MODEL} ../exported --split test",
        "`czsl audit`": "-m czsl audit",
        "`czsl bundle`": f"-m czsl bundle {MODEL} ../bundle",
        "`czsl.load_data`, `train` and `evaluate`, CoFAD": shlex.join(["-c", TRAINING]),
        "`czsl.load_data`, `load` and `scores`": shlex.join(["-c", SCORES]),
        "`czsl.load` and `predict`, one photo": shlex.join(["-c", PREDICTION]),
        "`czsl score`": "-m czsl score ../scores.npz",
    }


def _time(arguments: str, project: Path, store: Path) -> Timing:
    """Run `python <arguments>` once in the project, and return its wall time. Raise if it fails."""
    command = [sys.executable, *shlex.split(arguments)]
    env = os.environ | {"CZSL_STORE": str(store)}
    started = time.monotonic()
    done = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{arguments}: {done.stderr}")
    seconds = time.monotonic() - started
    return Timing(seconds, math.nan, seconds)


def _show_all(title: str, folder: Path, store: Path, settings: str, eta: int) -> None:
    """Make a project in `folder` with these `-S` settings, and print each command's time."""
    project = folder / "project"
    scaffold.create(project)
    shapes.draw("red", "star", np.random.default_rng()).save(folder / "new.jpg")
    unit = _time("-c 'import torch'", project, store)
    for name, arguments in _commands(settings, eta).items():
        show(f"{title}: {name}", _time(arguments, project, store), "`import torch`", unit)


def commands(_size: Size, _run: Runtime) -> None:
    """Print the commands' times on 100 drawn photos, with the default backbone for own photos."""
    with tempfile.TemporaryDirectory() as name:
        photos = Path(name, "photos")
        rng = np.random.default_rng(0)
        for pair in itertools.product(shapes.ATTRIBUTES[:5], list(shapes.OUTLINES)[:4]):
            photos.joinpath(*pair).mkdir(parents=True)
            for number in range(5):
                shapes.draw(*pair, rng).save(photos.joinpath(*pair, f"{number}.jpg"))
        source = shlex.quote(f"datasets.custom.source='{photos}'")
        settings = f"-S dataset=custom -S {source}"
        _show_all("100 photos", Path(name), Path(name, "store"), settings, eta=3)


def commands_on_ut_zappos(_size: Size, _run: Runtime) -> None:
    """Print the commands' times on UT-Zappos with ViT-B/32, if the store has that benchmark."""
    store = paths.store().absolute()
    if not (store / "ut-zappos").is_dir():
        return warn("UT-Zappos is not in the store, so its commands are not timed.")
    with tempfile.TemporaryDirectory() as name:
        settings = "-S dataset=ut-zappos -S backbone=clip-vit-b-32"
        _show_all("UT-Zappos", Path(name), store, settings, eta=8)
