"""This module standardises an image tower's parts, and maps them into the text space."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np
from scipy import linalg
from sklearn.preprocessing import StandardScaler

from czsl.backbones.part_names import CLASS_TOKEN

# The ridge penalty. Thousands of correlated features overfit under a light one: a penalty of 1
# costs about 10 points of AUC.
PENALTY = 1000.0

Arrays = dict[str, np.ndarray]
# Each call starts another pass over the training images' parts [B, w].
Batches = Callable[[], Iterable[Arrays]]


def fit(batches: Batches, targets: Iterable[np.ndarray] | None) -> Arrays:
    """Return each part's mean and standard deviation, and a linear map into the text space.

    The statistics are named `mean/<part>` and `std/<part>`. The map is a ridge regression onto
    `targets`, which holds the features [B, d] of each batch's pair prompts. It reads all parts but
    the class tokens, and is named `weight/<part>` and `bias`. Towers that already share a space
    have no targets, and get no map.
    """
    scalers: dict[str, StandardScaler] = defaultdict(StandardScaler)
    for parts in batches():
        for name, part in parts.items():
            scalers[name].partial_fit(part)
    arrays = {f"mean/{name}": scaler.mean_ for name, scaler in scalers.items()}
    arrays |= {f"std/{name}": scaler.scale_ for name, scaler in scalers.items()}
    if targets is not None:
        mapped = [name for name in scalers if not name.startswith(CLASS_TOKEN)]

        def standardise(parts: Arrays) -> np.ndarray:
            """Return the standardised parts that the map reads, side by side [B, D]."""
            return np.hstack(
                [scalers[name].transform(parts[name].astype(np.float64)) for name in mapped]
            )

        weight, bias = _ridge(map(standardise, batches()), targets)
        arrays["bias"] = bias
        part_ends = np.cumsum([len(scalers[name].mean_) for name in mapped])
        for name, part_weight in zip(mapped, np.hsplit(weight, part_ends[:-1]), strict=True):
            arrays[f"weight/{name}"] = part_weight
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def _ridge(
    features: Iterable[np.ndarray], targets: Iterable[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights [d, D] and the bias [d] of a ridge regression on centred features.

    It reads one batch at a time, where scikit-learn's Ridge needs all rows at once.
    """
    xx = xy = target_sum = np.zeros(())
    count = 0
    for x, y in zip(features, targets, strict=True):
        xx = xx + x.T @ x
        xy = xy + x.T @ y
        target_sum = target_sum + y.sum(0, dtype=np.float64)
        count += len(y)
    xx[np.diag_indices_from(xx)] += PENALTY
    return linalg.solve(xx, xy, assume_a="pos").T, target_sum / count
