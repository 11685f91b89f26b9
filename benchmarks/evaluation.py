"""The evaluator, the filter, and the open world from cached features."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

import czsl
from benchmarks import synthetic
from benchmarks.synthetic import Size
from benchmarks.timing import Timing, apart, beside_plain, measure, show
from czsl.compute.runtime import Runtime
from czsl.data.sources.benchmarks import COUNTS
from czsl.data.vocabulary import Vocabulary
from czsl.evaluation import candidates, protocol
from czsl.evaluation.metrics import POINTS
from czsl.model.dataset import Dataset, scores
from czsl.training.evaluate import score_splits

BATCH = 64


def filtered_world(names: Vocabulary) -> candidates.Candidates:
    feasibility = np.random.default_rng(0).random(names.shape)
    return candidates.open_world(
        names, feasibility, candidates.even_thresholds(names, feasibility, 1)
    )


def _evaluations(size: Size, run: Runtime) -> list[Timing]:
    names, images = synthetic.vocabulary("cgqa"), COUNTS["cgqa"].images[2]
    world, labels = filtered_world(names), synthetic.labels(names, "test", images)
    unfiltered = candidates.from_grid(names, np.ones(names.shape, dtype=bool))
    pairs, seen = np.argwhere(np.ones(names.shape)), names.grid("train").ravel()
    # Several batches in turn, so that none is still in the processor's cache.
    pool = torch.randn(4, BATCH, len(pairs), device=run.device)

    def stream() -> Iterator[Tensor]:
        return (pool[i % 4, : images - start] for i, start in enumerate(range(0, images, BATCH)))

    def evaluate() -> None:
        public = czsl.Evaluator(pairs, seen)
        own = torch.from_numpy(names.index(labels)).split(BATCH)
        for batch in zip(stream(), own, strict=True):
            public.update(*batch)
        public.compute()

    return measure(
        run,
        evaluate,
        lambda: [scores.max() for scores in stream()],
        lambda: world.measure(world.summarise(stream()), labels),
        lambda: unfiltered.measure(unfiltered.summarise(stream()), labels),
        repeats=3 * size.repeats,
    )


def evaluator(size: Size, run: Runtime) -> None:
    public, maximum, sweep, one = apart(_evaluations, size, run)
    show("`czsl.Evaluator`, open-world cgqa", public, "`max()`", maximum)
    show("the filter's 50 thresholds", sweep, "no filter", one)


def open_world(size: Size, run: Runtime) -> None:
    for (method, tuning), dataset in itertools.product(
        [("cofad", "heads"), ("fusion", "heads"), ("dpjl", "heads"), ("dpjl", "prompts")],
        synthetic.DATASETS,
    ):
        if tuning == "heads" or dataset in size.prompted_worlds:
            images = round(size.test_share * COUNTS[dataset].images[2])
            name = f"{method} `{tuning}`, open-world {dataset}, {images:,} images"
            beside_plain(name, test_set, method, tuning, dataset, images, size, run)


def test_set(
    method: str, tuning: str, dataset: str, images: int, size: Size, run: Runtime, plain: bool
) -> Timing:
    names, run = synthetic.vocabulary(dataset), synthetic.plain(run) if plain else run
    world, labels = filtered_world(names), synthetic.labels(names, "test", images)
    model = synthetic.model(method, tuning, names, size.towers, run, dense=plain)
    features = synthetic.features(model, images).to("cpu")  # as the stage reads them
    test, (_, rule) = Dataset(labels, features), synthetic.resolved(method, tuning)

    def streamed() -> None:
        streams = score_splits(model, model.prototypes(world.pairs), {"test": test}, rule)
        protocol.rank(streams(world, "test"), world, labels, level=0, bias=0, k=5)

    def full_matrix() -> None:
        """All scores at once, and a prediction from them at each bias, for one threshold."""
        prototypes = model.prototypes(world.pairs, None, rule)
        matrix = torch.cat(list(scores(model, [features], prototypes)))
        unseen = torch.arange(len(world.pairs), device=run.device) >= world.seen_count
        for bias in np.linspace(-1, 1, POINTS + 1):
            (matrix + bias * unseen).argmax(1)

    # A run evaluates once, so on the CPU the cold call is the one that users wait for.
    work, warm = full_matrix if plain else streamed, int(run.on_gpu)
    return measure(run, work, repeats=3 if warm else 1, warm_up=warm)[0]
