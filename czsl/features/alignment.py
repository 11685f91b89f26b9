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
    """Fit the standardisation of image features, and a linear map from them into the text space.

    Each call of `batches` yields all training images' features, as dicts of named arrays [B, w].
    The result holds `mean/<name>` and `std/<name>` for each. `targets` yields the text features [B,
    d] of each image's attribute-object prompt. A ridge regression onto them from all arrays but the
    class tokens is returned as `weight/<name>` and `bias`. `targets` is None if the image and text
    towers already share a space, and then no map is fitted.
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
            """Return a batch's features, except class tokens, standardised and joined [B, D]."""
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
