"""This module holds a model's answer for one image, and turns it into the JSON that users get.

A bundle's script contains a copy of this file, so it must not import torch.
"""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from czsl.errors import CzslError, join_words, warn
from czsl.trust.acceptance_rule import (
    PAIR_COLUMNS,
    ThresholdTable,
    accepted_columns,
    lowest_thresholds,
)

DEFAULT_PRECISION = 0.95  # Accepted answers keep this precision, unless the user asks for another.
OTHER_COLUMNS = ""  # As a key of `Accept`, this stands for all columns that are not named.
NOT_CALIBRATED_NOTE = (
    "This model was saved before czsl had probabilities, so it gives none, accepts nothing and "
    "marks no photo as unfamiliar until it is trained again."
)
ZERO_SHOT_NOTE = (
    "These answers are zero-shot and unchecked: with no labels, czsl cannot say how often they are "
    "right. So it gives no probability, and accepts nothing. `czsl review` helps you to check them."
)

# The precision that accepted answers should keep: one for all columns, or one for each by name.
Accept = float | Mapping[str, float]


class Prediction(NamedTuple):
    """Describes one attribute–object pair that a model proposes for an image."""

    attribute: str
    object: str
    score: float  # The method's score, with the bias for an unseen pair. It is no probability.
    seen: bool  # whether the pair is a training pair
    probability: float | None  # that the pair is right; None if the model is not calibrated


class LabelPrediction(NamedTuple):
    """Holds the name that a model predicts for one column, such as the attribute or a tag."""

    name: str
    probability: float | None  # that the name is right; None if the model is not calibrated
    runner_up: str | None = None  # the second-best name, if there is one


class Answer(NamedTuple):
    """Holds all that a model says about one image."""

    image: Any  # as the caller gave it
    predictions: list[Prediction]  # the best pair first
    columns: dict[str, LabelPrediction]  # the attribute, the object, the pair, and then each tag
    unfamiliar: bool | None  # None if the model is not calibrated


def parse_accept(typed: Iterable[str]) -> dict[str, float]:
    """Parse the user's --accept values, such as 0.9 or gender=0.8, into {label column: precision}.

    A bare number gets the key "", which stands for all columns that are not named.
    """
    precisions = {}
    for value in typed:
        column, _, precision = value.rpartition("=")
        try:
            precisions[column] = float(precision)
        except ValueError:
            raise CzslError("--accept takes a precision, as in 0.95 or attribute=0.8.") from None
    return precisions


def precision_by_column(accept: Accept, columns: Iterable[str]) -> dict[str, float]:
    """Return the precision required of accepted predictions in each of a model's label `columns`.

    `accept` is one number for all, or a dict by column, matched ignoring case. A column that it
    omits gets the value of the key "", or else `DEFAULT_PRECISION`. Raise if a precision is not
    between 0 and 1, or if `accept` names a column that is not in `columns`.
    """
    given = dict(accept) if isinstance(accept, Mapping) else {OTHER_COLUMNS: accept}
    for precision in given.values():
        if not 0 < precision < 1:
            raise CzslError(
                f"accept is {precision:g}, but should be between 0 and 1, such as 0.95."
            )
    default = given.pop(OTHER_COLUMNS, DEFAULT_PRECISION)
    unmatched = {column.lower(): precision for column, precision in given.items()}
    precisions = {column: unmatched.pop(column.lower(), default) for column in columns}
    if unmatched:
        raise CzslError(
            f"accept names {join_words(unmatched)}, but the model's columns are "
            f"{join_words(precisions)}."
        )
    return precisions


def choose_thresholds(
    tables: Mapping[str, ThresholdTable], precisions: Mapping[str, float], model_name: str
) -> dict[str, float]:
    """Return the lowest probability threshold that reaches each label column's wanted precision.

    `tables` has rows of (threshold, lower bound on precision) for each column. A column with no
    sufficient threshold is left out, with a warning that none of its predictions is accepted.
    """
    thresholds = lowest_thresholds(tables, precisions)
    best_bounds = {
        column: max((bound for _, bound in table), default=0)
        for column, table in tables.items()
        if column not in thresholds
    }
    if best_bounds:
        never_accepted = list(best_bounds)
        if "pair" not in best_bounds and any(column in PAIR_COLUMNS for column in best_bounds):
            never_accepted.append("pair")
        wanted = dict.fromkeys(f"{precisions[column]:g}" for column in best_bounds)
        possible = [f"{bound:g} on the {column}" for column, bound in best_bounds.items()]
        warn(
            f"No {join_words(never_accepted, 'or')} is accepted, because the held-out photos of "
            f"{model_name} cannot vouch for a precision of {join_words(wanted, 'or')}, only for "
            f"{join_words(possible)}. Ask for less, as with `--accept COLUMN=0.8`, mend wrong "
            "labels, or label more photos."
        )
    return thresholds


def answer_to_json(answer: Answer, thresholds: Mapping[str, float]) -> dict[str, Any]:
    """Return one image's prediction as the dict that `czsl predict --json` prints.

    Each label gets its name, its probability and `accepted`, which says whether it needs no
    person's check, judged by the probability `thresholds` for each kind of label.
    """
    probabilities = {column: label.probability for column, label in answer.columns.items()}
    accepted = accepted_columns(probabilities, thresholds, answer.unfamiliar)
    entry: dict[str, Any] = {
        "image": os.fspath(answer.image) if isinstance(answer.image, str | os.PathLike) else None,
        "predictions": [prediction._asdict() for prediction in answer.predictions],
        "unfamiliar": answer.unfamiliar,
    }
    for column, label in answer.columns.items():
        cells = {"name": label.name, "probability": label.probability, "accepted": accepted[column]}
        if column in PAIR_COLUMNS:
            entry[column] = cells
        else:
            entry.setdefault("tags", {})[column] = cells
    return entry


def entry_columns(entry: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return {kind of label: its name, probability and acceptance} from a prediction's JSON dict.

    The keys are "attribute", "object", "pair" and the extra labels under "tags", such as "gender".
    """
    return {column: entry[column] for column in PAIR_COLUMNS} | entry.get("tags", {})
