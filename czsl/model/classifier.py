"""This module scores attribute-object pairs for images with a trained model, and ranks them.

Prediction, confidence calibration and the export to ONNX all use it, so they give the same answers.
"""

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
from czsl.trust import uncertainty
from czsl.trust.uncertainty import Calibration, Scored


class TopK(NamedTuple):
    """The best candidates for each image of a batch."""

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
    calibration: Calibration | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the scoring rule, the filter's threshold and the biases, for a JSON file."""
        return {
            "scoring": self.scoring.model_dump(),
            "threshold": self.threshold,
            "bias": self.bias,
        }

    def open_world(self, vocabulary: Vocabulary) -> Candidates:
        """Return every attribute-object pair as a candidate, with this rule's filter.

        The filter drops the pairs not seen in training whose feasibility (plausibility score) is
        under the rule's threshold. Names added to the vocabulary after training have no such score,
        so their pairs are always kept.
        """
        scores = np.full(vocabulary.shape, np.inf)
        if self.feasibility is not None:
            attributes, objects = self.feasibility.shape
            scores[:attributes, :objects] = self.feasibility
        thresholds = [] if self.threshold is None else [self.threshold]
        return candidates.open_world(vocabulary, scores, thresholds)


class CandidateSet:
    """The candidates of a world that pass its filter, with the seen ones first."""

    def __init__(self, world: Candidates, device: torch.device) -> None:
        kept = np.r_[: world.seen_count, world.starts[-1] : len(world.pairs)]
        self.vocabulary = world.vocabulary
        self.seen_count = world.seen_count
        self.pairs = world.pairs[kept]
        self.columns = torch.from_numpy(kept).to(device)  # among the world's pairs
        self.on_device = torch.from_numpy(self.pairs).to(device)
        self.unseen = (self.columns >= world.seen_count).float()

    def answers(self, scored: Scored, k: int, calibration: Calibration | None) -> TopK:
        """Return each image's `k` highest-scoring candidate pairs, with their scores.

        Given a `calibration`, the result also has their probabilities, the confidence that the top
        attribute, object and pair are right, and whether the image is unlike the training images.
        """
        scores, columns = scored.scores.topk(min(k, len(self.pairs)))
        if calibration is None:
            return TopK(scores, columns)
        probabilities = uncertainty.pair_probabilities(
            scored.logs, self.unseen, calibration.softmax
        )
        best = probabilities.gather(1, columns)
        odds = uncertainty.log_odds(probabilities, self.on_device, columns[:, 0])
        confidence = uncertainty.answer_probabilities(odds, best[:, 0], calibration.lines)
        return TopK(scores, columns, best, confidence, calibration.unfamiliar(scored.output))

    def runners_up(self, scores: Tensor) -> Tensor:
        """Return each image's second-best attribute and object index [B, 2].

        `scores` [B, P] are for the candidate pairs. The second-best attribute is that of the best
        pair with another attribute than the top pair's, and likewise for the object. If the
        candidates offer no other, the best is returned.
        """
        best = self.on_device[scores.argmax(1)]
        second = []
        for side, names in enumerate(self.on_device.unbind(1)):
            others = scores.masked_fill(names == best[:, side, None], -torch.inf)
            second.append(names[others.argmax(1)])
        return torch.stack(second, 1)


class Classifier:
    """A model under a decision rule, which scores images against a fixed set of candidates."""

    def __init__(
        self,
        model: Model,
        rule: DecisionRule,
        reuse: Prototypes | None = None,
        given: Candidates | None = None,
    ) -> None:
        """Prepare `model` to score candidate pairs under the scoring rule and bias of `rule`.

        The candidates are the `given` pairs, or else all attribute-object pairs. `reuse` has their
        text embeddings, if those are already computed.
        """
        self.model = model
        self.world = given or rule.open_world(model.vocabulary)
        self.choices = CandidateSet(self.world, model.runtime.device)
        self._bias = rule.bias["closed" if given else "open"]
        self._columns = torch.arange(len(self.world.pairs), device=model.runtime.device)
        self.prototypes = self._logarithmic = model.prototypes(
            self.world.pairs, reuse, rule.scoring
        )
        self.scores_are_logs = rule.scoring == rule.scoring.logarithmic()
        if not self.scores_are_logs:
            self._logarithmic = model.prototypes(
                self.world.pairs, self.prototypes, rule.scoring.logarithmic()
            )

    def unfiltered(self, inputs: Parts) -> Scored:
        """Score a batch against all candidate pairs, even those filtered out as implausible.

        `inputs` are pixels or features on the device. Return the scores [B, P] with the bias added
        to pairs not seen in training, log-scale scores for calibration, and the image embeddings.
        """
        model = self.model
        parts = model.encode(inputs)
        scores = self.world.add_unseen_bias(
            model(parts, self.prototypes), self._columns, self._bias
        )
        # The bias was chosen for the scores, and would be on another scale for other logs.
        logs = scores.float() if self.scores_are_logs else model(parts, self._logarithmic)
        return Scored(scores, logs, model.alignment.output(parts))

    def __call__(self, inputs: Parts) -> Scored:
        """Score a batch against the candidate pairs that pass the plausibility filter.

        `inputs` are pixels or features on the device. Return the scores [B, P] with the bias added
        to pairs not seen in training, log-scale scores for calibration, and the image embeddings.
        """
        scores, logs, output = self.unfiltered(inputs)
        columns = self.choices.columns
        return Scored(scores.index_select(1, columns), logs.index_select(1, columns), output)
