"""Cross-validation: models that each lack a fold of the photos predict that fold.

Their predictions choose the decision rule of a model that is trained on all photos, and they give
its figures. Product folds stand for new photos like the labelled ones, and pair folds for new
photos of pairs that nobody has labelled.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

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
from czsl.training.folds import Fold, Folds
from czsl.training.heldout_predictions import HeldOut, Judged
from czsl.training.loop import fit
from czsl.training.train import reference_embeddings
from czsl.training.unseen_bias import UNSEEN_SHARE, Outcomes, choose_bias
from czsl.trust import acceptance
from czsl.trust.uncertainty import Calibration, ReferenceEmbeddings

NO_FOLD = -1  # marks a photo that no fold holds out, and that so gets no prediction
MAX_REPEATS = 3  # of a photo in a sample, so that no one wrong label decides the thresholds

Builder = Callable[[Dataset], Model]  # from training images to an untrained model


class Refitted(NamedTuple):
    """A model that was trained on all photos, with the out-of-fold predictions that judge it."""

    model: Model
    rule: DecisionRule
    # These are [N, 2], with NO_FOLD for a photo that has no such prediction.
    predictions: np.ndarray  # each photo's, from a model that lacked its product
    unseen_predictions: np.ndarray  # from a model that also lacked every photo of its pair
    acceptance: dict[str, Any]  # what its thresholds accept of the product folds' photos


class FoldModel(NamedTuple):
    """The held-out photos of one fold, and a model that was trained without them."""

    model: Model
    references: ReferenceEmbeddings
    dataset: Dataset
    indices: np.ndarray  # of its photos among all

    def subset(self, rows: np.ndarray) -> "FoldModel":
        """Return the same model with only the held-out photos at `rows`."""
        return self._replace(dataset=self.dataset.subset(rows), indices=self.indices[rows])

    def of_unseen_pairs(self) -> "FoldModel":
        """Return the same model with only the held-out photos of pairs that it never saw.

        A photo is left out if the model never saw its attribute or its object either.
        """
        seen = self.model.vocabulary.grid("train")
        is_composable = np.outer(seen.any(1), seen.any(0)) & ~seen
        return self.subset(np.flatnonzero(is_composable[tuple(self.dataset.labels.T)]))

    def sample(self, count: float) -> "FoldModel":
        """Return the same model with up to `count` of its photos, each at most `MAX_REPEATS` times.

        They are spread over the pairs as evenly as that allows, since a pair that nobody has
        labelled is more like a rare pair than a common one.
        """
        rows = np.tile(np.arange(len(self.dataset)), MAX_REPEATS)
        ranks = self.model.vocabulary.rank_within_pair(self.dataset.labels[rows])
        return self.subset(rows[np.argsort(ranks, kind="stable")[: math.ceil(count)]])

    def under(self, rule: DecisionRule) -> HeldOut:
        """Return the held-out photos with the model as a classifier that applies `rule`."""
        return HeldOut(Classifier(self.model, rule), self.references, self.dataset)


def train_folds(
    build: Builder, dataset: Dataset, folds: list[Fold], state_file: Path | None = None
) -> list[FoldModel]:
    """Train one model for each fold, and return each with its held-out photos."""
    trained = []
    for number, fold in enumerate(folds):
        if len(fold.train) < 2:
            raise CzslError("There are too few products to cross-validate. Label more of them.")
        train = dataset.subset(fold.train)
        model = build(train)
        fit(model, train, None, state_file and state_file.with_name(f"{state_file.name}-{number}"))
        held_out = dataset.subset(fold.held_out).for_model(model).encoded(model)
        references = reference_embeddings(model, train, None)
        trained.append(FoldModel(model, references, held_out, fold.held_out))
    return trained


def fit_buffers(folds: list[FoldModel]) -> dict[str, torch.Tensor]:
    """Fit on each fold what the method fits on held-out photos, and return the means by name.

    These are the PyTorch buffers named in `method.validated`, such as fusion's expert weights. Each
    fold's model is left with the mean of the other folds' values, so that no fold is judged by what
    was fitted on it.
    """
    for fold in folds:
        closed = fold.model.vocabulary.grid("train")
        closed[tuple(fold.dataset.labels.T)] = True
        validation.fit_buffers(fold.model, fold.dataset, closed)
    means = {}
    for name in folds[0].model.method.validated:
        buffers = [fold.model.method.get_buffer(name) for fold in folds]
        total = torch.stack(buffers).sum(0)
        means[name] = total / len(folds)
        if len(folds) > 1:
            for buffer in buffers:
                buffer.copy_((total - buffer) / (len(folds) - 1))
    return means


def refit(
    build: Builder,
    dataset: Dataset,
    folds: Folds,
    scoring: Scoring,
    ood_references: Parts | None,
    state_file: Path,
) -> Refitted:
    """Train a model on all photos, with its decision rule chosen by cross-validation.

    The out-of-fold predictions choose the bias added to pairs not seen in training, and calibrate
    the probabilities and the thresholds. Return the model, that rule, and those predictions.
    """
    trained = train_folds(build, dataset, [*folds.products, *folds.pairs], state_file)
    by_product, by_pair = trained[: len(folds.products)], trained[len(folds.products) :]
    buffers = fit_buffers(by_pair or by_product)
    if by_pair:
        for fold in by_product:
            fold.model.method.load_state_dict(buffers, strict=False)
    withheld = [x for x in map(FoldModel.of_unseen_pairs, by_pair) if len(x.dataset)]

    on_labelled = _outcomes(by_product, scoring)
    on_withheld = _outcomes(withheld, scoring) if withheld else None
    bias = choose_bias(on_labelled, on_withheld)
    rule = DecisionRule(scoring, dict.fromkeys(WORLDS, bias))

    def predictions(folds: list[FoldModel], outcomes: Outcomes | None) -> np.ndarray:
        """Return each photo's predicted pair [N, 2] under the bias, or NO_FOLD if it has none."""
        pairs = np.full_like(dataset.labels, NO_FOLD)
        if outcomes:
            indices = np.concatenate([fold.indices for fold in folds])
            pairs[indices] = folds[0].model.vocabulary.pairs_at(outcomes.summary.predictions(bias))
        return pairs

    answers = predictions(by_product, on_labelled), predictions(withheld, on_withheld)
    calibration, judged = _calibrate(by_product, withheld, rule)
    del trained, by_product, by_pair, withheld  # which frees their towers

    model = build(dataset)
    fit(model, dataset, None, state_file)
    model.method.load_state_dict(buffers, strict=False)
    references = reference_embeddings(model, dataset, ood_references)
    calibration = replace(calibration, **references._asdict())
    return Refitted(
        model,
        replace(rule, calibration=calibration),
        *answers,
        acceptance.measure(calibration, *judged),
    )


def _outcomes(folds: list[FoldModel], scoring: Scoring) -> Outcomes:
    """Score the folds' held-out photos, and return each one's best pairs and its true pair."""
    summaries = []
    for fold in folds:
        held_out = fold.under(DecisionRule(scoring))
        batches = (scored.scores for scored, _ in held_out.scored(len(fold.dataset)))
        summaries.append(held_out.classifier.world.summarise(batches)[0])
    labels = np.concatenate([fold.dataset.labels for fold in folds])
    summary = Summary(*map(np.concatenate, zip(*summaries, strict=True)))
    return Outcomes(summary, folds[0].model.vocabulary.index(labels))


def _calibrate(
    by_product: list[FoldModel], withheld: list[FoldModel], rule: DecisionRule
) -> tuple[Calibration, Judged]:
    """Fit the probabilities and thresholds for a mix with `UNSEEN_SHARE` of withheld pairs' photos.

    New photos will show only a few unlabelled pairs, which may be harder than the average. So a
    threshold's precision must also hold when all of that share comes from any one fold. Return the
    calibration, and the answers for the photos of the product folds under it.
    """
    labelled = [fold.under(rule) for fold in by_product]
    odds = UNSEEN_SHARE / (1 - UNSEEN_SHARE)
    count = odds * sum(len(fold.dataset) for fold in labelled)
    unseen = [fold.sample(count / len(withheld)).under(rule) for fold in withheld]
    calibration = heldout_predictions.calibrate([*labelled, *unseen], by_product[0].references)
    on_labelled = Judged.joined(fold.judged(calibration) for fold in labelled)
    for fold in withheld:
        on_unseen = fold.sample(odds * len(on_labelled.right)).under(rule).judged(calibration)
        mix = Judged.joined([on_labelled, on_unseen])
        calibration = heldout_predictions.limit_promises(calibration, mix)
    return calibration, on_labelled


def figures(dataset: Dataset, refitted: Refitted, counted: np.ndarray) -> dict[str, dict[str, Any]]:
    """Return the out-of-fold accuracy, in percent, of the attribute, the object and the pair.

    Each result has the `accuracy`, its 95% interval from `low` to `high`, the number of `photos`,
    and `majority`, the accuracy of always predicting the commonest label. If pairs were withheld,
    `unseen`, `unseen_low` and `unseen_high` give the accuracy on those, and its interval.
    Only the photos that the mask `counted` [N] marks give the first accuracy, if it marks any.
    """
    assert dataset.products is not None
    labels = dataset.labels
    predicted = refitted.predictions[:, 0] != NO_FOLD
    if (predicted & counted).any():
        predicted &= counted
    withheld = refitted.unseen_predictions[:, 0] != NO_FOLD
    by_kind = {}
    for kind, sides in zip(KINDS, ([0], [1], [0, 1]), strict=True):
        right = (refitted.predictions == labels)[predicted][:, sides].all(1)
        accuracy, low, high = intervals.accuracy(right, dataset.products[predicted])
        names, counts = np.unique(labels[:, sides], axis=0, return_counts=True)
        majority = 100 * float(
            (labels[predicted][:, sides] == names[counts.argmax()]).all(1).mean()
        )
        values = {"accuracy": accuracy, "low": low, "high": high, "majority": majority}
        if withheld.any():  # A pair's photos are right or wrong together, so it is one trial.
            right = (refitted.unseen_predictions == labels)[withheld][:, sides].all(1)
            pairs = refitted.model.vocabulary.index(labels[withheld])
            estimate = intervals.accuracy(right, pairs, at_most=len(np.unique(pairs)))
            values |= zip(("unseen", "unseen_low", "unseen_high"), estimate, strict=True)
        rounded = {key: round(x, 2) for key, x in values.items()}
        by_kind[kind] = rounded | {"photos": int(predicted.sum())}
    return by_kind
