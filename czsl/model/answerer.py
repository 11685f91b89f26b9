"""From images to a saved model's answers. Prediction, calibration and the bundle all run this."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from czsl.evaluation import candidates
from czsl.evaluation.candidates import Candidates
from czsl.model import trust
from czsl.model.model import Model, Prototypes
from czsl.model.trust import Scored, Trust
from czsl.parts import Parts
from czsl.vocabulary import Vocabulary


class Answers(NamedTuple):
    scores: Tensor  # [B, k], the best first
    columns: Tensor  # [B, k], among the choices
    # A model that is not calibrated has none of these.
    probabilities: Tensor | None = None  # [B, k]
    confidence: Tensor | None = None  # [B, 3]: that the best attribute, object and pair are right
    unfamiliar: Tensor | None = None  # [B]


def open_world(model: Model, vocabulary: Vocabulary | None = None) -> Candidates:
    """With the model's filter, which keeps the pairs of any new words in `vocabulary`."""
    vocabulary = vocabulary or model.vocabulary
    feasibility, threshold = np.full(vocabulary.shape, np.inf), model.description.threshold
    if (known := model.fixed.graph.get("feasibility")) is not None:
        feasibility[: len(known), : known.shape[1]] = known.numpy()
    return candidates.open_world(vocabulary, feasibility, [] if threshold is None else [threshold])


class Choices:
    """The candidates of a world that pass its filter, with the seen ones first."""

    def __init__(self, world: Candidates, device: torch.device) -> None:
        kept = np.r_[: world.seen_count, world.starts[-1] : len(world.pairs)]
        self.vocabulary, self.seen_count = world.vocabulary, world.seen_count
        self.pairs, self.columns = world.pairs[kept], torch.from_numpy(kept).to(device)
        self.on_device = torch.from_numpy(self.pairs).to(device)
        self.unseen = (self.columns >= world.seen_count).float()

    def answers(self, scored: Scored, k: int, known: Trust | None) -> Answers:
        scores, columns = scored.scores.topk(min(k, len(self.pairs)))
        if known is None:
            return Answers(scores, columns)
        every = trust.pair_probabilities(scored.logs, self.unseen, known.softmax)
        best, odds = every.gather(1, columns), trust.log_odds(every, self.on_device, columns[:, 0])
        confidence = trust.answer_probabilities(odds, best[:, 0], known.lines)
        return Answers(scores, columns, best, confidence, known.unfamiliar(scored.output))


class Answerer:
    def __init__(
        self, model: Model, world: Candidates, bias: float, known: Prototypes | None = None
    ) -> None:
        """It takes its prompts from any `known` prototypes."""
        self.model, self.choices = model, Choices(world, model.runtime.device)
        self.prototypes = self._logarithmic = model.prototypes(world.pairs, known)
        self._shift = bias * self.choices.unseen.double()
        self.scores_are_logs = model.method.scoring == model.method.scoring.logarithmic()
        if not self.scores_are_logs:
            with model.logarithmic():
                self._logarithmic = model.prototypes(world.pairs, self.prototypes)

    def __call__(self, inputs: Parts) -> Scored:
        """Of pixels or features on the device."""
        model, columns = self.model, self.choices.columns
        parts = model.encode(inputs)
        # In float64, where the bias does not round small probabilities into ties.
        scores = model(parts, self.prototypes).index_select(1, columns).double() + self._shift
        logs = scores.float()
        if not self.scores_are_logs:
            with model.logarithmic():
                logs = model(parts, self._logarithmic).index_select(1, columns)
        return Scored(scores, logs, model.alignment.output(parts))
