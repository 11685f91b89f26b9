"""How likely each label is to be wrong, by models of fusion that lacked its product in training."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize, special

from czsl.methods import Scoring
from czsl.methods.fusion import FusionParams
from czsl.model.classifier import DecisionRule
from czsl.model.description import Settings
from czsl.pipeline.refit_tasks import RefitTask, RefitTasks
from czsl.training import cross_validation

# A longer training finds no more wrong labels.
STEPS = 200
MIN_EPOCHS = 3
MISTAKE_RATE = 0.05  # the share of a column's labels that is taken to be wrong, before any evidence
MIN_EXAMPLES = 5  # A model that trained on fewer photos of a name cannot judge it.
MAX_TEMPERATURE_PHOTOS = 5000


class Doubts(NamedTuple):
    """The doubt about each photo's label in each column: attribute, object, and then the tags."""

    odds: np.ndarray  # [N, C]: the log-odds that the label is wrong. −∞ without a label.
    others: np.ndarray  # [N, C]: the index of the likeliest other name


def judge(tasks: RefitTasks) -> Doubts:
    """Return the log-odds that each label is wrong, and its likeliest alternative.

    Both are [N, C], for N photos and the label columns: attribute, object and extra ones such as
    gender. They come from cross-validating a short training of the `fusion` method.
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
        np.hstack([pair.odds, *(tag.odds[:, :1] for tag in tags)]),
        np.hstack([pair.others, *(tag.others[:, :1] for tag in tags)]),
    )


def _doubts(task: RefitTask, count: int) -> Doubts:
    """Cross-validate one task, and return the doubts [count, 2] about its attributes and objects.

    There is a row for each photo of the data set. Those that the task lacks get log-odds of −∞.
    """
    folds = cross_validation.train_folds(task.build, task.dataset, task.folds.products)
    cross_validation.fit_buffers(folds)
    vocabulary = folds[0].model.vocabulary
    labels = task.dataset.labels
    logits = [np.zeros((len(labels), size), np.float32) for size in vocabulary.shape]
    examples = np.zeros_like(labels)  # the photos of each label that its judge was trained on
    for fold, trained in zip(task.folds.products, folds, strict=True):
        held_out = trained.under(DecisionRule(Scoring()))
        order = vocabulary.index(held_out.classifier.choices.on_device).argsort()
        for scored, indices in held_out.scored(count):
            grid = scored.logs[:, order].unflatten(1, vocabulary.shape).cpu()
            for side in range(2):
                logits[side][fold.held_out[indices]] = torch.logsumexp(grid, 2 - side)
        for side, size in enumerate(vocabulary.shape):
            counts = np.bincount(labels[fold.train, side], minlength=size)
            examples[fold.held_out, side] = counts[labels[fold.held_out, side]]

    doubts = Doubts(np.full((count, 2), -np.inf), np.zeros((count, 2), int))
    for side in range(2):
        odds = odds_of_mistakes(logits[side], labels[:, side])
        odds[examples[:, side] < MIN_EXAMPLES] = special.logit(MISTAKE_RATE)
        doubts.odds[task.indices, side] = odds
        np.put_along_axis(logits[side], labels[:, side, None], -np.inf, 1)
        doubts.others[task.indices, side] = logits[side].argmax(1)
    return doubts


def odds_of_mistakes(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the log-odds [N] that each of `labels` [N] is wrong, given held-out `logits` [N, K].

    A label is taken to be right, or else to be drawn by the names' frequencies. A rare name is
    seldom drawn, so it takes more to doubt it. The logits' temperature is fitted under that model.
    """
    log_shares = np.log(np.bincount(labels)[labels] / len(labels))

    def log_likelihoods(log_scale: float, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-probability that a photo gets its label rightly, and by mistake."""
        logs = special.log_softmax(math.exp(log_scale) * logits[rows], 1)
        of_label = np.take_along_axis(logs, labels[rows, None], 1)[:, 0].astype(float)
        of_others = np.log1p(-np.exp(np.minimum(of_label, -1e-9)))
        wrong = math.log(MISTAKE_RATE) + log_shares[rows] + of_others
        return math.log(1 - MISTAKE_RATE) + of_label, wrong

    sample = slice(None, None, math.ceil(len(labels) / MAX_TEMPERATURE_PHOTOS))
    best = optimize.minimize_scalar(
        lambda x: -np.logaddexp(*log_likelihoods(x, sample)).sum(), bounds=(-3, 1)
    )
    right, wrong = log_likelihoods(best.x, slice(None))
    return wrong - right
