"""What a sample of answers can show. `trials` [N] numbers the independent units."""

import math
from typing import NamedTuple

import numpy as np

Z = 1.96  # of a 95% interval


class Estimate(NamedTuple):
    """In percent, with its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def may_be_zero(self) -> bool:
        return self.low <= 0 <= self.high

    @property
    def verdict(self) -> str:
        """Of a lead."""
        return "too close to tell" if self.may_be_zero else "better" if self.value > 0 else "worse"


def accuracy(right: np.ndarray, trials: np.ndarray) -> Estimate:
    """With Wilson's interval."""
    p, n = float(right.mean()), len(right) / design_effect(right / 1, trials)
    centre, reach = p + Z**2 / (2 * n), Z * math.sqrt(p * (1 - p) / n + Z**2 / (4 * n**2))
    return Estimate(100 * p, *(100 * (centre + x) / (1 + Z**2 / n) for x in (-reach, reach)))


def lead(right: np.ndarray, other: np.ndarray, trials: np.ndarray) -> Estimate:
    """In accuracy, with Bonett and Price's interval for paired answers."""
    gaps, n = right / 1 - other, len(right) + 2
    wins, losses = (((gaps == side).sum() + 1) / n for side in (1, -1))
    reach = Z * math.sqrt(design_effect(gaps, trials) * (wins + losses - (wins - losses) ** 2) / n)
    bounds = (100 * float(np.clip(wins - losses + x, -1, 1)) for x in (-reach, reach))
    return Estimate(100 * float(gaps.mean()), *bounds)


def design_effect(values: np.ndarray, trials: np.ndarray) -> float:
    """By how much their mean's variance grows, because like values gather in some trials."""
    offsets, numbers = values - values.mean(), np.unique(trials, return_inverse=True)[1]
    alone, together = (offsets**2).sum(), (np.bincount(numbers, offsets) ** 2).sum()
    return max(1, together / alone) if alone else 1
