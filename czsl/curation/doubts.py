"""How doubtful each label is, by models of fusion that were trained without its product."""

import math
from typing import NamedTuple

import numpy as np
import torch

from czsl.methods import Scoring
from czsl.methods.fusion import FusionParams
from czsl.model.classifier import Classifier, DecisionRule
from czsl.model.description import Settings
from czsl.pipeline.columns import RefitTask, RefitTasks
from czsl.training import cross_validation
from czsl.training.heldout_predictions import HeldOut

STEPS, LEAST_EPOCHS = 200, 3  # a longer training finds no more wrong labels


class Doubts(NamedTuple):
    """For each photo and each column: the attribute, the object, and then the tags."""

    leads: np.ndarray  # [N, C]: log-odds of the best other name over the label. −∞ without one.
    others: np.ndarray  # [N, C]: that name's index


def judge(columns: RefitTasks) -> Doubts:
    count, train = len(columns.draws), FusionParams().train
    epochs = min(train.epochs, max(LEAST_EPOCHS, math.ceil(STEPS * int(train.batch_size) / count)))
    short = train.model_copy(update={"epochs": epochs, "halve_every": math.ceil(epochs / 4)})
    settings = Settings(method="fusion", params=FusionParams(train=short))
    pair = _judged(columns.pair(settings), count)
    of_tags = [_judged(columns.tag(settings, tag), count) for tag in columns.tags]
    return Doubts(
        *(
            np.hstack([own, *(x[:, :1] for x in rest)])
            for own, *rest in zip(pair, *of_tags, strict=True)
        )
    )


def _judged(column: RefitTask, count: int) -> Doubts:
    found = Doubts(np.full((count, 2), -np.inf), np.zeros((count, 2), int))
    for fold in cross_validation.in_folds(column.build, column.rows, column.folds, None):
        answerer, vocabulary = (
            Classifier(fold.model, DecisionRule(Scoring())),
            fold.model.vocabulary,
        )
        order = vocabulary.index(answerer.choices.on_device).argsort()
        for scored, rows in HeldOut(answerer, fold.known, fold.rows).scored(count):
            grid = scored.logs[:, order].unflatten(1, vocabulary.shape).cpu()
            at = column.places[fold.places[rows]]
            for side, own in enumerate(torch.from_numpy(fold.rows.labels[rows]).split(1, 1)):
                logs = grid.logsumexp(2 - side)
                best, found.others[at, side] = logs.scatter(1, own, -torch.inf).max(1)
                found.leads[at, side] = best - logs.gather(1, own)[:, 0]
    return found
