"""The fixed map from an image tower's output into the text space."""

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

# Thousands of correlated features overfit under a light penalty: 1 costs about 10 AUC.
PENALTY = 1000.0


def fit(features: np.ndarray, targets: np.ndarray | None, width: int) -> dict[str, np.ndarray]:
    """From the training images' features [N, D] and their pair prompts' features [N, d].

    The map reads the first `width` columns. CLIP's embedding is in the text space already, so it
    has no targets, and gets no `weight`.
    """
    scaler = StandardScaler().fit(features)
    arrays = {"mean": scaler.mean_, "std": scaler.scale_}
    if targets is not None:
        ridge = Ridge(alpha=PENALTY).fit(
            scaler.transform(features.astype(np.float64))[:, :width], targets
        )
        arrays |= {"weight": ridge.coef_, "bias": ridge.intercept_}
    return {name: array.astype(np.float32) for name, array in arrays.items()}
