"""Cross-validation: models that each lack a fold of the photos answer for that fold.

Their answers hold unseen pairs at the rate at which new photos would. So they choose the policy of
a model that is trained on all photos, and they are its figures.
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
from czsl.trust.trust import ReferenceEmbeddings

UNJUDGED = -1


class Crossed(NamedTuple):
    model: Model  # trained on all photos
    policy: DecisionRule
    answers: np.ndarray  # [N, 2]: each photo's, from a model that lacked it, or else UNJUDGED


class Fold(NamedTuple):
    model: Model  # trained on the other folds
    known: ReferenceEmbeddings
    rows: Dataset
    places: np.ndarray  # of its rows among all
    fitted: dict[str, torch.Tensor]  # the buffers that its rows would choose


def in_folds(
    build: Callable[[Dataset], Model], rows: Dataset, folds: np.ndarray, scratch: Path | None
) -> list[Fold]:
    """`folds` [N] has each photo's fold, or UNJUDGED for one that every model is trained on."""
    found = []
    for fold in np.setdiff1d(folds, UNJUDGED):
        if (folds != fold).sum() < 2:
            raise CzslError("There are too few products to cross-validate. Label more of them.")
        model = build(rest := rows.subset(np.flatnonzero(folds != fold)))
        fit(model, rest, None, scratch and scratch.with_name(f"{scratch.name}-{fold}"))
        held = rows.subset(own := np.flatnonzero(folds == fold)).encoded(model)
        closed = model.vocabulary.grid("train")
        closed[tuple(held.labels.T)] = True
        validation.fit_buffers(model, held, closed)
        found.append(
            Fold(model, heldout_predictions.known(model, rest, None), held, own, _buffers(model))
        )
    for one in found:  # so that no fold is judged by what it has fitted
        _set_buffers(one.model, [f.fitted for f in found if f is not one] or [one.fitted])
    return found


def refit(
    build: Callable[[Dataset], Model],
    rows: Dataset,
    folds: np.ndarray,
    scoring: Scoring,
    decoys: Callable[[Model], Parts | None],
    scratch: Path,
) -> Crossed:
    parts = in_folds(build, rows, folds, scratch)

    def under(policy: DecisionRule) -> list[HeldOut]:
        return [HeldOut(Classifier(own.model, policy), own.known, own.rows) for own in parts]

    summary = Summary(
        *map(np.concatenate, zip(*map(_summary, under(DecisionRule(scoring))), strict=True))
    )
    judged, vocabulary = np.concatenate([own.places for own in parts]), parts[0].model.vocabulary
    bias = best_bias(summary, vocabulary.index(rows.labels[judged]))
    answers = np.full_like(rows.labels, UNJUDGED)
    answers[judged] = vocabulary.pairs_at(summary.predictions(bias))
    policy = DecisionRule(scoring, dict.fromkeys(WORLDS, bias))
    trust = heldout_predictions.calibrate(under(policy), parts[0].known)
    fitted = [own.fitted for own in parts]
    parts.clear()  # and their towers

    fit(model := build(rows), rows, None, scratch)
    _set_buffers(model, fitted)
    trust = replace(trust, **heldout_predictions.known(model, rows, decoys(model))._asdict())
    return Crossed(model, replace(policy, trust=trust), answers)


def _buffers(model: Model) -> dict[str, torch.Tensor]:
    return {name: model.method.get_buffer(name).clone() for name in model.method.validated}


def _set_buffers(model: Model, fitted: list[dict[str, torch.Tensor]]) -> None:
    for name in model.method.validated:
        model.method.get_buffer(name).copy_(torch.stack([own[name] for own in fitted]).mean(0))


def _summary(part: HeldOut) -> Summary:
    batches = part.scored(len(part.rows.labels))
    return part.answerer.world.summarise(scored.scores for scored, _ in batches)[0]


def best_bias(summary: Summary, truth: np.ndarray) -> float:
    """The one under which most answers are right. It is smoothed, since few photos decide it."""
    finite = np.isfinite(summary.margin)
    gains = ((summary.unseen_pair == truth) / 1 - (summary.seen_pair == truth))[finite]
    if not finite.any() or not (scale := np.abs(margins := summary.margin[finite]).mean()):
        return 0.0
    biases, width = scale * np.linspace(-2, 2, 129), scale / 2 / len(margins) ** 0.25
    right = np.array([gains @ special.expit((bias - margins) / width) for bias in biases])
    return float(biases[np.argmax(right - np.abs(biases / scale))])


def figures(rows: Dataset, answers: np.ndarray) -> dict[str, dict[str, Any]]:
    """For each of the KINDS, in percent. `majority` is for always giving the commonest name."""
    judged = answers[:, 0] != UNJUDGED
    assert rows.products is not None
    found = {}
    for kind, sides in zip(KINDS, ([0], [1], [0, 1]), strict=True):
        truth, (names, counts) = (
            rows.labels[judged][:, sides],
            np.unique(rows.labels[:, sides], axis=0, return_counts=True),
        )
        estimate = intervals.accuracy(
            (answers[judged][:, sides] == truth).all(1), rows.products[judged]
        )
        majority = 100 * float((truth == names[counts.argmax()]).all(1).mean())
        values = zip(("accuracy", "low", "high", "majority"), (*estimate, majority), strict=True)
        found[kind] = {key: round(value, 2) for key, value in values} | {"photos": len(truth)}
    return found
