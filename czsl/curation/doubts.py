"""How doubtful each label is, by models of fusion that were trained without its product."""

import math
from typing import NamedTuple

import numpy as np
import torch

from czsl.methods import Scoring
from czsl.methods.fusion import FusionParams
from czsl.model.classifier import DecisionRule
from czsl.model.description import Settings
from czsl.pipeline.refit_tasks import RefitTask, RefitTasks
from czsl.training import cross_validation

# A longer training finds no more wrong labels.
STEPS = 200
MIN_EPOCHS = 3


class Doubts(NamedTuple):
    """The best other name for each photo in each column: attribute, object, and then the tags."""

    leads: np.ndarray  # [N, C]: log-odds of that name over the label. −∞ without a label.
    others: np.ndarray  # [N, C]: that name's index


def judge(tasks: RefitTasks) -> Doubts:
    """Return each label's likeliest alternative, and that alternative's log-odds over the label.

    Both are [N, C], for N photos and the label columns: attribute, object and extra ones such as
    gender. They come from cross-validating a short training of the `fusion` method. Positive
    log-odds suggest that the label is wrong.
    """
    count = len(tasks.dataset)
    train = FusionParams().train
    enough = max(MIN_EPOCHS, math.ceil(STEPS * int(train.batch_size) / count))
    epochs = min(int(train.epochs), enough)
    short = train.model_copy(update={"epochs": epochs, "halve_every": math.ceil(epochs / 4)})
    settings = Settings(method="fusion", params=FusionParams(train=short))
    pair = _doubts(tasks.pair(settings), count)
    tags = [_doubts(tasks.tag(settings, tag), count) for tag in tasks.tags]
    return Doubts(
        np.hstack([pair.leads, *(tag.leads[:, :1] for tag in tags)]),
        np.hstack([pair.others, *(tag.others[:, :1] for tag in tags)]),
    )


def _doubts(task: RefitTask, count: int) -> Doubts:
    """Cross-validate one task, and return how likely its attribute and object labels are wrong.

    The result has two arrays [count, 2], with a row for each photo of the data set: the log-odds of
    the best other name over the label, and that name's index. Photos that no fold scores get
    log-odds of −∞.
    """
    doubts = Doubts(np.full((count, 2), -np.inf), np.zeros((count, 2), int))
    folds = cross_validation.train_folds(task.build, task.dataset, task.folds.products)
    cross_validation.fit_buffers(folds)
    for fold in folds:
        held_out = fold.under(DecisionRule(Scoring()))
        vocabulary = fold.model.vocabulary
        order = vocabulary.index(held_out.classifier.choices.on_device).argsort()
        for scored, indices in held_out.scored(count):
            grid = scored.logs[:, order].unflatten(1, vocabulary.shape).cpu()
            rows = task.indices[fold.indices[indices]]
            labels = torch.from_numpy(fold.dataset.labels[indices])
            for side, label in enumerate(labels.split(1, 1)):
                logs = grid.logsumexp(2 - side)
                best, doubts.others[rows, side] = logs.scatter(1, label, -torch.inf).max(1)
                doubts.leads[rows, side] = best - logs.gather(1, label)[:, 0]
    return doubts
