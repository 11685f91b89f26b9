"""The whole evaluation of one model: both worlds, val and test, with choices made on val."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from czsl.evaluation.candidates import Candidates, closed_world
from czsl.evaluation.metrics import Result

ACCURACY = "accuracy"  # of the pair, at the bias and the filter that were chosen on val

# Given candidates and a split's name, the split's scores in batches [B, P].
Scores = Callable[[Candidates, str], Iterator[Tensor]]


@dataclass(frozen=True)
class World:
    val: Result  # its bias is the one that predictions use
    test: Result
    threshold: float | None
    top_pairs: np.ndarray  # [N, k] for the test images, as indices among all A×O
    top_scores: np.ndarray  # [N, k]


def evaluate(
    scores: Scores, everything: Candidates, labels: dict[str, np.ndarray], top_k: int
) -> dict[str, World]:
    """`everything` is the open world, with the filter's thresholds to choose from."""
    closed = [closed_world(everything.vocabulary, split) for split in ("val", "test")]
    return {
        "closed": _world(scores, closed[0], closed[1], labels, top_k),
        "open": _world(scores, everything, everything, labels, top_k),
    }


def _world(
    scores: Scores, val: Candidates, test: Candidates, labels: dict[str, np.ndarray], top_k: int
) -> World:
    summaries = val.summarise(scores(val, "val"))
    results = val.measure(summaries, labels["val"])
    level = int(np.argmax([result.metrics["auc"] or 0 for result in results]))  # ties: the mildest
    chosen, bias, index = results[level], results[level].bias, val.vocabulary.index
    result, *top = rank(scores(test, "test"), test, labels["test"], level, bias, top_k)
    chosen.metrics[ACCURACY] = _percent(summaries[level].predictions(bias) == index(labels["val"]))
    result.metrics[ACCURACY] = _percent(top[0][:, 0] == index(labels["test"]))
    return World(chosen, result, val.thresholds[level], *top)


def _percent(right: np.ndarray) -> float:
    return 100 * float(right.mean())


def rank(
    batches: Iterator[Tensor],
    world: Candidates,
    labels: np.ndarray,
    level: int,
    bias: float,
    k: int,
) -> tuple[Result, np.ndarray, np.ndarray]:
    """In one pass, the metrics at a filter level and each image's top pairs and their scores."""
    best = []

    def ranked() -> Iterator[Tensor]:
        for batch in batches:
            best.append(world.top_k(batch, level, bias, k))
            yield batch

    [result] = world.measure([world.summarise(ranked())[level]], labels)
    values, columns = (torch.cat(part).cpu().numpy() for part in zip(*best, strict=True))
    return result, world.vocabulary.index(world.pairs)[columns], values
