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
    """Return each column's lowest threshold that vouches for the precision wanted of it.

    A column is left out if no threshold in its table does.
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
    """Return whether each column of one photo's answer is accepted.

    A column is accepted if it has a threshold and its probability reaches it. Nothing is accepted
    for an unfamiliar photo, and the pair is accepted only if its attribute and its object are too.
    """
    accepted = {}
    for column, probability in probabilities.items():
        if unfamiliar or probability is None or column not in thresholds:
            accepted[column] = False
        else:
            accepted[column] = probability >= thresholds[column]
    accepted["pair"] = all(accepted[column] for column in PAIR_COLUMNS)
    return accepted
