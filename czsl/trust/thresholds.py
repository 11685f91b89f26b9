"""This module finds which precision held-out answers vouch for at each probability threshold."""

import numpy as np
from scipy import special

# One tail of a 95% interval. A one-sided 5% would leave no room for trying many thresholds.
RISK = 0.025


def fit_thresholds(
    probabilities: np.ndarray, right: np.ndarray, clusters: np.ndarray, products: np.ndarray
) -> np.ndarray:
    """Return rising probability thresholds, and a lower bound on the precision at each, as [2, T].

    Each argument has an entry for each of N held-out predictions. The precision is that of the
    predictions at or above the threshold. The bound is Clopper and Pearson's, rounded down to a
    thousandth, and a threshold is listed only if its bound is above that of every lower one.

    The predictions are not independent, so the bound uses an effective sample size. Photos of one
    item, which share an id in `products`, count as one prediction (Kish's effective size): they may
    fail together, and a sample with no mistakes would not reveal that. If mistakes concentrate in
    some of the groups `clusters`, the size can be smaller still (Korn and Graubard).
    """
    # Entry i of each array below describes the i + 1 most probable answers.
    order = np.argsort(-probabilities, kind="stable")
    ranked = probabilities[order]
    hits = right[order].astype(float)
    counts = np.arange(len(order)) + 1
    precision = hits.cumsum() / counts
    effective_size = np.minimum(
        counts / _design_effect(hits, clusters[order]), _kish_effective_size(products[order])
    )

    # A threshold cannot separate equal probabilities, so only the last of each run is a candidate.
    ends_run = np.append(ranked[1:] < ranked[:-1], True)
    thresholds = ranked[ends_run][::-1]
    precision = precision[ends_run][::-1]
    effective_size = effective_size[ends_run][::-1]

    return _table(thresholds, _lower_bound(precision, effective_size))


def limit_to_precision(
    table: np.ndarray, probabilities: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """Return a `table` [2, T] with no bound above the one that N other answers give."""
    order = np.argsort(-probabilities)
    counts = np.searchsorted(-probabilities[order], -table[0], side="right")
    precision = np.append(0, np.cumsum(right[order]))[counts] / np.maximum(counts, 1)
    return _table(table[0], np.minimum(table[1], _lower_bound(precision, counts)))


def _lower_bound(precision: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return Clopper and Pearson's lower bound for each precision, from `size` answers."""
    return np.nan_to_num(special.betaincinv(precision * size, (1 - precision) * size + 1, RISK))


def _table(thresholds: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return [2, T]: the rising thresholds whose bound, rounded down, is above all earlier ones."""
    bounds = np.floor(np.round(1000 * bounds, 6)) / 1000
    improves = bounds > np.maximum.accumulate(np.append(0, bounds[:-1]))
    return np.stack([thresholds[improves], bounds[improves]])


def _design_effect(hits: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Return the design effect [N] of the first 1, 2, ..., N answers of a clustered sample.

    That is the factor, at least 1, by which the variance of their precision exceeds that of
    independent answers. `hits` is 1 for a right answer and 0 for a wrong one.
    """
    counts = np.arange(len(hits)) + 1
    precision = hits.cumsum() / counts
    # The variance is the sum over the clusters of (h - precision * n)², for a cluster with h hits
    # among n answers. Its terms h², hn and n² are each summed from what one more answer adds.
    h = _earlier_sum_in_group(hits, clusters)
    n = _earlier_sum_in_group(np.ones(len(hits)), clusters)
    sum_hh = np.cumsum(hits * (2 * h + 1))
    sum_hn = np.cumsum(h + hits * (n + 1))
    sum_nn = np.cumsum(2 * n + 1)
    variance = sum_hh - 2 * precision * sum_hn + precision**2 * sum_nn
    binomial_variance = counts * precision * (1 - precision)
    return np.maximum(1, variance / np.where(binomial_variance > 0, binomial_variance, np.inf))


def _kish_effective_size(products: np.ndarray) -> np.ndarray:
    """Return Kish's effective sample size [N] of the first 1, 2, ..., N photos.

    Photos of one item share an id in `products`, and form a group. The size is n² over the sum of
    the squared group sizes, among the first n photos.
    """
    counts = np.arange(len(products)) + 1
    earlier_shots = _earlier_sum_in_group(np.ones(len(products)), products)
    sum_of_squared_sizes = np.cumsum(2 * earlier_shots + 1)
    return counts**2 / sum_of_squared_sizes


def _earlier_sum_in_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each entry, the sum of the `values` of the earlier entries in its group."""
    order = np.argsort(groups, kind="stable")
    running_sum = np.cumsum(values[order]) - values[order]
    group_start = np.searchsorted(groups[order], groups[order])
    sums = np.empty(len(values))
    sums[order] = running_sum - running_sum[group_start]
    return sums
