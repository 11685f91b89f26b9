"""A model's predictions for labelled photos that it has not seen, to calibrate and measure it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from czsl.model.classifier import Classifier
from czsl.model.dataset import Dataset, in_batches
from czsl.trust import acceptance, calibration
from czsl.trust.calibration import HeldOutBatch
from czsl.trust.uncertainty import Calibration, ReferenceEmbeddings, Scored


class HeldOut(NamedTuple):
    """Labelled photos, and a model that was not trained on them."""

    classifier: Classifier
    references: ReferenceEmbeddings
    dataset: Dataset

    @torch.no_grad()
    def scored(self, limit: int) -> Iterator[tuple[Scored, np.ndarray]]:
        """Yield batches of scores for at most `limit` evenly spaced photos, with their indices."""
        model = self.classifier.model
        indices = self.dataset.evenly_spaced(limit)
        inputs, _ = self.dataset.sample(model, limit)
        for batch in in_batches(model, inputs, len(self.classifier.choices.pairs)):
            yield self.classifier(batch), indices[: batch.count]
            indices = indices[batch.count :]

    def is_right(self, columns: Tensor, indices: np.ndarray) -> Tensor:
        """Return whether the attribute, object and pair [B, 3] of the candidates are right.

        `columns` [B] has the predicted candidate for each of the photos at `indices`.
        """
        predicted = self.classifier.choices.pairs[columns.cpu().numpy()]
        sides = predicted == self.dataset.labels[indices]
        return torch.from_numpy(np.column_stack([sides, sides.all(1)]))

    def batches(self, limit: int) -> Iterator[HeldOutBatch]:
        """Yield what calibration needs to know of at most `limit` photos, a batch at a time."""
        choices = self.classifier.choices
        vocabulary = choices.vocabulary
        for scored, indices in self.scored(limit):
            labels = self.dataset.labels[indices]
            best = scored.scores.argmax(1)
            products = indices if self.dataset.products is None else self.dataset.products[indices]
            is_seen = vocabulary.grid("train")[tuple(labels.T)]
            clusters = np.where(is_seen, -1 - products, vocabulary.index(labels))
            yield HeldOutBatch(
                scored.logs,
                choices.on_device,
                choices.unseen,
                best,
                self.is_right(best, indices),
                self.references.familiarity(scored.output),
                torch.from_numpy(products),
                torch.from_numpy(clusters),
            )

    def measure_acceptance(self, fitted: Calibration) -> dict[str, Any]:
        """Return how many answers the calibration accepts, and how many of those are right."""
        fitted = fitted.to(self.classifier.model.runtime.device)
        batches = []
        for scored, indices in self.scored(calibration.MAX_IMAGES):
            top = self.classifier.choices.answers(scored, 1, fitted)
            right = self.is_right(top.columns[:, 0], indices)
            batches.append((top.confidence, right, top.unfamiliar))
        arrays = (torch.cat(part).cpu().numpy() for part in zip(*batches, strict=True))
        return acceptance.measure(fitted, *arrays)


def calibrate(folds: list[HeldOut], references: ReferenceEmbeddings) -> Calibration:
    """Fit a calibration on the held-out predictions of one or more models of the same kind."""
    first = folds[0].classifier

    def batches(limit: int) -> Iterator[HeldOutBatch]:
        return (batch for fold in folds for batch in fold.batches(max(1, limit // len(folds))))

    return calibration.fit(batches, len(first.choices.pairs), not first.scores_are_logs, references)
