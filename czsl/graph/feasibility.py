"""How plausible an unseen pair is, from the training pairs and frozen text features."""

import numpy as np


def feasibility(seen: np.ndarray, attributes: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """[A, O]: the weights of CoFAD's Eqs. 9-11, from `seen` [A, O] and unit-length features."""
    by_object = _closest(seen, objects)
    by_attribute = _closest(seen.T, attributes).T
    return np.where(seen, 1, np.maximum((by_object + by_attribute) / 2, 0)).astype(np.float32)


def _closest(seen: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Eq. 9: each column's cosine to the closest column seen with the row; 0 if none was."""
    cosines = features @ features.T
    return np.stack([cosines[row].max(0) if row.any() else np.zeros(len(row)) for row in seen])
