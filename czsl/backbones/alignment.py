"""The fixed standardisation of an image tower's parts, and their map into the text space."""

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from czsl.backbones.part_names import CLASS_TOKEN, OUTPUT

# Thousands of correlated features overfit under a light penalty: 1 costs about 10 AUC.
PENALTY = 1000.0


def fit(parts: dict[str, np.ndarray], targets: np.ndarray | None) -> dict[str, np.ndarray]:
    """From the training images' parts [N, w] and their pair prompts' features [N, d].

    Each part gets `mean/<part>` and `std/<part>`. The map reads all but the class tokens, and is
    `weight/<part>` and `bias`. Towers that share a space have no targets, and get no map.
    """
    scalers = {name: StandardScaler().fit(part) for name, part in parts.items()}
    arrays = {f"mean/{name}": scaler.mean_ for name, scaler in scalers.items()}
    arrays |= {f"std/{name}": scaler.scale_ for name, scaler in scalers.items()}
    if targets is not None:
        mapped = [name for name in parts if not name.startswith(CLASS_TOKEN)]
        scaled = np.hstack([scalers[n].transform(parts[n].astype(np.float64)) for n in mapped])
        ridge = Ridge(alpha=PENALTY).fit(scaled, targets)
        weights = np.hsplit(ridge.coef_, np.cumsum([parts[n].shape[1] for n in mapped])[:-1])
        arrays |= {f"weight/{name}": weight for name, weight in zip(mapped, weights, strict=True)}
        arrays["bias"] = ridge.intercept_
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def fit_flat(flat: np.ndarray, targets: np.ndarray | None, mapped: int) -> dict[str, np.ndarray]:
    """Format 1's arrays for its features [N, D], of which the map reads the first `mapped`."""
    halves = {OUTPUT: flat[:, :mapped], CLASS_TOKEN: flat[:, mapped:]}
    kinds: dict[str, list[np.ndarray]] = {}
    for name, array in fit({n: x for n, x in halves.items() if x.size}, targets).items():
        kinds.setdefault(name.partition("/")[0], []).append(array)
    return {kind: np.hstack(arrays) for kind, arrays in kinds.items()}
