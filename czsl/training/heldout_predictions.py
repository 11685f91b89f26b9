"""A model's predictions for labelled photos that it has not seen, to calibrate and measure it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from czsl.data.vocabulary import KINDS
from czsl.model.classifier import Classifier
from czsl.model.dataset import Dataset, in_batches
from czsl.trust import calibration, thresholds
from czsl.trust.calibration import HeldOutBatch
from czsl.trust.uncertainty import Calibration, ReferenceEmbeddings, Scored


class Judged(NamedTuple):
    """A calibrated model's answers for N photos, in the order of `acceptance.measure`."""

    probabilities: np.ndarray  # [N, 3]: of the attribute, the object and the pair
    right: np.ndarray  # [N, 3]
    unfamiliar: np.ndarray  # [N]

    @classmethod
    def joined(cls, parts: Iterable["Judged"]) -> "Judged":
        """Concatenate the answers for several sets of photos."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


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
        """Return whether each photo's predicted attribute, object and pair are right, [B, 3].

        `columns` [B] has the index of the predicted candidate pair for each of the photos at
        `indices` in the held-out dataset.
        """
        predicted = self.classifier.choices.pairs[columns.cpu().numpy()]
        sides = predicted == self.dataset.labels[indices]
        return torch.from_numpy(np.column_stack([sides, sides.all(1)]))

    def batches(self, limit: int) -> Iterator[HeldOutBatch]:
        """Score at most `limit` held-out photos, and yield batches for fitting a calibration.

        A batch has the log-scores, the top predictions and whether they are right, each photo's
        similarity to the training photos, and ids that group dependent photos, such as those of one
        item.
        """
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

    def judged(self, fitted: Calibration) -> Judged:
        """Return each held-out answer's probability under `fitted`, and whether it is right."""
        fitted = fitted.to(self.classifier.model.runtime.device)
        batches = []
        for scored, indices in self.scored(calibration.MAX_IMAGES):
            top = self.classifier.choices.answers(scored, 1, fitted)
            right = self.is_right(top.columns[:, 0], indices)
            batches.append((top.confidence, right, top.unfamiliar))
        return Judged(*(torch.cat(part).cpu().numpy() for part in zip(*batches, strict=True)))


def calibrate(folds: list[HeldOut], references: ReferenceEmbeddings) -> Calibration:
    """Fit the map from scores to probabilities, and the thresholds for accepting them.

    Each of `folds` is a model, all of one kind, with labelled photos that it was not trained on.
    `references` are the embeddings by which photos unlike the training photos are recognised.
    """
    first = folds[0].classifier

    def batches(limit: int) -> Iterator[HeldOutBatch]:
        """Yield the predictions for about `limit` photos, with the same share of each fold."""
        share = limit / sum(len(fold.dataset) for fold in folds)
        for fold in folds:
            yield from fold.batches(max(1, int(share * len(fold.dataset))))

    return calibration.fit(batches, len(first.choices.pairs), not first.scores_are_logs, references)


def limit_promises(fitted: Calibration, answers: Judged) -> Calibration:
    """Return the calibration with no threshold vouching for more than `answers` show."""
    familiar = ~answers.unfamiliar
    tables = {}
    for i, kind in enumerate(KINDS):
        table = thresholds.limit_to_precision(
            getattr(fitted, kind).numpy(),
            answers.probabilities[familiar, i],
            answers.right[familiar, i],
        )
        tables[kind] = torch.from_numpy(table)
    return replace(fitted, **tables)
