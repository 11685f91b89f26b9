"""The fixed standardisation of an image tower's parts, and their map into the text space."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np
from scipy import linalg
from sklearn.preprocessing import StandardScaler

from czsl.backbones.part_names import CLASS_TOKEN

# Thousands of correlated features overfit under a light penalty: 1 costs about 10 AUC.
PENALTY = 1000.0

Arrays = dict[str, np.ndarray]
Batches = Callable[[], Iterable[Arrays]]  # the training images' parts [B, w], as often as needed


def fit(batches: Batches, targets: Iterable[np.ndarray] | None) -> Arrays:
    """`targets` has the features [B, d] of each batch's pair prompts.

    Each part gets `mean/<part>` and `std/<part>`. The map reads all but the class tokens, and is
    `weight/<part>` and `bias`. Towers that share a space have no targets, and get no map.
    """
    scalers: dict[str, StandardScaler] = defaultdict(StandardScaler)
    for parts in batches():
        for name, part in parts.items():
            scalers[name].partial_fit(part)
    arrays = {f"mean/{name}": scaler.mean_ for name, scaler in scalers.items()}
    arrays |= {f"std/{name}": scaler.scale_ for name, scaler in scalers.items()}
    if targets is not None:
        mapped = {n: scaler for n, scaler in scalers.items() if not n.startswith(CLASS_TOKEN)}
        scaled = (
            np.hstack(
                [scaler.transform(parts[n].astype(np.float64)) for n, scaler in mapped.items()]
            )
            for parts in batches()
        )
        weight, arrays["bias"] = _ridge(scaled, targets)
        weights = np.hsplit(weight, np.cumsum([len(s.mean_) for s in mapped.values()])[:-1])
        arrays |= {f"weight/{name}": own for name, own in zip(mapped, weights, strict=True)}
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def _ridge(
    features: Iterable[np.ndarray], targets: Iterable[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The weights [d, D] and bias for centred features. scikit-learn's needs them all at once."""
    xx = xy = total = np.zeros(())
    count = 0
    for x, y in zip(features, targets, strict=True):
        xx, xy = xx + x.T @ x, xy + x.T @ y
        total, count = total + y.sum(0, dtype=np.float64), count + len(y)
    xx[np.diag_indices_from(xx)] += PENALTY
    return linalg.solve(xx, xy, assume_a="pos").T, total / count
