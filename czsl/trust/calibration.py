"""Fitting a model's `Calibration` on its answers for photos that it was not trained on."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import optimize
from torch import Tensor

from czsl.data.vocabulary import KINDS
from czsl.trust import trust
from czsl.trust.thresholds import thresholds
from czsl.trust.trust import Calibration, ReferenceEmbeddings

MOST_IMAGES = 5000  # evenly spaced
MOST_SCORES = 2**24  # that the temperature is fitted on
MARKED = 0.02  # share of the held-out photos that counts as unfamiliar
LEEWAY = 5  # of n photos, the farthest say little, so their distance is stretched by this over n


class HeldOutBatch(NamedTuple):
    """A batch of held-out photos, as a model has answered for them among P candidates."""

    logs: Tensor  # [B, P]
    pairs: Tensor  # [P, 2]
    unseen: Tensor  # [P], 0 or 1
    best: Tensor  # [B], the column of the answer
    right: Tensor  # [B, 3], for the KINDS
    familiarity: Tensor  # [B]
    products: Tensor  # [B]
    # New photos show other unseen pairs, so each of these is one cluster, as is any other product.
    clusters: Tensor  # [B]


def fit(
    trials: Callable[[int], Iterable[HeldOutBatch]],
    count: int,
    biased: bool,
    known: ReferenceEmbeddings,
) -> Calibration:
    """`trials` gives at most so many photos, each among `count` candidates.

    With `biased`, the logs lack the model's bias, and the probabilities get one of their own.
    """
    few = trials(min(MOST_IMAGES, max(1, MOST_SCORES // count)))
    sample = [(t.logs, t.best, t.right[:, 2], t.unseen.expand_as(t.logs)) for t in few]
    logs, best, right, unseen = map(torch.cat, zip(*sample, strict=True))
    softmax, found = _softmax(logs, best, right, unseen, biased), []
    for t in trials(MOST_IMAGES):
        every = trust.pair_probabilities(t.logs, t.unseen, softmax.to(t.logs.device))
        pair = every.gather(1, t.best[:, None])[:, 0]
        found.append((trust.log_odds(every, t.pairs, t.best), pair, *t[4:]))
    odds, pair, right, near, products, clusters = (
        torch.cat(part).cpu() for part in zip(*found, strict=True)
    )
    lines = torch.stack([_line(odds[:, side], right[:, side]) for side in range(2)])
    least = near.sort().values[max(0, int(MARKED * (len(near) + 1)) - 1)]
    least = least - (1 - least) * LEEWAY / len(near)
    sure = trust.answer_probabilities(odds, pair, lines)
    levels, hits, *units = (x[near >= least].numpy() for x in (sure, right, clusters, products))
    tables = (thresholds(levels[:, i], hits[:, i], *units) for i in range(len(KINDS)))
    return Calibration(*known, least, softmax, lines, *map(torch.from_numpy, tables))


def _softmax(logs: Tensor, best: Tensor, right: Tensor, unseen: Tensor, biased: bool) -> Tensor:
    """Without a bias of their own, the probabilities fall in the order of the scores.

    The fit looks only at whether the best pair is right. A likelihood of the labels would flatten
    all probabilities to make room for a few wrong labels.
    """

    def full(values: np.ndarray) -> Tensor:
        return torch.tensor([values[0], values[1] if biased else 0], dtype=torch.float32)

    def chance(values: np.ndarray) -> Tensor:
        every = trust.pair_probabilities(logs, unseen, full(values).to(logs.device))
        return every.gather(1, best[:, None])[:, 0]

    spread = float(logs.nan_to_num(neginf=0).topk(min(8, logs.shape[1])).values.std(1).median())
    return full(_likeliest(chance, right, [math.log(max(spread / 2, 1e-3)), 0.0][: 1 + biased]))


def _line(odds: Tensor, right: Tensor) -> Tensor:
    """Platt's scaling, with a slope that stays positive."""
    slope, intercept = _likeliest(lambda v: (math.exp(v[0]) * odds + v[1]).sigmoid(), right, [0, 0])
    return torch.tensor([math.exp(slope), intercept], dtype=torch.float32)


def _likeliest(
    chance: Callable[[np.ndarray], Tensor], right: Tensor, start: list[float]
) -> np.ndarray:
    """The values under which the answers' chances best fit which of them are `right` [N]."""
    # As if one more answer were right and one more wrong, so that few photos give no certainty.
    target = (right.cpu().double() * len(right) + 1) / (len(right) + 2)

    def loss(values: np.ndarray) -> float:
        p = chance(values).cpu().double().clamp(trust.NEVER_SURE, 1 - trust.NEVER_SURE)
        prior = np.square(values - start).sum() / 8
        return F.binary_cross_entropy(p, target, reduction="sum").item() + prior

    simplex = start + np.vstack([np.zeros(len(start)), np.eye(len(start)) / 2])
    options = {"initial_simplex": simplex, "xatol": 1e-2, "fatol": 1e-2}
    return optimize.minimize(loss, start, method="Nelder-Mead", options=options).x
