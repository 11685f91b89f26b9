"""From images to a saved model's answers. Prediction, calibration and the bundle all run this."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from czsl.backbones.parts import Parts
from czsl.data.vocabulary import WORLDS, Vocabulary
from czsl.evaluation import candidates
from czsl.evaluation.candidates import Candidates
from czsl.methods import Scoring
from czsl.model.model import Model, Prototypes
from czsl.trust import trust
from czsl.trust.trust import Calibration, Scored


class TopK(NamedTuple):
    scores: Tensor  # [B, k], the best first
    columns: Tensor  # [B, k], among the choices
    # A model that is not calibrated has none of these.
    probabilities: Tensor | None = None  # [B, k]
    confidence: Tensor | None = None  # [B, 3]: that the best attribute, object and pair are right
    unfamiliar: Tensor | None = None  # [B]


@dataclass(frozen=True)
class DecisionRule:
    """How scores become answers. It is chosen on held-out photos, and `Classifier` applies it."""

    scoring: Scoring
    bias: Mapping[str, float] = field(default_factory=lambda: dict.fromkeys(WORLDS, 0.0))
    threshold: float | None = None  # of the open-world filter
    feasibility: np.ndarray | None = None  # [A, O], which the threshold is for
    trust: Calibration | None = None

    def described(self) -> dict[str, Any]:
        """Without its arrays."""
        return {
            "scoring": self.scoring.model_dump(),
            "threshold": self.threshold,
            "bias": self.bias,
        }

    def open_world(self, vocabulary: Vocabulary) -> Candidates:
        """The filter keeps the pairs of any new words at the end of the vocabulary."""
        scores = np.full(vocabulary.shape, np.inf)
        if (known := self.feasibility) is not None:
            scores[: len(known), : known.shape[1]] = known
        thresholds = [] if self.threshold is None else [self.threshold]
        return candidates.open_world(vocabulary, scores, thresholds)


class CandidateSet:
    """The candidates of a world that pass its filter, with the seen ones first."""

    def __init__(self, world: Candidates, device: torch.device) -> None:
        kept = np.r_[: world.seen_count, world.starts[-1] : len(world.pairs)]
        self.vocabulary, self.seen_count = world.vocabulary, world.seen_count
        self.pairs, self.columns = world.pairs[kept], torch.from_numpy(kept).to(device)
        self.on_device = torch.from_numpy(self.pairs).to(device)
        self.unseen = (self.columns >= world.seen_count).float()

    def answers(self, scored: Scored, k: int, known: Calibration | None) -> TopK:
        scores, columns = scored.scores.topk(min(k, len(self.pairs)))
        if known is None:
            return TopK(scores, columns)
        every = trust.pair_probabilities(scored.logs, self.unseen, known.softmax)
        best, odds = every.gather(1, columns), trust.log_odds(every, self.on_device, columns[:, 0])
        confidence = trust.answer_probabilities(odds, best[:, 0], known.lines)
        return TopK(scores, columns, best, confidence, known.unfamiliar(scored.output))

    def runners_up(self, scores: Tensor) -> Tensor:
        """[B, 2]: the next best attribute and object or, where there is none, the answer's."""
        best, found = self.on_device[scores.argmax(1)], []
        for side, names in enumerate(self.on_device.unbind(1)):
            found.append(
                names[scores.masked_fill(names == best[:, side, None], -torch.inf).argmax(1)]
            )
        return torch.stack(found, 1)


class Classifier:
    def __init__(
        self,
        model: Model,
        policy: DecisionRule,
        known: Prototypes | None = None,
        given: Candidates | None = None,
    ) -> None:
        """In the open world, or among `given` pairs. It takes its prompts from any `known`."""
        self.model, self.world = model, given or policy.open_world(model.vocabulary)
        self.choices = CandidateSet(self.world, model.runtime.device)
        self._bias, rule = policy.bias["closed" if given else "open"], policy.scoring
        self._columns = torch.arange(len(self.world.pairs), device=model.runtime.device)
        self.prototypes = self._logarithmic = model.prototypes(self.world.pairs, known, rule)
        self.scores_are_logs = rule == rule.logarithmic()
        if not self.scores_are_logs:
            self._logarithmic = model.prototypes(
                self.world.pairs, self.prototypes, rule.logarithmic()
            )

    def unfiltered(self, inputs: Parts) -> Scored:
        """For all of the world's pairs, from pixels or features on the device."""
        model, parts = self.model, self.model.encode(inputs)
        scores = self.world.biased(model(parts, self.prototypes), self._columns, self._bias)
        # The bias was chosen for the scores, and would be on another scale for other logs.
        logs = scores.float() if self.scores_are_logs else model(parts, self._logarithmic)
        return Scored(scores, logs, model.alignment.output(parts))

    def __call__(self, inputs: Parts) -> Scored:
        """For the choices."""
        scores, logs, output = self.unfiltered(inputs)
        columns = self.choices.columns
        return Scored(scores.index_select(1, columns), logs.index_select(1, columns), output)
