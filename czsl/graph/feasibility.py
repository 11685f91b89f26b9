"""Estimates how plausible each unseen pair is, from the training pairs and frozen text features."""

import numpy as np

from czsl.data.vocabulary import Vocabulary


def from_prompts(vocabulary: Vocabulary, prompts: np.ndarray) -> np.ndarray:
    """Return each pair's feasibility [A, O], from the primitives' prompt features [A+O, d]."""
    return feasibility(vocabulary.grid("train"), *np.split(prompts, [len(vocabulary.attributes)]))


def feasibility(seen: np.ndarray, attributes: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Return each pair's feasibility [A, O], from 0 to 1: the edge weights of CoFAD's Eqs. 9-11.

    `seen` [A, O] marks the training pairs, which get 1. `attributes` [A, d] and `objects` [O, d]
    are text features of unit length.
    """
    by_object = _closest(seen, objects)
    by_attribute = _closest(seen.T, attributes).T
    return np.where(seen, 1, np.maximum((by_object + by_attribute) / 2, 0)).astype(np.float32)


def _closest(seen: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return, for each cell, its column's highest cosine to a column seen with its row (Eq. 9).

    `seen` is [rows, columns], and `features` [columns, d]. A row with no seen column gets 0.
    """
    cosines = features @ features.T
    return np.stack([cosines[row].max(0) if row.any() else np.zeros(len(row)) for row in seen])
