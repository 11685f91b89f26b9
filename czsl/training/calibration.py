"""Fitting a model's `Trust`: its references on training photos, and the rest on held-out ones."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from scipy import optimize, special
from torch import Tensor

from czsl.model import trust
from czsl.model.answerer import Answerer, open_world
from czsl.model.model import Model, Prototypes
from czsl.model.rows import Rows, in_batches
from czsl.model.trust import Scored
from czsl.parts import Parts
from czsl.vocabulary import KINDS

REFERENCES = 4096
MOST_IMAGES = 5000  # of each held-out split, evenly spaced
MOST_SCORES = 2**24  # that the temperature is fitted on
MARKED = 0.02  # share of the held-out photos that counts as unfamiliar
LEEWAY = 5  # of n photos, the farthest say little, so their distance is stretched by this over n
# One tail of a 95% interval. A one-sided 5% would leave no room for trying many thresholds.
RISK = 0.025


@torch.no_grad()
def remember(model: Model, rows: Rows, decoys: Parts | None) -> None:
    """Keep the embeddings of the decoys, and of training photos: one of each pair, then more."""
    chosen = np.sort(np.argsort(model.vocabulary.turns(rows.labels), kind="stable")[:REFERENCES])
    output = model.alignment.output(rows.tuned_features(model, chosen))
    model.fixed.trust["references"] = F.normalize(output, dim=1).half()
    if decoys:
        model.fixed.trust["decoys"] = F.normalize(model.alignment.output(decoys), dim=1)


@torch.no_grad()
def fit(model: Model, held_out: list[Rows], known: Prototypes | None = None) -> dict[str, Tensor]:
    """The arrays of `Trust` besides those of `remember`, for the model's open world and bias."""
    answerer = Answerer(model, open_world(model), model.description.bias["open"], known)
    choices, device = answerer.choices, model.runtime.device
    known_photos = {name: array.to(device) for name, array in model.fixed.trust.items()}
    references, centre = known_photos["references"], known_photos.get("centre")

    def batches(most: int) -> Iterator[tuple[Scored, Tensor, Tensor]]:
        """With the best columns [B], and whether the answer of each kind is right [B, 3]."""
        for rows in held_out:
            inputs, labels = rows.sample(model, most)
            truth = torch.from_numpy(labels).to(device)
            for batch in in_batches(model, inputs, len(choices.pairs)):
                own, truth = truth[: batch.count], truth[batch.count :]
                best = (scored := answerer(batch)).scores.argmax(1)
                right = choices.on_device[best] == own
                yield scored, best, torch.cat([right, right.all(1, keepdim=True)], 1)

    few = min(MOST_IMAGES, max(1, MOST_SCORES // len(choices.pairs) // len(held_out)))
    sample = [(scored.logs, best, right[:, 2]) for scored, best, right in batches(few)]
    logs, best, right = map(torch.cat, zip(*sample, strict=True))
    softmax = _softmax(logs, best, right, choices.unseen, not answerer.scores_are_logs)

    found = []
    for scored, best, right in batches(MOST_IMAGES):
        every = trust.pair_probabilities(scored.logs, choices.unseen, softmax.to(device))
        odds = trust.log_odds(every, choices.on_device, best)
        near = trust.familiarity(scored.output, references, centre)
        found.append((odds, every.gather(1, best[:, None])[:, 0], near, right))
    odds, pair, near, right = (torch.cat(part).cpu() for part in zip(*found, strict=True))
    lines = torch.stack([_line(odds[:, side], right[:, side]) for side in range(2)])
    least = near.sort().values[max(0, int(MARKED * (len(near) + 1)) - 1)]
    least = least - (1 - least) * LEEWAY / len(near)
    sure, familiar = trust.answer_probabilities(odds, pair, lines), (near >= least).numpy()
    # New photos show other unseen pairs, so each of these is one trial, however many photos it has.
    labels = np.concatenate([rows.labels[rows.spaced(MOST_IMAGES)] for rows in held_out])
    products = np.arange(len(labels))
    if given := [r.products[r.spaced(MOST_IMAGES)] for r in held_out if r.products is not None]:
        products = np.concatenate(given)
    is_seen = model.vocabulary.grid("train")[tuple(labels.T)]
    clusters = np.where(is_seen, -1 - products, model.vocabulary.index(labels))
    kept = clusters[familiar], products[familiar]
    tables = {
        kind: torch.from_numpy(
            thresholds(sure[:, i].numpy()[familiar], right[:, i].numpy()[familiar], *kept)
        )
        for i, kind in enumerate(KINDS)
    }
    return {"familiar_from": least, "softmax": softmax, "lines": lines, **tables}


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

    spread = float(logs.nan_to_num(neginf=0).topk(min(8, len(unseen))).values.std(1).median())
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


def thresholds(
    probabilities: np.ndarray, right: np.ndarray, clusters: np.ndarray, products: np.ndarray
) -> np.ndarray:
    """[2, T]: rising thresholds, and a lower bound on the precision of the answers from each up.

    The bound is Clopper and Pearson's, rounded down to a thousandth. The shots of one product count
    as one answer, since a sample without mistakes cannot show that they would fail together (Kish's
    effective size). Where mistakes gather in some `clusters`, the answers count as fewer still
    (Korn and Graubard). A threshold is listed only if its bound is above that of every lower one.
    """
    order = np.argsort(-probabilities, kind="stable")
    levels, hit, count = probabilities[order], right[order] / 1.0, np.arange(len(order)) + 1
    share = hit.cumsum() / count
    # The sum over the clusters of (hits - share * answers)², from the growth of its three terms.
    h, n = _earlier(hit, clusters[order])
    hh, hn, nn = np.cumsum([hit * (2 * h + 1), h + hit * (n + 1), 2 * n + 1], axis=1)
    variance, binomial = hh - 2 * share * hn + share**2 * nn, count * share * (1 - share)
    effective = count / np.maximum(1, variance / np.where(binomial > 0, binomial, np.inf))
    squares = np.cumsum(2 * _earlier(hit, products[order])[1] + 1)  # of the products' answers
    effective = np.minimum(effective, count**2 / squares)
    bounds = special.betaincinv(share * effective, (1 - share) * effective + 1, RISK)
    last = np.append(levels[1:] < levels[:-1], True)  # of equal probabilities
    levels, bounds = levels[last][::-1], np.floor(1000 * np.nan_to_num(bounds))[last][::-1] / 1000
    gains = bounds > np.maximum.accumulate(np.append(0, bounds[:-1]))
    return np.stack([levels[gains], bounds[gains]])


def _earlier(hit: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """[2, N]: how many right answers, and how many in all, each answer's cluster has before it."""
    earlier = np.zeros((2, len(hit)))
    totals: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for index, cluster in enumerate(clusters.tolist()):
        earlier[:, index] = totals[cluster]
        totals[cluster] += hit[index], 1
    return earlier
