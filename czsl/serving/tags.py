"""An image's answer, and which parts of it may be accepted unchecked."""

import os
from pathlib import Path
from typing import Any, NamedTuple, Self

from czsl.data.vocabulary import KINDS
from czsl.errors import CzslError, listed, warn
from czsl.trust.trust import Trust

NOT_CALIBRATED = (
    "This model was saved before czsl had probabilities, so it gives none, accepts nothing and "
    "marks no photo as unfamiliar until it is trained again."
)


class _Values(NamedTuple):
    attribute: str
    object: str
    score: float  # the method's score, with the bias for an unseen pair. It is no probability.
    seen: bool  # whether the pair is a training pair


class Prediction(_Values):
    """A tuple of four values. The probability stands apart, so that it unpacks into four."""

    probability: float | None = None

    def with_probability(self, probability: float | None) -> Self:
        self.probability = probability
        return self


class Answer(NamedTuple):
    image: Any
    predictions: list[Prediction]
    # Both are None for a model that is not calibrated.
    confidence: list[float] | None  # for the KINDS
    unfamiliar: bool | None


def check_precision(precision: float) -> float:
    if not 0 < precision < 1:
        raise CzslError(f"accept is {precision:g}, but should be between 0 and 1, such as 0.95.")
    return precision


def thresholds(
    trust: Trust | None, precision: float, model: Path, own_candidates: bool = False
) -> dict[str, float | None]:
    """For each of the KINDS. A note says why where there is none."""
    check_precision(precision)
    if trust is None or own_candidates:
        warn(
            NOT_CALIBRATED
            if trust is None
            else "Nothing is accepted, because the thresholds were found among all of the model's "
            "pairs, and do not hold with given pairs or new words."
        )
        return dict.fromkeys(KINDS)
    found = {kind: trust.threshold(kind, precision) for kind in KINDS}
    if lacking := [kind for kind in KINDS if found[kind] is None]:
        best = (f"{max(getattr(trust, k)[1].tolist(), default=0):g} on {k}s" for k in lacking)
        kinds = listed(dict.fromkeys([*lacking, "pair"]), "or")  # a pair needs both of its parts
        warn(
            f"No {kinds} is accepted, because the held-out photos of {model} "
            f"cannot vouch for a precision of {precision:g}, only for {listed(best)}. "
            "Ask for less, mend wrong labels (`czsl audit`), or label more photos."
        )
    return found


def as_json(answer: Answer, least: dict[str, float | None]) -> dict[str, Any]:
    """`least` has the `thresholds`."""
    best, is_path = answer.predictions[0], isinstance(answer.image, str | os.PathLike)
    content: dict[str, Any] = {
        "image": os.fspath(answer.image) if is_path else None,
        "predictions": [p._asdict() | {"probability": p.probability} for p in answer.predictions],
        "unfamiliar": answer.unfamiliar,
    }
    for i, name in enumerate((best.attribute, best.object, f"{best.attribute} {best.object}")):
        probability, threshold = (
            answer.confidence[i] if answer.confidence else None,
            least[KINDS[i]],
        )
        accepted = (
            threshold is not None and (probability or 0) >= threshold and not answer.unfamiliar
        )
        content[KINDS[i]] = {"name": name, "probability": probability, "accepted": accepted}
    content["pair"]["accepted"] = all(content[kind]["accepted"] for kind in KINDS)
    return content
