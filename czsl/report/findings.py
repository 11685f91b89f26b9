"""How often a model is right on the test photos, and which differences those photos can show."""

import math
from typing import Any, NamedTuple

import numpy as np

from czsl.data.vocabulary import Vocabulary

Z = 1.96  # of a 95% interval


class Estimate(NamedTuple):
    """In percent, with its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def may_be_zero(self) -> bool:
        return self.low <= 0 <= self.high


def best_on_validation(results: dict[str, dict[str, Any]]) -> list[str]:
    """The methods, by their accuracy in the open world and then by their AUC there."""
    figures = {method: result["metrics"]["val"]["open"] for method, result in results.items()}
    return sorted(results, key=lambda m: (-figures[m]["accuracy"], -figures[m]["auc"]))


class Findings:
    """`predictions` holds a predictions.json for each name."""

    def __init__(self, predictions: dict[str, dict[str, Any]], vocabulary: Vocabulary) -> None:
        self.vocabulary, first = vocabulary, next(iter(predictions.values()))
        self.images, self.truth = first["images"], np.array(first["labels"])
        self.answers = {
            name: {world: np.array([top[0] for top in own[world]]) for world in ("open", "closed")}
            for name, own in predictions.items()
        }
        self.seen = vocabulary.grid("train").ravel()[self.truth]
        # Another split has other unseen pairs, so each is one trial, however many photos it has.
        trials = np.where(self.seen, -1 - np.arange(len(self.truth)), self.truth)
        self._trials = np.unique(trials, return_inverse=True)[1]

    def right(self, name: str, world: str = "open") -> np.ndarray:
        return self.answers[name][world] == self.truth

    def same(self, name: str, other: str) -> bool:
        return np.array_equal(self.answers[name]["open"], self.answers[other]["open"])

    def accuracies(self, name: str, world: str = "open") -> dict[str, float]:
        right, at = self.right(name, world), self.vocabulary.pairs_at
        attribute, obj = (at(self.answers[name][world]) == at(self.truth)).T
        shares = {"pair": right, "attribute": attribute, "object": obj}
        shares |= {"seen": right[self.seen], "unseen": right[~self.seen]}
        return {key: 100 * float(own.mean()) for key, own in shares.items()}

    def accuracy(self, name: str) -> Estimate:
        """Of the pair, with Wilson's interval."""
        right = self.right(name)
        p, n = float(right.mean()), len(right) / self._gathering(right / 1)
        centre, reach = p + Z**2 / (2 * n), Z * math.sqrt(p * (1 - p) / n + Z**2 / (4 * n**2))
        return Estimate(100 * p, *(100 * (centre + x) / (1 + Z**2 / n) for x in (-reach, reach)))

    def lead(self, name: str, other: str, world: str = "open") -> Estimate:
        """In the pair's accuracy, with Bonett and Price's interval for paired answers."""
        gaps = self.right(name, world) / 1 - self.right(other, world)
        n = len(gaps) + 2
        wins, losses = (((gaps == side).sum() + 1) / n for side in (1, -1))
        reach = Z * math.sqrt(self._gathering(gaps) * (wins + losses - (wins - losses) ** 2) / n)
        bounds = (100 * float(np.clip(wins - losses + x, -1, 1)) for x in (-reach, reach))
        return Estimate(100 * float(gaps.mean()), *bounds)

    def _gathering(self, values: np.ndarray) -> float:
        """By how much their mean's variance grows, because like values gather in some trials."""
        offsets = values - values.mean()
        alone, together = (offsets**2).sum(), (np.bincount(self._trials, offsets) ** 2).sum()
        return max(1, together / alone) if alone else 1
