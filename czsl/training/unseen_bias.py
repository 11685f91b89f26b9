"""This module chooses the bias that a refitted model adds to the scores of unseen pairs."""

from typing import NamedTuple

import numpy as np
from scipy import special

from czsl.evaluation.intervals import Z
from czsl.evaluation.metrics import Summary

UNSEEN_SHARE = 0.2  # A refitted model expects this share of new photos to show unlabelled pairs.
# The accuracy on photos like the labelled ones that a bias may cost. The folds' estimate of that
# cost is noisy, so a bias is chosen for the lower figure.
MAX_COST = 0.015
TARGET_COST = 0.01


class Outcomes(NamedTuple):
    """Holds the best seen and unseen pair of N held-out photos, and their true pairs."""

    summary: Summary
    truth: np.ndarray  # [N], as indices among all A×O

    def gains(self, bias: float, width: float) -> np.ndarray:
        """Return [N]: 1 where `bias` makes a photo's answer right, and -1 where it makes it wrong.

        That is against answering seen pairs alone. Few photos decide the choice of a bias, so each
        one's answer changes gradually, over about `width`.
        """
        summary = self.summary
        changes = (summary.unseen_pair == self.truth) / 1 - (summary.seen_pair == self.truth)
        return changes * special.ndtr((bias - summary.margin) / width)


def choose_bias(labelled: Outcomes, withheld: Outcomes | None) -> float:
    """Return the bias that is right most often if `UNSEEN_SHARE` of the photos show unseen pairs.

    `labelled` are photos like the labelled ones, and `withheld` are those of pairs that training
    lacked. The bias may cost the former `TARGET_COST` of their best accuracy. It is negative only
    if a bias of 0 clearly costs them more than `MAX_COST`.
    """
    margins = labelled.summary.margin[np.isfinite(labelled.summary.margin)]
    if not margins.any():
        return 0.0
    scale = np.abs(margins).mean()
    width = scale / 2 / len(margins) ** 0.25
    biases = scale * np.linspace(-2, 2, 257)
    on_labelled = np.array([labelled.gains(bias, width).mean() for bias in biases])
    accuracy = (1 - UNSEEN_SHARE) * on_labelled
    if withheld:
        accuracy += [UNSEEN_SHARE * withheld.gains(bias, width).mean() for bias in biases]
    accuracy -= np.abs(biases / scale) / len(margins)  # so that of equal biases the least wins

    allowed = on_labelled >= on_labelled.max() - TARGET_COST
    costs = labelled.gains(biases[on_labelled.argmax()], width) - labelled.gains(0, width)
    if costs.mean() - Z * costs.std() / len(costs) ** 0.5 <= MAX_COST:
        allowed = (allowed & (biases > 0)) | (biases == 0)
    return float(biases[allowed][accuracy[allowed].argmax()])
