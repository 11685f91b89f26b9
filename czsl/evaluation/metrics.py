"""The field's metrics, from four numbers an image."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from czsl.errors import CzslError

HEADLINE = ("seen", "unseen", "hm", "auc")
POINTS = 20
STEP_BACK = 1e-4


class Summary(NamedTuple):
    """[N] each: the best seen and the best unseen candidate of every image."""

    seen_score: np.ndarray
    seen_pair: np.ndarray
    unseen_score: np.ndarray
    unseen_pair: np.ndarray

    @property
    def margin(self) -> np.ndarray:
        """The bias above which the unseen candidate wins. One at -inf never does."""
        seen, unseen = self.seen_score.astype(np.float64), self.unseen_score.astype(np.float64)
        margin = np.subtract(seen, unseen, out=np.zeros_like(seen), where=seen != unseen)
        return np.where(unseen == -np.inf, np.inf, margin)

    def predictions(self, bias: float) -> np.ndarray:
        return np.where(self.margin < bias, self.unseen_pair, self.seen_pair)


@dataclass(frozen=True)
class Result:
    metrics: dict[
        str, Any
    ]  # percent, or None for those that need unseen pairs where there are none
    curve: dict[str, list[float]]  # seen and unseen accuracy, by rising bias
    bias: float  # with the best harmonic mean


def measure(summary: Summary, labels: np.ndarray, pairs: np.ndarray, seen: np.ndarray) -> Result:
    """`labels` [N] and the summary index into `pairs` [P, 2] and `seen` [P]."""
    if np.isnan(summary.seen_score).any() or np.isnan(summary.unseen_score).any():
        raise CzslError("A score is NaN. If this is a training run, lower its learning rate.")
    is_seen, margin = seen[labels], summary.margin
    if not is_seen.any():
        raise CzslError("No image has a label that is seen, and the metrics need both kinds.")
    right = (pairs[summary.predictions(0.0)] == pairs[labels]).mean(0)
    if is_seen.all():
        shares = {
            "seen": (summary.seen_pair == labels).mean(),
            "attr_acc": right[0],
            "obj_acc": right[1],
        }
        found = dict.fromkeys((*HEADLINE, "auc_exact")) | {
            k: 100 * float(x) for k, x in shares.items()
        }
        return Result(found, {"seen": [], "unseen": []}, 0.0)
    # An image is right on one side of its margin, or at no bias.
    seen_right = np.sort(margin[is_seen & (summary.seen_pair == labels)])
    unseen_right = np.sort(margin[~is_seen & (summary.unseen_pair == labels) & (margin < np.inf)])

    def accuracies(biases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (
            (len(seen_right) - np.searchsorted(seen_right, biases)) / is_seen.sum(),
            np.searchsorted(unseen_right, biases) / (~is_seen).sum(),
        )

    sampled = unseen_right[:: max(len(unseen_right) // POINTS, 1)] - STEP_BACK
    biases = np.append(sampled if len(sampled) else -np.inf, np.inf)
    s, u = accuracies(biases)
    hm = np.divide(2 * s * u, s + u, out=np.zeros_like(s), where=s + u > 0)
    exact = accuracies(np.unique(np.concatenate([[-np.inf, np.inf], margin])))
    fractions = {
        "seen": s.max(),
        "unseen": u.max(),
        "hm": hm.max(),
        "auc": np.trapezoid(s, u),
        "auc_exact": np.trapezoid(*exact),
        "attr_acc": right[0],
        "obj_acc": right[1],
    }
    finite = np.append(margin[np.isfinite(margin)], 0)
    bias = np.clip(biases[hm.argmax()], finite.min() - 1, finite.max() + 1) if hm.any() else 0
    return Result(
        {name: 100 * float(value) for name, value in fractions.items()},
        {"seen": (100 * s).tolist(), "unseen": (100 * u).tolist()},
        float(bias),
    )


def best_epoch(curve: list[dict[str, Any]]) -> dict[str, Any]:
    """The entry of a training curve whose weights are kept: the first that is best on val."""
    return max(curve, key=validation_score)


def validation_score(entry: dict[str, Any]) -> float:
    """An epoch's AUC or, where val has no unseen pair, its accuracy."""
    return entry["val_accuracy"] if entry["val_auc"] is None else entry["val_auc"]
