"""How doubtful each label is, by models that were fitted without its photo.

The model is fusion's Gaussian expert. It has a closed form, reads no text, and does not learn a
wrong label by heart.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from czsl.backbones.parts import Parts
from czsl.features import alignment
from czsl.formats.feature_file import Split
from czsl.layers.gaussian import AdditiveGaussian

FOLDS = 5
SHRINKAGE = 0.5
MOST_SCORES = 2**23  # in one batch
MOST_FITTED = 4096  # photos of each fold, for the scales


@torch.no_grad()
def judge(
    features: Split, labels: np.ndarray, groups: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Each photo's score [N] and its best other pair [N, 2]. Above 0, that pair beats the label."""
    truth, fold = torch.from_numpy(labels), _folds(groups)
    leads, others = torch.zeros(len(labels), 2), torch.zeros_like(truth)
    samples: list[list[tuple[Tensor, Tensor]]] = [[], []]
    for rows, sides, early in _out_of_fold(features, truth, fold, shape):
        for side, logs in enumerate(sides):
            own = truth[rows, side, None]
            best, others[rows, side] = logs.scatter(1, own, -torch.inf).max(1)
            leads[rows, side] = best - logs.gather(1, own)[:, 0]
            if early:
                samples[side].append((logs, own[:, 0]))
    # Where even right labels lose by wide margins, as among similar objects, a margin says less.
    # Each side's own scale is met halfway, since the wrong labels themselves lower it.
    scales = torch.tensor([_scale(*map(torch.cat, zip(*own, strict=True))) for own in samples])
    leads *= (scales * scales.prod().sqrt()).sqrt()
    changed = (leads > 0) | F.one_hot(leads.argmax(1), 2).bool()
    return leads.where(changed, 0).sum(1).numpy(), others.where(changed, truth).numpy()


def _folds(groups: np.ndarray) -> np.ndarray:
    """A group stays together, or its other shots would vouch for its label."""
    return np.random.default_rng(0).permutation(groups.max() + 1)[groups] % FOLDS


def _out_of_fold(
    features: Split, truth: Tensor, fold: np.ndarray, shape: tuple[int, int]
) -> Iterator[tuple[np.ndarray, list[Tensor], bool]]:
    """Photos, their log-probabilities [B, A] and [B, O], and whether they are a fold's first."""
    moments = alignment.fit(features.batches, None)
    pairs = torch.cartesian_prod(*map(torch.arange, shape))

    def batches(rows: np.ndarray, size: int = Split.BATCH) -> Iterator[tuple[Parts, Tensor]]:
        for own in np.split(rows, range(size, len(rows), size)):
            parts = features.read(own).items()
            scaled = {n: (x - moments[f"mean/{n}"]) / moments[f"std/{n}"] for n, x in parts}
            yield Parts((n, torch.from_numpy(x)) for n, x in scaled.items()), truth[own]

    for held in tqdm(np.unique(fold), "auditing", unit="fold", delay=3, leave=False):
        rest, rows = np.flatnonzero(fold != held), np.flatnonzero(fold == held)
        gaussian = AdditiveGaussian(shape, sum(features.widths.values()))
        gaussian.fit(partial(batches, rest), SHRINKAGE)
        prior = torch.full(shape, 0.5).index_put(tuple(truth[rest].T), torch.ones(1), True).log()
        size = min(MOST_FITTED, max(1, MOST_SCORES // len(pairs)))
        for start, (parts, _) in zip(range(0, len(rows), size), batches(rows, size), strict=True):
            grid = gaussian(parts, pairs).unflatten(1, shape) + prior
            sides = [grid.logsumexp(axis).log_softmax(1) for axis in (2, 1)]
            yield rows[start : start + size], sides, start < MOST_FITTED


def _scale(logs: Tensor, labels: Tensor) -> float:
    """The inverse temperature under which the labels are likeliest."""
    return min(
        torch.logspace(-1.5, 0.5, 21).tolist(),
        key=lambda s: F.nll_loss((s * logs).log_softmax(1), labels).item(),
    )
