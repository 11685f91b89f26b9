"""A trained model's answers for labelled photos, in the form that czsl/trust fits and measures."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.parts import Parts
from czsl.model.classifier import Classifier
from czsl.model.dataset import Dataset, in_batches
from czsl.model.model import Model
from czsl.trust import acceptance, calibration
from czsl.trust.calibration import HeldOutBatch
from czsl.trust.trust import Calibration, ReferenceEmbeddings, Scored

REFERENCES = 4096


@torch.no_grad()
def known(model: Model, rows: Dataset, decoys: Parts | None) -> ReferenceEmbeddings:
    """The embeddings of the decoys, and of training photos: one of each pair, then more."""

    def unit(parts: Parts) -> Tensor:
        return F.normalize(model.alignment.output(model.encode(parts)), dim=1)

    chosen = np.sort(
        np.argsort(model.vocabulary.rank_within_pair(rows.labels), kind="stable")[:REFERENCES]
    )
    references = unit(rows.tuned_features(model, chosen))
    return ReferenceEmbeddings(references.half(), unit(decoys) if decoys else references[:0])


class HeldOut(NamedTuple):
    """Photos, and a model that was not trained on them."""

    answerer: Classifier
    known: ReferenceEmbeddings
    rows: Dataset

    @torch.no_grad()
    def scored(self, most: int) -> Iterator[tuple[Scored, np.ndarray]]:
        """Batches of at most so many evenly spaced photos, with their indices."""
        model, chosen = self.answerer.model, self.rows.spaced(most)
        inputs, _ = self.rows.sample(model, most)
        for batch in in_batches(model, inputs, len(self.answerer.choices.pairs)):
            yield self.answerer(batch), chosen[: batch.count]
            chosen = chosen[batch.count :]

    def right(self, best: Tensor, indices: np.ndarray) -> Tensor:
        """[B, 3]: whether the answer of each kind is right, given its column."""
        sides = self.answerer.choices.pairs[best.cpu().numpy()] == self.rows.labels[indices]
        return torch.from_numpy(np.column_stack([sides, sides.all(1)]))

    def trials(self, most: int) -> Iterator[HeldOutBatch]:
        choices, vocabulary = self.answerer.choices, self.answerer.model.vocabulary
        for scored, indices in self.scored(most):
            labels, best = self.rows.labels[indices], scored.scores.argmax(1)
            products = indices if self.rows.products is None else self.rows.products[indices]
            is_seen = vocabulary.grid("train")[tuple(labels.T)]
            clusters = np.where(is_seen, -1 - products, vocabulary.index(labels))
            answer = best, self.right(best, indices), self.known.familiarity(scored.output)
            units = map(torch.from_numpy, (products, clusters))
            yield HeldOutBatch(scored.logs, choices.on_device, choices.unseen, *answer, *units)

    def accepted(self, trust: Calibration) -> dict[str, Any]:
        found, trust = [], trust.to(self.answerer.model.runtime.device)
        for scored, indices in self.scored(calibration.MOST_IMAGES):
            _, best, _, sure, odd = self.answerer.choices.answers(scored, 1, trust)
            found.append((sure, self.right(best[:, 0], indices), odd))
        arrays = (torch.cat(part).cpu().numpy() for part in zip(*found, strict=True))
        return acceptance.measure(trust, *arrays)


def calibrate(parts: list[HeldOut], known: ReferenceEmbeddings) -> Calibration:
    """For the model that knows these photos, from the answers of models like it."""
    first = parts[0].answerer

    def trials(most: int) -> Iterator[HeldOutBatch]:
        return (trial for part in parts for trial in part.trials(max(1, most // len(parts))))

    return calibration.fit(trials, len(first.choices.pairs), not first.scores_are_logs, known)
