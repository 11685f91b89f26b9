"""How many answers a calibrated model accepts on labelled photos, and how many are right."""

from typing import Any

import numpy as np
import torch

from czsl.model.answerer import Answerer, open_world
from czsl.model.model import Model, Prototypes
from czsl.model.rows import Rows, in_batches
from czsl.training.calibration import MOST_IMAGES
from czsl.vocabulary import KINDS

ASKED = (0.8, 0.9, 0.95, 0.99)  # values of `--accept`
POINTS = 50
FIRST = 10  # answers, under which a precision is noise


@torch.no_grad()
def measure(model: Model, rows: Rows, known: Prototypes) -> dict[str, Any]:
    """In percent. Each of the KINDS has a curve over all thresholds, and the model's own ones."""
    answerer = Answerer(model, open_world(model), model.description.bias["open"], known)
    choices, trust, (inputs, labels) = (
        answerer.choices,
        model.trust,
        rows.sample(model, MOST_IMAGES),
    )
    assert trust
    batches = in_batches(model, inputs, len(choices.pairs))
    answers = (choices.answers(answerer(batch), 1, trust) for batch in batches)
    _, best, _, sure, odd = (torch.cat(part).cpu().numpy() for part in zip(*answers, strict=True))
    right = choices.pairs[best[:, 0]] == labels
    right = np.column_stack([right, right.all(1)])
    found: dict[str, Any] = {"images": len(labels), "unfamiliar": _percent(odd.mean())}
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
            "curve": [_point(ranked[:n], len(labels)) for n in np.unique(counts) if n],
            "asked": {
                str(p): _point(right[own[:, i], i], len(labels)) for p, own in accepted.items()
            },
        }
    return found


def _point(right: np.ndarray, images: int) -> dict[str, Any]:
    precision = _percent(right.mean()) if len(right) else None
    return {"images": len(right), "accepted": _percent(len(right) / images), "precision": precision}


def _percent(share: float) -> float:
    return round(100 * float(share), 2)
