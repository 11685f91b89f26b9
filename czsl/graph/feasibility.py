"""Estimates how plausible each unseen pair is, from the training pairs and frozen text features."""

import numpy as np

from czsl.data.vocabulary import Vocabulary


def from_prompts(vocabulary: Vocabulary, prompts: np.ndarray) -> np.ndarray:
    """Return how plausible each attribute-object pair is, [A, O], from 0 to 1.

    Training pairs get 1, and others score by their similarity to those. `prompts` [A+O, d] are the
    text features of the attributes and then the objects.
    """
    return feasibility(vocabulary.grid("train"), *np.split(prompts, [len(vocabulary.attributes)]))


def feasibility(seen: np.ndarray, attributes: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Return how plausible each attribute-object pair is, [A, O], from 0 to 1.

    `seen` [A, O] marks the training pairs, which get 1. Another pair gets the mean of its object's
    highest cosine to an object seen with its attribute, and the same with the roles swapped (the
    edge weights of CoFAD's Eqs. 9-11). `attributes` [A, d] and `objects` [O, d] are text features
    of unit length.
    """
    by_object = _closest(seen, objects)
    by_attribute = _closest(seen.T, attributes).T
    return np.where(seen, 1, np.maximum((by_object + by_attribute) / 2, 0)).astype(np.float32)


def _closest(seen: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return, at [r, c], column c's highest cosine to any column that `seen` marks in row r.

    This is CoFAD's Eq. 9. `seen` is a mask [rows, columns], and `features` [columns, d] has each
    column's unit vector. A row with no marked column gets 0.
    """
    cosines = features @ features.T
    return np.stack([cosines[row].max(0) if row.any() else np.zeros(len(row)) for row in seen])
