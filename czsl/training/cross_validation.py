"""Cross-validation: models that each lack a fold of the photos predict that fold.

Their predictions hold unseen pairs at the rate at which new photos would. So they choose the
decision rule of a model that is trained on all photos, and they give its figures.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import special

from czsl.backbones.parts import Parts
from czsl.data.vocabulary import KINDS, WORLDS
from czsl.errors import CzslError
from czsl.evaluation import intervals
from czsl.evaluation.metrics import Summary
from czsl.methods import Scoring
from czsl.model.classifier import Classifier, DecisionRule
from czsl.model.dataset import Dataset
from czsl.model.model import Model
from czsl.training import heldout_predictions, validation
from czsl.training.heldout_predictions import HeldOut
from czsl.training.loop import fit
from czsl.training.train import reference_embeddings
from czsl.trust.uncertainty import ReferenceEmbeddings

NO_FOLD = -1  # marks a photo that every model is trained on, and that so gets no prediction

Builder = Callable[[Dataset], Model]  # from training images to an untrained model


class Refitted(NamedTuple):
    """A model that was trained on all photos, with the out-of-fold predictions that judge it."""

    model: Model
    rule: DecisionRule
    predictions: np.ndarray  # [N, 2]: each photo's, from a model that lacked it, or else NO_FOLD


class Fold(NamedTuple):
    """The photos of one fold, and a model that was trained on the other folds."""

    model: Model
    references: ReferenceEmbeddings
    dataset: Dataset
    indices: np.ndarray  # of its photos among all
    buffers: dict[str, torch.Tensor]  # what the method's `fit_on_validation` fitted on them


def train_folds(
    build: Builder, dataset: Dataset, folds: np.ndarray, state_file: Path | None
) -> list[Fold]:
    """Train one model for each fold, on the photos outside it, and return them all.

    `folds` [N] has each photo's fold number; a photo marked `NO_FOLD` is always trained on. Each
    model comes with its held-out photos. Values that a method fits on held-out photos, such as
    fusion's expert weights, are set to the mean of those fitted on any other folds.
    """
    trained = []
    for number in np.setdiff1d(folds, NO_FOLD):
        if (folds != number).sum() < 2:
            raise CzslError("There are too few products to cross-validate. Label more of them.")
        train = dataset.subset(np.flatnonzero(folds != number))
        model = build(train)
        fit(model, train, None, state_file and state_file.with_name(f"{state_file.name}-{number}"))
        indices = np.flatnonzero(folds == number)
        held_out = dataset.subset(indices).for_model(model).encoded(model)
        closed = model.vocabulary.grid("train")
        closed[tuple(held_out.labels.T)] = True
        validation.fit_buffers(model, held_out, closed)
        references = reference_embeddings(model, train, None)
        buffers = {name: model.method.get_buffer(name).clone() for name in model.method.validated}
        trained.append(Fold(model, references, held_out, indices, buffers))
    for fold in trained:  # so that no fold is judged by what was fitted on it
        others = [other.buffers for other in trained if other is not fold]
        _average_buffers(fold.model, others or [fold.buffers])
    return trained


def refit(
    build: Builder,
    dataset: Dataset,
    folds: np.ndarray,
    scoring: Scoring,
    ood_references: Parts | None,
    state_file: Path,
) -> Refitted:
    """Train a model on all photos, with its decision rule chosen by cross-validation.

    `folds` [N] has each photo's fold number. The out-of-fold predictions choose the bias added to
    pairs not seen in training, and calibrate the probabilities. Return the model, that rule, and
    each photo's out-of-fold attribute and object.
    """
    trained = train_folds(build, dataset, folds, state_file)

    def held_out(rule: DecisionRule) -> list[HeldOut]:
        return [HeldOut(Classifier(f.model, rule), f.references, f.dataset) for f in trained]

    summaries = map(_summarise, held_out(DecisionRule(scoring)))
    summary = Summary(*map(np.concatenate, zip(*summaries, strict=True)))
    indices = np.concatenate([fold.indices for fold in trained])
    vocabulary = trained[0].model.vocabulary
    bias = best_bias(summary, vocabulary.index(dataset.labels[indices]))
    predictions = np.full_like(dataset.labels, NO_FOLD)
    predictions[indices] = vocabulary.pairs_at(summary.predictions(bias))
    rule = DecisionRule(scoring, dict.fromkeys(WORLDS, bias))
    calibration = heldout_predictions.calibrate(held_out(rule), trained[0].references)
    buffers = [fold.buffers for fold in trained]
    trained.clear()  # which frees their towers

    model = build(dataset)
    fit(model, dataset, None, state_file)
    _average_buffers(model, buffers)
    references = reference_embeddings(model, dataset, ood_references)
    calibration = replace(calibration, **references._asdict())
    return Refitted(model, replace(rule, calibration=calibration), predictions)


def _average_buffers(model: Model, fitted: list[dict[str, torch.Tensor]]) -> None:
    """Set the method's validation-fitted tensors to their mean over folds, in place.

    These are the PyTorch buffers named in `method.validated`, such as fusion's expert weights.
    `fitted` has one dict of their values for each fold.
    """
    for name in model.method.validated:
        mean = torch.stack([buffers[name] for buffers in fitted]).mean(0)
        model.method.get_buffer(name).copy_(mean)


def _summarise(fold: HeldOut) -> Summary:
    """Score a fold's held-out photos, and return each one's best seen and unseen pair.

    A pair is seen if it occurs in training. The result has the index and the score of both.
    """
    batches = fold.scored(len(fold.dataset))
    return fold.classifier.world.summarise(scored.scores for scored, _ in batches)[0]


def best_bias(summary: Summary, truth: np.ndarray) -> float:
    """Return the bias to add to unseen pairs' scores that makes the most predictions right.

    `summary` has each photo's best pair among those seen in training and among the unseen, and
    `truth` [N] its true pair. Few photos decide the choice, so the count of right predictions is
    smoothed, and biases far from 0 are penalised.
    """
    finite = np.isfinite(summary.margin)
    margins = summary.margin[finite]
    if not margins.any():
        return 0.0
    gains = ((summary.unseen_pair == truth).astype(float) - (summary.seen_pair == truth))[finite]
    scale = np.abs(margins).mean()
    biases = scale * np.linspace(-2, 2, 129)
    width = scale / 2 / len(margins) ** 0.25
    right = np.array([gains @ special.expit((bias - margins) / width) for bias in biases])
    return float(biases[np.argmax(right - np.abs(biases / scale))])


def figures(dataset: Dataset, predictions: np.ndarray) -> dict[str, dict[str, Any]]:
    """Return the out-of-fold accuracy, in percent, of the attribute, the object and the pair.

    `predictions` [N, 2] has each photo's attribute and object; rows of `NO_FOLD` are skipped. Each
    result has the `accuracy`, its 95% interval from `low` to `high`, the number of `photos`, and
    `majority`, the accuracy of always predicting the commonest label.
    """
    assert dataset.products is not None
    predicted = predictions[:, 0] != NO_FOLD
    by_kind = {}
    for kind, sides in zip(KINDS, ([0], [1], [0, 1]), strict=True):
        truth = dataset.labels[predicted][:, sides]
        right = (predictions[predicted][:, sides] == truth).all(1)
        accuracy, low, high = intervals.accuracy(right, dataset.products[predicted])
        names, counts = np.unique(dataset.labels[:, sides], axis=0, return_counts=True)
        majority = 100 * float((truth == names[counts.argmax()]).all(1).mean())
        values = {"accuracy": accuracy, "low": low, "high": high, "majority": majority}
        by_kind[kind] = {key: round(x, 2) for key, x in values.items()} | {"photos": len(truth)}
    return by_kind
