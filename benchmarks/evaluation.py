"""These benchmarks time the evaluator, and the scoring of all attribute-object pairs."""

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
    """Return every attribute-object pair as a candidate, with a random feasibility filter.

    Each pair gets a random score for how plausible it is. The filter has a series of thresholds on
    that score, each of which removes the unseen pairs that fall below it.
    """
    feasibility = np.random.default_rng(0).random(names.shape)
    return candidates.open_world(
        names, feasibility, candidates.even_thresholds(names, feasibility, 1)
    )


def _evaluations(size: Size, run: Runtime) -> list[Timing]:
    """Time four ways of processing random scores of C-GQA's test images for every possible pair.

    The timings are, in order: the public `czsl.Evaluator`, a bare `max()` over the scores, the
    metrics at every threshold of the filter that removes implausible pairs, and the metrics with no
    filter.
    """
    names, images = synthetic.vocabulary("cgqa"), COUNTS["cgqa"].images[2]
    world, labels = filtered_world(names), synthetic.labels(names, "test", images)
    unfiltered = candidates.from_grid(names, np.ones(names.shape, dtype=bool))
    pairs, seen = np.argwhere(np.ones(names.shape)), names.grid("train").ravel()
    # Several batches in turn, so that none is still in the processor's cache.
    pool = torch.randn(4, BATCH, len(pairs), device=run.device)

    def stream() -> Iterator[Tensor]:
        """Return an iterator over batches of random scores [B, pairs], a row per test image."""
        return (pool[i % 4, : images - start] for i, start in enumerate(range(0, images, BATCH)))

    def evaluate() -> None:
        """Feed all batches of scores and labels to a new `czsl.Evaluator`, and compute metrics."""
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
    """Print two table rows on the time that computing metrics takes at C-GQA's size.

    One compares `czsl.Evaluator` with a bare `max()` over the same scores. The other compares
    trying 50 thresholds of the filter that removes implausible pairs with using no filter.
    """
    public, maximum, sweep, one = apart(_evaluations, size, run)
    show("`czsl.Evaluator`, open-world cgqa", public, "`max()`", maximum)
    show("the filter's 50 thresholds", sweep, "no filter", one)


def open_world(size: Size, run: Runtime) -> None:
    """Print the time of evaluating a test set with every attribute-object pair as a candidate.

    There is a table row for each method and data set. It compares czsl's batch-by-batch evaluation
    with a plain one that holds all scores in memory.
    """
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
    """Time the evaluation of an untrained model on random features of `images` test images.

    Every attribute-object pair at the size of `dataset` is a candidate. With `plain`, it times a
    naive float32 version that holds all scores at once, and otherwise czsl's batch-by-batch one.
    """
    names, run = synthetic.vocabulary(dataset), synthetic.plain(run) if plain else run
    world, labels = filtered_world(names), synthetic.labels(names, "test", images)
    model = synthetic.model(method, tuning, names, size.towers, run, dense=plain)
    features = synthetic.features(model, images).to("cpu")  # as the stage reads them
    test, (_, rule) = Dataset(labels, features), synthetic.resolved(method, tuning)

    def streamed() -> None:
        """Score the test images batch by batch, and rank the five best pairs for each image."""
        streams = score_splits(model, model.prototypes(world.pairs), {"test": test}, rule)
        protocol.rank(streams(world, "test"), world, labels, level=0, bias=0, k=5)

    def full_matrix() -> None:
        """Compute the whole images-by-pairs score matrix, and its argmax at each of many biases.

        A bias is a number added to the scores of the pairs that are absent from training. This is
        the naive baseline, and it does the work of only one threshold of the filter of implausible
        pairs.
        """
        prototypes = model.prototypes(world.pairs, None, rule)
        matrix = torch.cat(list(scores(model, [features], prototypes)))
        unseen = torch.arange(len(world.pairs), device=run.device) >= world.seen_count
        for bias in np.linspace(-1, 1, POINTS + 1):
            (matrix + bias * unseen).argmax(1)

    # A run evaluates once, so on the CPU the cold call is the one that users wait for.
    work, warm = full_matrix if plain else streamed, int(run.on_gpu)
    return measure(run, work, repeats=3 if warm else 1, warm_up=warm)[0]
