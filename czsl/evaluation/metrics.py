"""Computes the field's metrics from each image's best seen and best unseen candidate.

A bias is added to the scores of all unseen pairs, and swept from −∞ to ∞. That trades the accuracy
on images of seen pairs against the accuracy on images of unseen ones, and traces a curve. `seen`,
`unseen` and `hm` are the best accuracies and harmonic mean on it, and `auc` is its area.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from czsl.errors import CzslError

HEADLINE = ("seen", "unseen", "hm", "auc")
# As in the field's evaluator, the curve is sampled at about this many biases, each of which lies
# `STEP_BACK` under an image's margin. `auc_exact` uses every margin instead.
POINTS = 20
STEP_BACK = 1e-4


class Summary(NamedTuple):
    """Holds the score and the index of every image's best seen and best unseen pair, [N] each."""

    seen_score: np.ndarray
    seen_pair: np.ndarray
    unseen_score: np.ndarray
    unseen_pair: np.ndarray

    @property
    def margin(self) -> np.ndarray:
        """Return each image's best seen-pair score minus its best unseen-pair score, [N].

        A larger bias than this on the pairs not seen in training makes the unseen pair win. It is ∞
        where the unseen score is −∞, since such a pair never wins.
        """
        seen = self.seen_score.astype(np.float64)
        unseen = self.unseen_score.astype(np.float64)
        margin = np.subtract(seen, unseen, out=np.zeros_like(seen), where=seen != unseen)
        return np.where(unseen == -np.inf, np.inf, margin)

    def predictions(self, bias: float) -> np.ndarray:
        """Return each image's predicted pair [N], when `bias` is added to the unseen scores."""
        return np.where(self.margin < bias, self.unseen_pair, self.seen_pair)


@dataclass(frozen=True)
class Result:
    """Holds one split's metrics, its seen-unseen curve, and the best bias on that curve."""

    # In percent. Those that need unseen pairs are None if no image has one.
    metrics: dict[str, Any]
    curve: dict[str, list[float]]  # seen and unseen accuracy, by rising bias
    bias: float  # the one with the best harmonic mean


def measure(summary: Summary, labels: np.ndarray, pairs: np.ndarray, seen: np.ndarray) -> Result:
    """Return the seen and unseen accuracy metrics as a bias on unseen pairs is swept.

    The result also has the curve of the two accuracies, and the bias with their best harmonic mean.
    `summary` has each image's best seen and best unseen pair. Those and `labels` [N] index `pairs`
    [P, 2] and `seen` [P], which marks the training pairs. The attribute and object accuracies are
    taken with no bias.
    """
    if np.isnan(summary.seen_score).any() or np.isnan(summary.unseen_score).any():
        raise CzslError("A score is NaN. If this is a training run, lower its learning rate.")
    is_seen = seen[labels]
    if not is_seen.any():
        raise CzslError("No image has a label that is seen, and the metrics need both kinds.")
    attribute_accuracy, object_accuracy = (pairs[summary.predictions(0.0)] == pairs[labels]).mean(0)
    if is_seen.all():
        fractions = {
            "seen": (summary.seen_pair == labels).mean(),
            "attr_acc": attribute_accuracy,
            "obj_acc": object_accuracy,
        }
        undefined = dict.fromkeys((*HEADLINE, "auc_exact"))
        return Result(undefined | _in_percent(fractions), {"seen": [], "unseen": []}, 0.0)

    # An image of a seen pair is right up to its margin, and one of an unseen pair above it. That
    # holds if its true pair is the best of its kind. Otherwise it is wrong at every bias.
    margin = summary.margin
    seen_margins = np.sort(margin[is_seen & (summary.seen_pair == labels)])
    unseen_margins = np.sort(margin[~is_seen & (summary.unseen_pair == labels) & (margin < np.inf)])

    def accuracies(biases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the accuracy on images of seen pairs, and of unseen pairs, at each bias."""
        return (
            (len(seen_margins) - np.searchsorted(seen_margins, biases)) / is_seen.sum(),
            np.searchsorted(unseen_margins, biases) / (~is_seen).sum(),
        )

    stride = max(len(unseen_margins) // POINTS, 1)
    sampled_biases = unseen_margins[::stride] - STEP_BACK
    biases = np.append(sampled_biases if len(sampled_biases) else -np.inf, np.inf)
    s, u = accuracies(biases)
    hm = np.divide(2 * s * u, s + u, out=np.zeros_like(s), where=s + u > 0)
    exact_curve = accuracies(np.unique(np.concatenate([[-np.inf, np.inf], margin])))
    fractions = {
        "seen": s.max(),
        "unseen": u.max(),
        "hm": hm.max(),
        "auc": np.trapezoid(s, u),
        "auc_exact": np.trapezoid(*exact_curve),
        "attr_acc": attribute_accuracy,
        "obj_acc": object_accuracy,
    }
    best_bias = 0.0
    if hm.any():
        # An infinite bias becomes a finite one beyond every margin, which predicts the same.
        finite = np.append(margin[np.isfinite(margin)], 0)
        best_bias = float(np.clip(biases[hm.argmax()], finite.min() - 1, finite.max() + 1))
    curve = {"seen": (100 * s).tolist(), "unseen": (100 * u).tolist()}
    return Result(_in_percent(fractions), curve, best_bias)


def _in_percent(fractions: dict[str, Any]) -> dict[str, float]:
    """Return the named fractions as percentages, in Python floats."""
    return {name: 100 * float(value) for name, value in fractions.items()}


def best_epoch(curve: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the record in `curve` of the epoch with the best validation AUC.

    Accuracy stands in where the AUC is None. Of epochs that tie, the first wins. If the method
    keeps its last epoch, that one is marked "kept", and is returned whatever its AUC.
    """
    return curve[-1] if curve[-1].get("kept") else max(curve, key=validation_score)


def validation_score(entry: dict[str, Any]) -> float:
    """Return an epoch's validation AUC or, if val has no unseen pair, its validation accuracy."""
    return entry["val_accuracy"] if entry["val_auc"] is None else entry["val_auc"]
