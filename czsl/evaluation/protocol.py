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
    """Return val and test results for the "closed" and the "open" set of candidate pairs.

    The closed set has the pairs of train and of the scored split, and the open set has all pairs.
    The bias added to unseen pairs and the threshold for dropping implausible ones are chosen on
    val. `labels` has each split's true pairs [N, 2].
    """
    selections = select(scores, open_world, labels["val"])
    return apply(scores, open_world, selections, labels["test"], top_k)


def select(scores: Scores, open_world: Candidates, labels: np.ndarray) -> dict[str, Selection]:
    """Choose on val the plausibility threshold with the best AUC, and the bias for unseen pairs.

    Return the choice and its val metrics for the "closed" candidates (the pairs of train and val,
    never filtered) and the "open" ones (all pairs). `labels` [N, 2] are val's true pairs.
    """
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
    """Return the test metrics and each test image's `top_k` pairs, using the choices from val.

    `selections` has the plausibility threshold and the bias for unseen pairs. There is one result
    for the "closed" candidates (the pairs of train and test) and one for the "open" ones (all
    pairs). `labels` [N, 2] are test's true pairs.
    """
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
    """Return the candidate pairs: "closed" has those of train and `split`, and "open" has all."""
    return {"closed": closed_world(open_world.vocabulary, split), "open": open_world}


def rank(
    batches: Iterator[Tensor],
    world: Candidates,
    labels: np.ndarray,
    level: int,
    bias: float,
    k: int,
) -> tuple[Result, np.ndarray, np.ndarray]:
    """Return a split's metrics, and each image's best `k` pair indices and scores, [N, k] each.

    `world` has the candidate pairs, and `level` picks its threshold for dropping implausible ones
    (0 drops none). For the top `k`, `bias` is added to the pairs not seen in training. The
    `batches` of scores [B, P] are read once, and not kept.
    """
    best = []

    def ranked() -> Iterator[Tensor]:
        for batch in batches:
            best.append(world.top_k(batch, level, bias, k))
            yield batch

    [result] = world.measure([world.summarise(ranked())[level]], labels)
    values, columns = (torch.cat(part).cpu().numpy() for part in zip(*best, strict=True))
    return result, world.vocabulary.index(world.pairs)[columns], values
