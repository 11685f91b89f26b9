"""The evaluator, the filter, and open-world C-GQA from cached features."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

import czsl
from benchmarks import synthetic
from benchmarks.synthetic import Size
from benchmarks.timing import measure, show
from czsl.evaluation import candidates
from czsl.evaluation.metrics import POINTS
from czsl.runtime import Runtime
from czsl.vocabulary import Vocabulary

IMAGES = 5098
BATCH = 64


def _open_world(names: Vocabulary) -> candidates.Candidates:
    feasibility = np.random.default_rng(0).random(names.shape)
    return candidates.open_world(
        names, feasibility, candidates.even_thresholds(names, feasibility, 1)
    )


def evaluator(size: Size, run: Runtime) -> None:
    names = synthetic.vocabulary("cgqa")
    world, labels = _open_world(names), synthetic.labels(names, "test", IMAGES)
    # Several batches in turn, so that none is still in the processor's cache.
    pool = torch.randn(4, BATCH, len(world.pairs), device=run.device)

    def stream() -> Iterator[Tensor]:
        return (pool[i % 4, : IMAGES - start] for i, start in enumerate(range(0, IMAGES, BATCH)))

    def evaluate() -> None:
        public = czsl.Evaluator(np.argwhere(np.ones(names.shape)), names.grid("train").ravel())
        for scores, own in zip(
            stream(), torch.from_numpy(names.index(labels)).split(BATCH), strict=True
        ):
            public.update(scores, own)
        public.compute()

    one = measure(evaluate, run, size.repeats)
    case = "`czsl.Evaluator`, 5,098 × 278,362"
    show(case, one, "`max()`", measure(lambda: [s.max() for s in stream()], run, size.repeats))
    show(
        case, one, "`max(dim=1)`", measure(lambda: [s.max(1) for s in stream()], run, size.repeats)
    )
    sweep = measure(lambda: world.measure(world.summarise(stream()), labels), run, size.repeats)
    show("the filter's 50 thresholds", sweep, "one evaluation", one)


def open_world(size: Size, run: Runtime) -> None:
    for method, tuning in [
        ("cofad", "heads"),
        ("fusion", "heads"),
        ("dpjl", "heads"),
        ("dpjl", "prompts"),
    ]:
        if tuning == "heads" or run.on_gpu:
            _open_world_case(method, tuning, size, run)


def _open_world_case(method: str, tuning: str, size: Size, run: Runtime) -> None:
    names = synthetic.vocabulary("cgqa")
    world, labels = _open_world(names), synthetic.labels(names, "test", size.test_images)
    network, _ = synthetic.network(method, tuning, names, size.towers, run)
    features = synthetic.features(network, size.test_images)

    def streamed() -> None:
        scores = network.world_scores(world, {"test": features})
        world.measure(world.summarise(scores(world, "test")), labels)

    def plain() -> None:
        """All scores at once, and a prediction from them at each bias, for one threshold."""
        matrix = torch.cat(list(network.scorer(world.pairs)(features)))
        unseen = torch.arange(len(world.pairs), device=run.device) >= world.seen_count
        for bias in np.linspace(-1, 1, POINTS + 1):
            (matrix + bias * unseen).argmax(1)

    case = f"{method} `{tuning}`, open-world cgqa, {size.test_images:,} images"
    show(case, measure(streamed, run, 1, int(run.on_gpu)), "full matrix", measure(plain, run, 1, 0))
