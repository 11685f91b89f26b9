"""These benchmarks time training steps and prompt encoding, and how training scales."""

import itertools
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from benchmarks import synthetic
from benchmarks.synthetic import Size
from benchmarks.timing import Timing, apart, beside_plain, measure, show
from czsl.compute.runtime import Runtime
from czsl.data.sources.benchmarks import COUNTS
from czsl.data.vocabulary import Vocabulary
from czsl.model.dataset import Dataset
from czsl.training import loop
from czsl.training.acceleration import WARM_UP, Losses, accelerate_towers

BATCH = 64


def stepper(
    method: str,
    tuning: str,
    names: Vocabulary,
    towers: str,
    run: Runtime,
    plain: bool = False,
    batch: int = BATCH,
) -> Callable[[], Losses]:
    """Build a model with random weights, and return a function that runs one training step.

    Every call trains on the same random batch of `batch` images, and returns the losses. With
    `plain`, the step uses an ordinary Adam optimizer and encodes every prompt in full, as a
    baseline.
    """
    model = synthetic.model(method, tuning, names, towers, run, dense=plain)
    assert model.settings.train
    accelerate_towers(model, len(names.seen), model.settings.train)
    step, _ = loop.make_step(model.train(), 5e-4, 1e-5)
    if plain:
        optimizer = torch.optim.Adam(model.parameters(), 5e-4, weight_decay=1e-5)
        step = partial(loop.train_step, model.losses, optimizer, torch.GradScaler(enabled=False))
    return partial(step, [synthetic.batch(model, batch)])


def step(
    method: str,
    tuning: str,
    dataset: str,
    towers: str,
    size: Size,
    run: Runtime,
    plain: bool,
    batch: int = BATCH,
) -> Timing:
    """Time one training step of `method` on a random batch, at the size of the named data set.

    With `plain`, it times an unoptimised float32 baseline. It raises an ArithmeticError if a loss
    is not finite after the timed steps.
    """
    run = synthetic.plain(run) if plain else run
    work = stepper(method, tuning, synthetic.vocabulary(dataset), towers, run, plain, batch)
    repeats = size.repeats * (5 if tuning == "heads" else 1)
    [timing] = measure(run, work, repeats=repeats, warm_up=WARM_UP + 2 if run.on_gpu else 1)
    if not all(loss.isfinite() for loss in work().values()):
        raise ArithmeticError("The loss is not finite.")
    return timing


def steps(size: Size, run: Runtime) -> None:
    """Print the time of CoFAD's and DPJL's training steps, beside an unoptimised version's.

    There is a table row for each method, data set and tuning mode (heads, prompts or adapters).
    """
    for tuning, method, dataset in itertools.product(
        ("heads", "prompts", "adapters"), ("cofad", "dpjl"), synthetic.DATASETS
    ):
        name = f"{method} `{tuning}` step, {dataset}"
        beside_plain(name, step, method, tuning, dataset, size.towers, size, run)


def _prompts(size: Size, run: Runtime, dense: bool) -> Timing:
    """Time the text tower's forward and backward pass on the prompts of C-GQA's training pairs.

    With `dense`, every prompt is encoded in full. Otherwise shared beginnings are computed only
    once.
    """
    names = synthetic.vocabulary("cgqa")
    model = synthetic.model("csp", "prompts", names, size.towers, run, dense)
    return measure(
        run, lambda: model.text(model.seen)["pairs"].sum().backward(), repeats=size.repeats
    )[0]


def prompts(size: Size, run: Runtime) -> None:
    """Print the time to encode C-GQA's training prompts with and without sharing their prefixes.

    Each time covers a forward and a backward pass through the text tower.
    """
    shared, dense = (apart(_prompts, size, run, dense) for dense in (False, True))
    show("cgqa's seen-pair prompts, forward and backward", shared, "dense", dense)


def _more_primitives(size: Size, run: Runtime) -> list[Timing]:
    """Time CoFAD's training step with ten times C-GQA's attributes and objects, and with C-GQA's.

    It returns the two timings in that order. The steps run on precomputed image features.
    """
    works = (
        stepper("cofad", "heads", synthetic.vocabulary("cgqa", n), size.towers, run)
        for n in (10, 1)
    )
    return measure(run, *works, repeats=3 * size.repeats, warm_up=WARM_UP + 2)


def _epoch(times: int, size: Size, run: Runtime) -> Timing:
    """Time one epoch of CoFAD, with validation, on `times` times as many images as C-GQA has.

    The images are given as random precomputed features.
    """
    names = synthetic.vocabulary("cgqa")
    train, val, _ = (times * count for count in COUNTS["cgqa"].images)
    model = synthetic.model("cofad", "heads", names, "small", run, batch=size.epoch_batch)
    rows = [
        Dataset(synthetic.labels(names, split, count), synthetic.features(model, count))
        for split, count in (("train", train), ("val", val))
    ]

    def fit() -> None:
        """Train and validate the model for one epoch, with its state in a temporary folder."""
        with tempfile.TemporaryDirectory() as folder:
            loop.fit(model, rows[0], rows[1], Path(folder, "state"))

    return measure(run, fit, repeats=size.repeats if times == 1 else 1, warm_up=0)[0]


def scaling(size: Size, run: Runtime) -> None:
    """Print how CoFAD's training time grows when the data is ten times C-GQA's size.

    One table row times a step with ten times the attributes and objects, and one an epoch with ten
    times the images.
    """
    tenfold, once = apart(_more_primitives, size, run)
    show("cofad step, 10 × cgqa's A+O (100 × A×O)", tenfold, "cgqa", once)
    tenfold, once = (apart(_epoch, times, size, run) for times in (10, 1))
    show(f"cofad epoch at batch {size.epoch_batch}, 10 × cgqa's images", tenfold, "cgqa", once)
