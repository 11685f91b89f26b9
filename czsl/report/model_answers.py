"""Measure how often saved models are right on the test photos, and whether they clearly differ."""

from typing import Any

import numpy as np

from czsl.data.vocabulary import Vocabulary
from czsl.evaluation import intervals
from czsl.evaluation.intervals import Estimate


def rank_on_validation(results: dict[str, dict[str, Any]]) -> list[str]:
    """Return the methods' names, best first by open-world validation accuracy and then by AUC.

    `results` has each method's results.json. In the open world, every attribute-object pair is a
    candidate.
    """

    def sort_key(method: str) -> tuple[float, float]:
        """Return the method's negated validation accuracy and AUC, so that the best sorts first."""
        metrics = results[method]["metrics"]["val"]["open"]
        return -metrics["accuracy"], -(metrics["auc"] or 0)

    return sorted(results, key=sort_key)


class ModelAnswers:
    """The top-1 answers of several models on the same test photos, with the photos' labels.

    A label or an answer is a pair's index among all A×O pairs.
    """

    def __init__(self, predictions: dict[str, dict[str, Any]], vocabulary: Vocabulary) -> None:
        """Collect each model's top-1 test predictions, and the true labels, for comparison.

        `predictions` has the content of each model's predictions.json, by the model's name.
        """
        first_file = next(iter(predictions.values()))
        self.vocabulary = vocabulary
        self.images = first_file["images"]
        self.labels = np.array(first_file["labels"])  # [N]
        self.predicted: dict[str, dict[str, np.ndarray]] = {}  # [N], by model and then by world
        for model, file in predictions.items():
            self.predicted[model] = {
                world: np.array([top_k[0] for top_k in file[world]]) for world in ("open", "closed")
            }
        self.is_seen = vocabulary.grid("train").ravel()[self.labels]  # [N]
        # The independent units of the intervals. Each photo of a seen pair is one. Another split
        # would have other unseen pairs, so each of those is one, however many photos it has.
        self._trials = np.where(self.is_seen, -1 - np.arange(len(self.labels)), self.labels)

    def is_right(self, model: str, world: str = "open") -> np.ndarray:
        """Return a mask [N] of the test photos whose attribute and object `model` gets right.

        `world` is the set of candidate pairs: "open" for all, or "closed" for the data set's own.
        """
        return self.predicted[model][world] == self.labels

    def are_identical(self, model: str, other_model: str) -> bool:
        """Return whether two models give each test photo the same pair, out of all pairs."""
        return np.array_equal(self.predicted[model]["open"], self.predicted[other_model]["open"])

    def accuracies(self, model: str, world: str = "open") -> dict[str, Any]:
        """Return the model's "pair", "attribute", "object", "seen" and "unseen" accuracy, in %.

        The last two are the pair accuracy on test photos whose pair does or does not occur in
        training, or None if there are none. `world` is the set of candidate pairs: "open" for all,
        or "closed" for the data set's own.
        """
        pair_is_right = self.is_right(model, world)
        predicted_pairs = self.vocabulary.pairs_at(self.predicted[model][world])
        true_pairs = self.vocabulary.pairs_at(self.labels)
        attribute_is_right, object_is_right = (predicted_pairs == true_pairs).T
        masks = {
            "pair": pair_is_right,
            "attribute": attribute_is_right,
            "object": object_is_right,
            "seen": pair_is_right[self.is_seen],
            "unseen": pair_is_right[~self.is_seen],
        }
        return {key: 100 * float(mask.mean()) if len(mask) else None for key, mask in masks.items()}

    def accuracy_with_interval(self, model: str) -> Estimate:
        """Return the model's test accuracy on attribute-object pairs, with its 95% interval.

        Every combination of an attribute and an object is a candidate (the open world).
        """
        return intervals.accuracy(self.is_right(model), self._trials)

    def lead(self, model: str, other_model: str, world: str = "open") -> Estimate:
        """Return one model's pair accuracy minus the other's, with its 95% confidence interval.

        `world` is the set of candidate pairs: "open" for all, or "closed" for the data set's own.
        """
        return intervals.accuracy_difference(
            self.is_right(model, world), self.is_right(other_model, world), self._trials
        )
