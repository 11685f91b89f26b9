"""An image's answer, and which parts of it may be accepted unchecked.

A bundle's script holds this very source.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from czsl.errors import CzslError, join_words, warn

PAIR_COLUMNS = ("attribute", "object", "pair")
USUAL_PRECISION = 0.95  # of accepted answers, unless another is asked for
OTHERS = ""  # as a key of `Accept`, it stands for the columns that are not named
NOT_CALIBRATED = (
    "This model was saved before czsl had probabilities, so it gives none, accepts nothing and "
    "marks no photo as unfamiliar until it is trained again."
)

UNCHECKED = (
    "These answers are zero-shot and unchecked: with no labels, czsl cannot say how often they are "
    "right. So it gives no probability, and accepts nothing. `czsl review` helps you to check them."
)

Accept = float | Mapping[str, float]  # a precision, for all columns or by their names
Table = Sequence[Sequence[float]]  # rising thresholds, each with the precision that it vouches for


class _Values(NamedTuple):
    attribute: str
    object: str
    score: float  # the method's score, with the bias for an unseen pair. It is no probability.
    seen: bool  # whether the pair is a training pair


class Prediction(_Values):
    """A tuple of four values. The probability stands apart, so that it unpacks into four."""

    probability: float | None = None

    def with_probability(self, probability: float | None) -> "Prediction":
        self.probability = probability
        return self


class LabelPrediction(NamedTuple):
    name: str
    probability: float | None
    runner_up: str | None = None


class Answer(NamedTuple):
    image: Any
    predictions: list[Prediction]
    columns: dict[str, LabelPrediction]  # the PAIR_COLUMNS, and then the tags
    unfamiliar: bool | None


def parse_accept(typed: Iterable[str]) -> dict[str, float]:
    """From values of --accept, such as 0.9 or gender=0.8."""
    try:
        return {name: float(value) for name, _, value in (own.rpartition("=") for own in typed)}
    except ValueError:
        raise CzslError("--accept takes a precision, as in 0.95 or attribute=0.8.") from None


def precisions(accept: Accept, columns: Iterable[str]) -> dict[str, float]:
    asked = dict(accept) if isinstance(accept, Mapping) else {OTHERS: accept}
    for precision in asked.values():
        if not 0 < precision < 1:
            raise CzslError(
                f"accept is {precision:g}, but should be between 0 and 1, such as 0.95."
            )
    usual, asked = asked.pop(OTHERS, USUAL_PRECISION), {n.lower(): p for n, p in asked.items()}
    found = {column: asked.pop(column.lower(), usual) for column in columns}
    if asked:
        raise CzslError(
            f"accept names {join_words(asked)}, but the model's columns are {join_words(found)}."
        )
    return found


def thresholds(
    tables: Mapping[str, Table], asked: dict[str, float], model: str
) -> dict[str, float]:
    """The lowest that vouches for each column's precision. A note says why where there is none."""
    found, lacking = {}, {}
    for column, table in tables.items():
        if enough := [threshold for threshold, bound in table if bound >= asked[column]]:
            found[column] = enough[0]
        else:
            lacking[column] = max((bound for _, bound in table), default=0)
    if lacking:
        needs_them = ["pair"] * any(column in PAIR_COLUMNS for column in lacking)
        wanted = join_words(dict.fromkeys(f"{asked[column]:g}" for column in lacking), "or")
        warn(
            f"No {join_words(dict.fromkeys([*lacking, *needs_them]), 'or')} is accepted, because "
            "the "
            f"held-out photos of {model} cannot vouch for a precision of {wanted}, only for "
            f"{join_words(f'{bound:g} on the {column}' for column, bound in lacking.items())}. "
            "Ask for "
            "less, as with `--accept COLUMN=0.8`, mend wrong labels, or label more photos."
        )
    return found


def as_json(answer: Answer, least: Mapping[str, float]) -> dict[str, Any]:
    """`least` has the `thresholds`."""
    said: dict[str, dict[str, Any]] = {}
    for column, (name, probability, _) in answer.columns.items():
        is_sure = column in least and (probability or 0) >= least[column] and not answer.unfamiliar
        said[column] = {"name": name, "probability": probability, "accepted": is_sure}
    said["pair"]["accepted"] = all(said[column]["accepted"] for column in PAIR_COLUMNS)
    return {
        "image": os.fspath(answer.image) if isinstance(answer.image, str | os.PathLike) else None,
        "predictions": [p._asdict() | {"probability": p.probability} for p in answer.predictions],
        "unfamiliar": answer.unfamiliar,
        **{column: said.pop(column) for column in PAIR_COLUMNS},
        **({"tags": said} if said else {}),
    }
