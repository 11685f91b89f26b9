"""Computes 95% confidence intervals for an accuracy, and for the difference between two.

Photos of one product are not independent. So each function takes `trials` [N], which gives the same
number to the answers that belong to one independent unit.
"""

import math
from typing import NamedTuple

import numpy as np

Z = 1.96  # the standard deviations that a 95% interval spans on each side


class Estimate(NamedTuple):
    """Holds a figure and the ends of its 95% confidence interval, in percent."""

    value: float
    low: float
    high: float

    @property
    def may_be_zero(self) -> bool:
        """Return whether the 95% confidence interval includes zero."""
        return self.low <= 0 <= self.high

    @property
    def verdict(self) -> str:
        """Return "better", "worse" or "too close to tell", for a difference in accuracy.

        It is "too close to tell" if the difference's 95% confidence interval includes zero.
        """
        if self.may_be_zero:
            return "too close to tell"
        return "better" if self.value > 0 else "worse"


def accuracy(right: np.ndarray, trials: np.ndarray, at_most: float = math.inf) -> Estimate:
    """Return the accuracy in percent, with its 95% Wilson confidence interval.

    `right` [N] marks the correct predictions. `trials` [N] gives the same id to those that are not
    independent, such as photos of one item, which widens the interval. The predictions count as
    `at_most` so many independent ones.
    """
    p = float(right.mean())
    n = min(at_most, len(right) / design_effect(right / 1, trials))  # the effective sample size
    centre = p + Z**2 / (2 * n)
    half_width = Z * math.sqrt(p * (1 - p) / n + Z**2 / (4 * n**2))
    low = 100 * (centre - half_width) / (1 + Z**2 / n)
    high = 100 * (centre + half_width) / (1 + Z**2 / n)
    return Estimate(100 * p, low, high)


def accuracy_difference(right: np.ndarray, other: np.ndarray, trials: np.ndarray) -> Estimate:
    """Return one model's accuracy minus another's, with Bonett and Price's paired interval.

    `right` [N] and `other` [N] mark which of the same images each model answered correctly.
    `trials` [N] gives the same id to images that are not independent, such as photos of one item.
    The result is in percentage points, and the interval is at 95%.
    """
    differences = right / 1 - other  # 1, 0 or -1
    # The interval adds one win and one loss to the sample.
    n = len(right) + 2
    wins = ((differences == 1).sum() + 1) / n
    losses = ((differences == -1).sum() + 1) / n
    variance = design_effect(differences, trials) * (wins + losses - (wins - losses) ** 2) / n
    half_width = Z * math.sqrt(variance)
    low = 100 * float(np.clip(wins - losses - half_width, -1, 1))
    high = 100 * float(np.clip(wins - losses + half_width, -1, 1))
    return Estimate(100 * float(differences.mean()), low, high)


def design_effect(values: np.ndarray, trials: np.ndarray) -> float:
    """Return the design effect of a sample `values` [N] whose clusters are numbered by `trials`.

    That is the factor, at least 1, by which the variance of the mean grows because the values
    within a cluster are alike.
    """
    residuals = values - values.mean()
    _, cluster_ids = np.unique(trials, return_inverse=True)
    independent_squares = (residuals**2).sum()
    clustered_squares = (np.bincount(cluster_ids, residuals) ** 2).sum()
    return max(1, clustered_squares / independent_squares) if independent_squares else 1
