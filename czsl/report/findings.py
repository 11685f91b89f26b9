"""How often a model is right on the test photos, and which differences those photos can show."""

from typing import Any

import numpy as np

from czsl.data.vocabulary import Vocabulary
from czsl.evaluation import intervals
from czsl.evaluation.intervals import Estimate


def best_on_validation(results: dict[str, dict[str, Any]]) -> list[str]:
    """The methods, by their accuracy in the open world and then by their AUC there."""
    figures = {method: result["metrics"]["val"]["open"] for method, result in results.items()}
    return sorted(results, key=lambda m: (-figures[m]["accuracy"], -(figures[m]["auc"] or 0)))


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
        self._trials = np.where(self.seen, -1 - np.arange(len(self.truth)), self.truth)

    def right(self, name: str, world: str = "open") -> np.ndarray:
        return self.answers[name][world] == self.truth

    def same(self, name: str, other: str) -> bool:
        return np.array_equal(self.answers[name]["open"], self.answers[other]["open"])

    def accuracies(self, name: str, world: str = "open") -> dict[str, Any]:
        right, at = self.right(name, world), self.vocabulary.pairs_at
        attribute, obj = (at(self.answers[name][world]) == at(self.truth)).T
        shares = {"pair": right, "attribute": attribute, "object": obj}
        shares |= {"seen": right[self.seen], "unseen": right[~self.seen]}
        return {key: 100 * float(own.mean()) if len(own) else None for key, own in shares.items()}

    def accuracy(self, name: str) -> Estimate:
        return intervals.accuracy(self.right(name), self._trials)

    def lead(self, name: str, other: str, world: str = "open") -> Estimate:
        return intervals.lead(self.right(name, world), self.right(other, world), self._trials)
