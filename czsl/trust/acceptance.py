"""How many answers a calibrated model accepts on labelled photos, and how many are right."""

from typing import Any

import numpy as np

from czsl.data.vocabulary import KINDS
from czsl.trust.trust import Calibration

ASKED = (0.8, 0.9, 0.95, 0.99)  # values of `--accept`
POINTS = 50
FIRST = 10  # answers, under which a precision is noise


def measure(
    trust: Calibration, sure: np.ndarray, right: np.ndarray, odd: np.ndarray
) -> dict[str, Any]:
    """In percent. Each of the KINDS has a curve over all thresholds, and the model's own ones.

    `sure` and `right` [N, 3] are of the answers of each kind, and `odd` [N] marks the unfamiliar.
    """
    found: dict[str, Any] = {"images": (images := len(odd)), "unfamiliar": _percent(odd.mean())}
    sure, right = sure[~odd].astype(float), right[~odd]
    accepted = {}
    for asked in ASKED:
        limits = (trust.threshold(kind, asked) for kind in KINDS)
        accepted[asked] = sure >= [np.inf if limit is None else limit for limit in limits]
        accepted[asked][:, 2] = accepted[asked].all(1)  # a pair only with both of its parts
    for i, kind in enumerate(KINDS):
        ranked = right[np.argsort(-sure[:, i], kind="stable"), i]
        counts = np.linspace(min(FIRST, len(ranked)), len(ranked), POINTS).round().astype(int)
        found[kind] = {
            "curve": [_point(ranked[:n], images) for n in np.unique(counts) if n],
            "asked": {str(p): _point(right[own[:, i], i], images) for p, own in accepted.items()},
        }
    return found


def _point(right: np.ndarray, images: int) -> dict[str, Any]:
    precision = _percent(right.mean()) if len(right) else None
    return {"images": len(right), "accepted": _percent(len(right) / images), "precision": precision}


def _percent(share: float) -> float:
    return round(100 * float(share), 2)
