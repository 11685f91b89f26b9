"""This module defines the random sample of a folder's photos that a review labels.

A review also picks the photos that a model is unsure of, and on those a model does worse than on
the whole folder. So it takes most of its photos in one fixed random order. Those at the start of
that order, as far as they are labelled, stand for the folder.
"""

from collections.abc import Collection, Iterable

import numpy as np

from czsl.formats.artifacts import fingerprint

MIN_SIZE = 30  # A smaller sample says too little.
MIN_LABELLED = 0.9  # the share of the sample that must be labelled, since a person may skip some


def random_keys(images: Iterable[str]) -> np.ndarray:
    """Return a number [N] for each photo that depends only on its file's name. Lowest is first."""
    names = (image.rpartition("/")[2] for image in images)
    return np.array([int(fingerprint(name), 16) / 2**64 for name in names])


def labelled_sample(images: list[str], labelled: Collection[str]) -> list[str] | None:
    """Return the labelled photos at the start of the random order of `images`.

    Return None if they are too few, or if they are all of the labelled photos.
    """
    ordered = [images[i] for i in np.argsort(random_keys(images), kind="stable")]
    is_labelled = np.array([image in labelled for image in ordered])
    surplus = np.cumsum(np.append(0, is_labelled - MIN_LABELLED))
    sample = [image for image in ordered[: surplus.argmax()] if image in labelled]
    return sorted(sample) if MIN_SIZE <= len(sample) < is_labelled.sum() else None
