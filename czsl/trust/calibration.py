"""This module fits a model's `Calibration` on its answers for photos that it was not trained on."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import optimize
from torch import Tensor

from czsl.data.vocabulary import KINDS
from czsl.trust.thresholds import fit_thresholds
from czsl.trust.uncertainty import (
    PROBABILITY_EPSILON,
    Calibration,
    ReferenceEmbeddings,
    answer_probabilities,
    log_odds,
    pair_probabilities,
)

MAX_IMAGES = 5000  # Of more held-out photos than this, an evenly spaced sample is used.
MAX_SCORES = 2**24  # The temperature is fitted on at most this many scores.
UNFAMILIAR_SHARE = 0.02  # This share of the held-out photos counts as unfamiliar.
# The farthest of only n photos say little about how far a familiar photo can be, so their distance
# is stretched by the share LEEWAY / n.
LEEWAY = 5


class HeldOutBatch(NamedTuple):
    """Holds a model's answers for a batch of B held-out photos, among P candidate pairs."""

    logs: Tensor  # [B, P]: the logits
    pairs: Tensor  # [P, 2]: each candidate's attribute and object
    unseen: Tensor  # [P]: 1 for an unseen pair, and 0 for a seen one
    best: Tensor  # [B]: the index of the predicted pair
    right: Tensor  # [B, 3]: whether the predicted attribute, object and pair are right
    familiarity: Tensor  # [B]: the mean cosine to the nearest training photos
    products: Tensor  # [B]: the product that each photo shows
    # [B]: the groups of photos whose mistakes may go together. New photos will show other unseen
    # pairs, so all photos of an unseen pair are one cluster. Among the rest, each product is one.
    clusters: Tensor


def fit(
    heldout_batches: Callable[[int], Iterable[HeldOutBatch]],
    candidate_count: int,
    fit_bias: bool,
    references: ReferenceEmbeddings,
) -> Calibration:
    """Fit a model's `Calibration` on its predictions for photos that it was not trained on.

    That is temperature and Platt scaling, the similarity to the training photos (`references`)
    below which a photo is out of distribution, and the probability thresholds for accepting a
    prediction unchecked.

    `heldout_batches(n)` yields the predictions for at most n photos, each among `candidate_count`
    attribute-object pairs. Set `fit_bias` if the logits lack the model's bias on pairs unseen in
    training, so that such a bias is fitted for the probabilities.
    """
    sample_size = min(MAX_IMAGES, max(1, MAX_SCORES // candidate_count))
    sample = [
        (batch.logs, batch.best, batch.right[:, 2], batch.unseen.expand_as(batch.logs))
        for batch in heldout_batches(sample_size)
    ]
    logits, best, pair_right, unseen = map(torch.cat, zip(*sample, strict=True))
    softmax = _fit_softmax(logits, best, pair_right, unseen, fit_bias)

    # Only a few numbers are kept for each photo, since all logits together may not fit in memory.
    summaries = []
    for batch in heldout_batches(MAX_IMAGES):
        probabilities = pair_probabilities(batch.logs, batch.unseen, softmax.to(batch.logs.device))
        summaries.append(
            (
                log_odds(probabilities, batch.pairs, batch.best),
                probabilities.gather(1, batch.best[:, None])[:, 0],
                batch.right,
                batch.familiarity,
                batch.products,
                batch.clusters,
            )
        )
    odds, pair_probability, right, familiarity, products, clusters = (
        torch.cat(parts).cpu() for parts in zip(*summaries, strict=True)
    )

    lines = torch.stack([_fit_platt_scaling(odds[:, side], right[:, side]) for side in range(2)])
    confidence = answer_probabilities(odds, pair_probability, lines)
    familiar_from = _familiarity_limit(familiarity)
    familiar = familiarity >= familiar_from
    tables = {}
    for i, kind in enumerate(KINDS):
        table = fit_thresholds(
            confidence[familiar, i].numpy(),
            right[familiar, i].numpy(),
            clusters[familiar].numpy(),
            products[familiar].numpy(),
        )
        tables[kind] = torch.from_numpy(table)
    return Calibration(
        references=references.references,
        ood_references=references.ood_references,
        familiar_from=familiar_from,
        softmax=softmax,
        lines=lines,
        **tables,
    )


def _familiarity_limit(familiarity: Tensor) -> Tensor:
    """Return the similarity to the training photos below which a photo is out of distribution.

    `familiarity` [N] is each held-out photo's mean cosine to its nearest training photos. The limit
    is its `UNFAMILIAR_SHARE` quantile, lowered by a margin that shrinks as N grows.
    """
    rank = max(0, int(UNFAMILIAR_SHARE * (len(familiarity) + 1)) - 1)
    quantile = familiarity.sort().values[rank]
    return quantile - (1 - quantile) * LEEWAY / len(familiarity)


def _fit_softmax(
    logits: Tensor, best: Tensor, right: Tensor, unseen: Tensor, fit_bias: bool
) -> Tensor:
    """Fit temperature scaling, and return [log temperature, bias on pairs unseen in training].

    `logits` [N, P] score attribute-object pairs, and `unseen` marks the unseen ones. Without
    `fit_bias` the bias is 0, so the probabilities keep the order of the logits.

    The loss is the binary cross-entropy of whether the predicted pair `best` [N] is `right` [N].
    The usual cross-entropy of the labels is avoided, because a few mislabelled photos would raise
    the temperature and make all predictions underconfident.
    """

    def as_softmax(parameters: np.ndarray) -> Tensor:
        """Return the optimiser's one or two parameters as (log temperature, bias)."""
        return torch.tensor([parameters[0], parameters[1] if fit_bias else 0], dtype=torch.float32)

    def probability_of_best(parameters: np.ndarray) -> Tensor:
        """Return the softmax probability [N] of each photo's predicted attribute-object pair.

        `parameters` are the log temperature and, if it is fitted, a bias on unseen pairs.
        """
        softmax = as_softmax(parameters).to(logits.device)
        return pair_probabilities(logits, unseen, softmax).gather(1, best[:, None])[:, 0]

    # The methods' logits have very different scales, so the search starts from their spread.
    top_logits = logits.nan_to_num(neginf=0).topk(min(8, logits.shape[1])).values
    spread = float(top_logits.std(1).median())
    start = [math.log(max(spread / 2, 1e-3))]
    if fit_bias:
        start.append(0.0)
    return as_softmax(_minimise_log_loss(probability_of_best, right, start))


def _fit_platt_scaling(odds: Tensor, right: Tensor) -> Tensor:
    """Fit Platt scaling, and return its positive slope and its intercept as a tensor [2].

    sigmoid(slope * `odds` + intercept) then estimates the probability that a prediction with the
    log-odds `odds` [N] is `right` [N].
    """

    def probability(parameters: np.ndarray) -> Tensor:
        """Return sigmoid(slope * log-odds + intercept) [N], given (log slope, intercept)."""
        return (math.exp(parameters[0]) * odds + parameters[1]).sigmoid()

    log_slope, intercept = _minimise_log_loss(probability, right, [0, 0])
    return torch.tensor([math.exp(log_slope), intercept], dtype=torch.float32)


def _minimise_log_loss(
    probability: Callable[[np.ndarray], Tensor], right: Tensor, start: list[float]
) -> np.ndarray:
    """Return the parameters under which `probability` best predicts which answers are `right` [N].

    The search begins at `start`, and a weak Gaussian prior keeps the parameters near it.
    """
    # The labels are smoothed as if one more answer were right and one more wrong, so that few
    # photos give no certainty.
    target = (right.cpu().double() * len(right) + 1) / (len(right) + 2)

    def loss(parameters: np.ndarray) -> float:
        """Return the summed binary cross-entropy, plus an L2 penalty on leaving the start values.

        It compares the confidences that the calibration `parameters` give with whether each
        prediction was right.
        """
        predicted = probability(parameters).cpu().double()
        predicted = predicted.clamp(PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON)
        penalty = np.square(parameters - start).sum() / 8
        return F.binary_cross_entropy(predicted, target, reduction="sum").item() + penalty

    simplex = start + np.vstack([np.zeros(len(start)), np.eye(len(start)) / 2])
    options = {"initial_simplex": simplex, "xatol": 1e-2, "fatol": 1e-2}
    return optimize.minimize(loss, start, method="Nelder-Mead", options=options).x
