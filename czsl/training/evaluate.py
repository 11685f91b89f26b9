"""Choosing a trained model's decision rule on val, and measuring it on test."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from czsl.config.params import Evaluation
from czsl.data.vocabulary import Vocabulary
from czsl.evaluation import adaptation, candidates, protocol, results
from czsl.evaluation.candidates import Candidates
from czsl.formats.artifacts import read_arrays, read_metadata
from czsl.methods import Scoring
from czsl.model import dataset
from czsl.model.classifier import Classifier, DecisionRule
from czsl.model.dataset import Dataset
from czsl.model.model import Model, Prototypes
from czsl.training import heldout_predictions
from czsl.training.heldout_predictions import HeldOut
from czsl.trust.uncertainty import ReferenceEmbeddings


class FilterScores(NamedTuple):
    """The feasibility of every pair, by which the open-world filter drops some."""

    scores: np.ndarray  # [A, O]
    file: str | None = None  # the name and hash of their file. None: they are the text tower's.

    @classmethod
    def read(cls, path: Path) -> "FilterScores":
        """Read each pair's plausibility score [A, O] from the graph stage's output file."""
        return cls(read_arrays(path)["feasibility"], read_metadata(path).get("file"))


@dataclass(frozen=True)
class Validated:
    """A model with the bias and the filter that are best for it on val."""

    model: Model
    rule: DecisionRule
    open_world: Candidates
    prototypes: Prototypes  # of the open world
    val: Dataset
    selections: dict[str, protocol.Selection]  # for each world


class Evaluated(NamedTuple):
    """A model's results on val and test, for each world."""

    worlds: dict[str, protocol.World]
    transductive: dict[str, protocol.World] | None  # after test-time adaptation, if that is on
    test: Dataset

    def metrics(self) -> dict[str, Any]:
        """Return the main val and test metrics, rounded, as metrics/<method>.json has them.

        Results after test-time adaptation, if there are any, are under "transductive".
        """
        metrics = results.headline(self.worlds)
        if self.transductive:
            metrics["transductive"] = results.headline(self.transductive)
        return metrics


def choose_rule(
    model: Model, scoring: Scoring, val: Dataset, feasibility: FilterScores, options: Evaluation
) -> Validated:
    """Choose on `val` the bias added to unseen pairs, and the plausibility threshold.

    One bias is chosen for the closed world (the pairs of train and val compete) and one for the
    open world (all pairs do). In the open world, unseen pairs whose `feasibility` is under the
    threshold are dropped. Return the model with these choices and their results on val.
    """
    open_world = _open_world(model.vocabulary, feasibility, options)
    val = val.for_model(model).encoded(model)
    prototypes = model.prototypes(open_world.pairs)
    scores = score_splits(model, prototypes, {"val": val}, scoring)
    selections = protocol.select(scores, open_world, val.labels)
    bias = {world: selection.result.bias for world, selection in selections.items()}
    rule = DecisionRule(scoring, bias, selections["open"].threshold, feasibility.scores)
    return Validated(model, rule, open_world, prototypes, val, selections)


def calibrate_rule(validated: Validated, references: ReferenceEmbeddings) -> DecisionRule:
    """Return the model's decision rule with a calibration fitted on the validation images.

    The calibration turns scores into probabilities, and sets how confident a prediction must be to
    be accepted. `references` are the embeddings by which unfamiliar photos are recognised.
    """
    classifier = Classifier(validated.model, validated.rule, validated.prototypes)
    held_out = HeldOut(classifier, references, validated.val)
    calibration = heldout_predictions.calibrate([held_out], references)
    return replace(validated.rule, calibration=calibration)


def evaluate_on_test(validated: Validated, test: Dataset, options: Evaluation) -> Evaluated:
    """Return the model's results on `test`, with the bias and pair filter chosen on val.

    It is measured in the closed world (the pairs of train and test compete) and in the open world
    (all pairs do). With `options.adapt`, it is also measured with a prior over pairs that is
    estimated from the unlabelled images.
    """
    model, open_world = validated.model, validated.open_world
    scoring = validated.rule.scoring
    test = test.for_model(model).encoded(model)
    splits = {"val": validated.val, "test": test}
    scores = score_splits(model, validated.prototypes, splits, scoring)
    worlds = protocol.apply(scores, open_world, validated.selections, test.labels, options.top_k)
    transductive = None
    if options.adapt:  # the figures above and the saved model stay inductive
        scores = score_splits(model, validated.prototypes, splits, scoring.logarithmic())
        labels = {name: split.labels for name, split in splits.items()}
        adapted = adaptation.with_adapted_prior(scores, open_world)
        transductive = protocol.evaluate(adapted, open_world, labels, top_k=1)
    return Evaluated(worlds, transductive, test)


def score_splits(
    model: Model, prototypes: Prototypes, splits: dict[str, Dataset], scoring: Scoring
) -> protocol.Scores:
    """Return a function from candidate pairs and a split's name to batches of scores [B, P].

    It runs `model` on that dataset of `splits`, under the rule `scoring`. The candidates must be
    among the pairs whose text embeddings are in `prototypes`.
    """
    return lambda world, split: dataset.scores(
        model, splits[split].stream(model), model.prototypes(world.pairs, prototypes, scoring)
    )


def _open_world(
    vocabulary: Vocabulary, feasibility: FilterScores, options: Evaluation
) -> Candidates:
    """Return all attribute-object pairs as candidates, with plausibility thresholds to try.

    There are thresholds only if `options.filter` is on and val has pairs not seen in training. Val
    must also have enough such pairs, unless the scores come from the user's own file or
    `options.filter_may_drop` is above 0.
    """
    thresholds = []
    acts = feasibility.file or options.filter_may_drop or candidates.can_filter(vocabulary)
    if options.filter and acts and len(vocabulary.unseen("val")):
        thresholds = candidates.even_thresholds(
            vocabulary, feasibility.scores, options.filter_may_drop
        )
    return candidates.open_world(vocabulary, feasibility.scores, thresholds)
