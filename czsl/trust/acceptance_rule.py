"""This module decides which of a model's answers may be accepted without a person's check.

Prediction, the report and a bundle all apply this one rule. A bundle's script contains a copy of
this file, so it must not import torch.
"""

from collections.abc import Mapping, Sequence

PAIR_COLUMNS = ("attribute", "object", "pair")

# Each row is (threshold, precision), and the thresholds rise. The precision is a lower confidence
# bound on the share of right answers among those whose probability reaches the threshold.
ThresholdTable = Sequence[Sequence[float]]


def lowest_thresholds(
    tables: Mapping[str, ThresholdTable], precisions: Mapping[str, float]
) -> dict[str, float]:
    """Return the lowest probability threshold that reaches each label column's wanted precision.

    `tables` has rows of (threshold, lower bound on precision) for each column, with rising
    thresholds. A column is left out if no bound reaches its entry in `precisions`.
    """
    thresholds = {}
    for column, table in tables.items():
        sufficient = [threshold for threshold, bound in table if bound >= precisions[column]]
        if sufficient:
            thresholds[column] = sufficient[0]
    return thresholds


def accepted_columns(
    probabilities: Mapping[str, float | None],
    thresholds: Mapping[str, float],
    unfamiliar: bool | None,
) -> dict[str, bool]:
    """Return whether each of one photo's predicted labels is accepted without a person's check.

    The keys are kinds of label, such as "attribute". One is accepted if it has a threshold and its
    probability reaches it. Nothing is accepted for an `unfamiliar` (out-of-distribution) photo, and
    the pair is accepted only if its attribute and its object are too.
    """
    accepted = {}
    for column, probability in probabilities.items():
        if unfamiliar or probability is None or column not in thresholds:
            accepted[column] = False
        else:
            accepted[column] = probability >= thresholds[column]
    accepted["pair"] = all(accepted[column] for column in PAIR_COLUMNS)
    return accepted
