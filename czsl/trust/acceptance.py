"""This module measures how many answers a calibrated model accepts, and how many are right."""

from typing import Any

import numpy as np

from czsl.data.vocabulary import KINDS
from czsl.trust.acceptance_rule import accepted_columns, lowest_thresholds
from czsl.trust.uncertainty import Calibration

REPORTED_PRECISIONS = (0.8, 0.9, 0.95, 0.99)  # values of `--accept`
CURVE_POINTS = 50
MIN_CURVE_ANSWERS = 10  # The precision of fewer answers is noise.


def measure(
    calibration: Calibration, probabilities: np.ndarray, right: np.ndarray, unfamiliar: np.ndarray
) -> dict[str, Any]:
    """Return how many predictions are accepted without a person's check, and their precision.

    `probabilities` and `right` [N, 3] give the confidence and correctness of each photo's predicted
    attribute, object and pair. `unfamiliar` [N] marks out-of-distribution photos, which are never
    accepted. For each of the three kinds of label, "curve" sweeps over thresholds, and "asked" uses
    the model's own threshold for each of the `REPORTED_PRECISIONS`. Shares are in percent.
    """
    image_count = len(unfamiliar)
    accepted = {
        precision: _accepted_at(precision, calibration, probabilities, unfamiliar)
        for precision in REPORTED_PRECISIONS
    }
    figures: dict[str, Any] = {"images": image_count, "unfamiliar": _percent(unfamiliar.mean())}
    for i, kind in enumerate(KINDS):
        figures[kind] = {
            "curve": _curve(probabilities[~unfamiliar, i], right[~unfamiliar, i], image_count),
            "asked": {
                str(precision): _point(right[mask[:, i], i], image_count)
                for precision, mask in accepted.items()
            },
        }
    return figures


def _accepted_at(
    precision: float, calibration: Calibration, probabilities: np.ndarray, unfamiliar: np.ndarray
) -> np.ndarray:
    """Return whether each photo's predicted attribute, object and pair [N, 3] need no check.

    A prediction is accepted if its probability reaches the calibrated threshold for `precision`,
    and the photo is not `unfamiliar` (out of distribution). The pair also needs the other two.
    """
    tables = {kind: calibration.threshold_table(kind) for kind in KINDS}
    thresholds = lowest_thresholds(tables, dict.fromkeys(KINDS, precision))
    rows = []
    for photo, is_unfamiliar in zip(probabilities.tolist(), unfamiliar.tolist(), strict=True):
        accepted = accepted_columns(dict(zip(KINDS, photo, strict=True)), thresholds, is_unfamiliar)
        rows.append([accepted[kind] for kind in KINDS])
    return np.array(rows, dtype=bool).reshape(-1, len(KINDS))


def _curve(probabilities: np.ndarray, right: np.ndarray, image_count: int) -> list[dict[str, Any]]:
    """Return the precision of the n most confident predictions, for evenly spaced values of n.

    `right` says which predictions are correct. Each point is a dict of n ("images"), n as a
    percentage of `image_count` ("accepted"), and the "precision" in percent.
    """
    ranked = right[np.argsort(-probabilities, kind="stable")]
    fewest = min(MIN_CURVE_ANSWERS, len(ranked))
    counts = np.linspace(fewest, len(ranked), CURVE_POINTS).round().astype(int)
    return [_point(ranked[:count], image_count) for count in np.unique(counts) if count]


def _point(right: np.ndarray, image_count: int) -> dict[str, Any]:
    """Return the number of accepted answers, their share of all images, and their precision.

    `right` has an entry for each accepted answer, which says whether it is right.
    """
    return {
        "images": len(right),
        "accepted": _percent(len(right) / image_count),
        "precision": _percent(right.mean()) if len(right) else None,
    }


def _percent(share: float) -> float:
    """Return a share as a percentage with two decimals."""
    return round(100 * float(share), 2)
