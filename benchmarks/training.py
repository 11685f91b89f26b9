"""Training steps, prompts, and how they scale."""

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
    model = synthetic.model(method, tuning, names, towers, run, dense=plain)
    assert model.settings.train
    accelerate_towers(model, len(names.seen), model.settings.train)
    step, _ = loop.make_step(model.train(), 5e-4, 1e-5)
    if plain:
        optimizer = torch.optim.Adam(model.parameters(), 5e-4, weight_decay=1e-5)
        step = partial(loop.train_step, model.losses, optimizer)
    return partial(step, [synthetic.batch(model, batch)])


def step(
    method: str, tuning: str, dataset: str, towers: str, size: Size, run: Runtime, plain: bool
) -> Timing:
    run = synthetic.plain(run) if plain else run
    work = stepper(method, tuning, synthetic.vocabulary(dataset), towers, run, plain)
    repeats = size.repeats * (5 if tuning == "heads" else 1)
    [timing] = measure(run, work, repeats=repeats, warm_up=WARM_UP + 2 if run.on_gpu else 1)
    if not all(loss.isfinite() for loss in work().values()):
        raise ArithmeticError("The loss is not finite.")
    return timing


def steps(size: Size, run: Runtime) -> None:
    for tuning, method, dataset in itertools.product(
        ("heads", "prompts", "adapters"), ("cofad", "dpjl"), synthetic.DATASETS
    ):
        name = f"{method} `{tuning}` step, {dataset}"
        beside_plain(name, step, method, tuning, dataset, size.towers, size, run)


def _prompts(size: Size, run: Runtime, dense: bool) -> Timing:
    names = synthetic.vocabulary("cgqa")
    model = synthetic.model("csp", "prompts", names, size.towers, run, dense)
    return measure(
        run, lambda: model.text(model.seen)["pairs"].sum().backward(), repeats=size.repeats
    )[0]


def prompts(size: Size, run: Runtime) -> None:
    shared, dense = (apart(_prompts, size, run, dense) for dense in (False, True))
    show("cgqa's seen-pair prompts, forward and backward", shared, "dense", dense)


def _more_primitives(size: Size, run: Runtime) -> list[Timing]:
    works = (
        stepper("cofad", "heads", synthetic.vocabulary("cgqa", n), size.towers, run)
        for n in (10, 1)
    )
    return measure(run, *works, repeats=3 * size.repeats, warm_up=WARM_UP + 2)


def _epoch(times: int, size: Size, run: Runtime) -> Timing:
    """With its validation, on so many times C-GQA's images."""
    names = synthetic.vocabulary("cgqa")
    train, val, _ = (times * count for count in COUNTS["cgqa"].images)
    model = synthetic.model("cofad", "heads", names, "small", run, batch=size.epoch_batch)
    rows = [
        Dataset(synthetic.labels(names, split, count), synthetic.features(model, count))
        for split, count in (("train", train), ("val", val))
    ]

    def fit() -> None:
        with tempfile.TemporaryDirectory() as folder:
            loop.fit(model, rows[0], rows[1], Path(folder, "state"))

    return measure(run, fit, repeats=size.repeats if times == 1 else 1, warm_up=0)[0]


def scaling(size: Size, run: Runtime) -> None:
    tenfold, once = apart(_more_primitives, size, run)
    show("cofad step, 10 × cgqa's A+O (100 × A×O)", tenfold, "cgqa", once)
    tenfold, once = (apart(_epoch, times, size, run) for times in (10, 1))
    show(f"cofad epoch at batch {size.epoch_batch}, 10 × cgqa's images", tenfold, "cgqa", once)
