"""The probabilities from which on held-out answers vouch for a precision."""

from collections import defaultdict

import numpy as np
from scipy import special

# One tail of a 95% interval. A one-sided 5% would leave no room for trying many thresholds.
RISK = 0.025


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
