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
class Selection:
    """The filter that is best on val in one world, and the result that it gives there."""

    level: int  # of the filter; 0 is none
    threshold: float | None
    result: Result  # its bias is the one that predictions use


@dataclass(frozen=True)
class World:
    """One world's results on val and test, and its predictions for the test images."""

    val: Result  # its bias is the one that predictions use
    test: Result
    threshold: float | None
    top_pairs: np.ndarray  # [N, k] for the test images, as indices among all A×O
    top_scores: np.ndarray  # [N, k]


def evaluate(
    scores: Scores, open_world: Candidates, labels: dict[str, np.ndarray], top_k: int
) -> dict[str, World]:
    """Choose each world's filter and bias on val, and return its results on val and test."""
    selections = select(scores, open_world, labels["val"])
    return apply(scores, open_world, selections, labels["test"], top_k)


def select(scores: Scores, open_world: Candidates, labels: np.ndarray) -> dict[str, Selection]:
    """Return, for each world, the filter with the best AUC on val, whose `labels` are [N, 2]."""
    selections = {}
    for name, world in _worlds(open_world, "val").items():
        summaries = world.summarise(scores(world, "val"))
        results = world.measure(summaries, labels)
        # Of filters that tie, the mildest wins.
        level = int(np.argmax([result.metrics["auc"] or 0 for result in results]))
        best = results[level]
        right = summaries[level].predictions(best.bias) == world.vocabulary.index(labels)
        best.metrics[ACCURACY] = 100 * float(right.mean())
        selections[name] = Selection(level, world.thresholds[level], best)
    return selections


def apply(
    scores: Scores,
    open_world: Candidates,
    selections: dict[str, Selection],
    labels: np.ndarray,
    top_k: int,
) -> dict[str, World]:
    """Return each world's results on test, under the filter and bias that were chosen on val."""
    worlds = {}
    for name, world in _worlds(open_world, "test").items():
        chosen = selections[name]
        result, top_pairs, top_scores = rank(
            scores(world, "test"), world, labels, chosen.level, chosen.result.bias, top_k
        )
        right = top_pairs[:, 0] == world.vocabulary.index(labels)
        result.metrics[ACCURACY] = 100 * float(right.mean())
        worlds[name] = World(chosen.result, result, chosen.threshold, top_pairs, top_scores)
    return worlds


def _worlds(open_world: Candidates, split: str) -> dict[str, Candidates]:
    """Return the candidates of the closed and of the open world, for one split."""
    return {"closed": closed_world(open_world.vocabulary, split), "open": open_world}


def rank(
    batches: Iterator[Tensor],
    world: Candidates,
    labels: np.ndarray,
    level: int,
    bias: float,
    k: int,
) -> tuple[Result, np.ndarray, np.ndarray]:
    """Return the metrics at a filter level, and each image's best `k` pairs with their scores.

    It reads the batches of scores once, and keeps none of them.
    """
    best = []

    def ranked() -> Iterator[Tensor]:
        for batch in batches:
            best.append(world.top_k(batch, level, bias, k))
            yield batch

    [result] = world.measure([world.summarise(ranked())[level]], labels)
    values, columns = (torch.cat(part).cpu().numpy() for part in zip(*best, strict=True))
    return result, world.vocabulary.index(world.pairs)[columns], values
