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
    for kind, probability, hit in zip(KINDS, sure[~odd].T, right[~odd].T, strict=True):
        hits = np.append(0, hit[np.argsort(-probability, kind="stable")].cumsum())
        counts = np.unique(np.linspace(min(FIRST, len(hit)), len(hit), POINTS).round().astype(int))
        limits = {asked: trust.threshold(kind, asked) for asked in ASKED}
        accepted = {
            asked: 0 if limit is None else int((probability.astype(float) >= limit).sum())
            for asked, limit in limits.items()
        }
        found[kind] = {
            "curve": [_point(n, hits, len(labels)) for n in counts.tolist() if n],
            "asked": {str(asked): _point(n, hits, len(labels)) for asked, n in accepted.items()},
        }
    return found


def _point(count: int, hits: np.ndarray, images: int) -> dict[str, Any]:
    precision = _percent(hits[count] / count) if count else None
    return {"images": count, "accepted": _percent(count / images), "precision": precision}


def _percent(share: float) -> float:
    return round(100 * float(share), 2)
