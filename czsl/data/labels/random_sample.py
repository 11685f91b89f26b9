"""This module defines the random sample of a folder's photos that a review labels.

A review also picks the photos that a model is unsure of, and on those a model does worse than on
the whole folder. So it takes most of its photos in one fixed random order. Those at the start of
that order, as far as they are labelled, stand for the folder.
"""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from czsl.formats.artifacts import fingerprint, stat_signature

MIN_SIZE = 30  # A smaller sample says too little.
MIN_LABELLED = 0.9  # the share of the sample that must be labelled, since a person may skip some


def random_keys(folder: Path, images: list[str]) -> np.ndarray:
    """Return each photo's place [N] in the random order.

    It follows a hash of the file's size, which is quick to get and survives a new name. The path
    decides only between files of one size.
    """
    keys = [fingerprint(stat_signature(f"{folder}/{x}")[0]) + fingerprint(x) for x in images]
    return np.argsort(np.argsort(keys))


def labelled_sample(folder: Path, images: list[str], labelled: Collection[str]) -> list[str] | None:
    """Return the labelled photos at the start of the random order of `images`.

    Return None if they are too few, or if they are all of the labelled photos.
    """
    ordered = [images[i] for i in np.argsort(random_keys(folder, images))]
    is_labelled = np.array([image in labelled for image in ordered])
    surplus = np.cumsum(np.append(0, is_labelled - MIN_LABELLED))
    sample = [image for image in ordered[: surplus.argmax()] if image in labelled]
    return sorted(sample) if MIN_SIZE <= len(sample) < is_labelled.sum() else None
