"""This module finds the pairs that users type, such as "red shoe", in a model's vocabulary."""

import difflib
import itertools
from collections.abc import Collection, Iterable
from statistics import median_low

import numpy as np

from czsl.data.vocabulary import Vocabulary, identity
from czsl.errors import CzslError

PairName = str | tuple[str, str]  # "red shoe", or ("red", "shoe")


class UnknownPairError(CzslError):
    """Is raised for words that are no attribute and object of the model's."""


def find_pair(vocabulary: Vocabulary, pair: PairName) -> tuple[int, int]:
    """Return the (attribute, object) indices of a pair that the user gave, such as "red shoe".

    Names may have several words, so every way to divide the words is tried. Raise if none fits the
    vocabulary, or if several do. A comma after the attribute says which division is meant.
    """
    attributes = _index_by_identity(vocabulary.attributes)
    objects = _index_by_identity(vocabulary.objects)
    words = identity(pair).split() if isinstance(pair, str) else list(map(identity, pair))
    matches = []
    for cut in range(1, len(words)):
        attribute = " ".join(words[:cut])
        obj = " ".join(words[cut:])
        if attribute in attributes and obj in objects:
            matches.append((attributes[attribute], objects[obj]))
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise CzslError(f"{pair!r} can be read in several ways. Put a comma after the attribute.")
    if isinstance(pair, str) and "," in pair:
        attribute, _, obj = pair.partition(",")
        return find_pair(vocabulary, (attribute, obj))
    raise UnknownPairError(
        f"{pair!r} is no attribute and object that the model knows. "
        f"It knows, for example: {', '.join(_similar_pairs(words, attributes, objects))}."
    )


def _index_by_identity(names: list[str]) -> dict[str, int]:
    """Return a dict from each name's normalised spelling to its first index in `names`."""
    indices: dict[str, int] = {}
    for index, name in enumerate(names):
        # A model may have two spellings of a name. The first wins, since the plain one sorts first.
        indices.setdefault(identity(name), index)
    return indices


def _similar_pairs(
    words: list[str], attributes: Collection[str], objects: Collection[str]
) -> list[str]:
    """Return up to three "attribute object" strings spelt most like the user's `words`."""
    # Attributes and objects are searched apart, since there can be millions of pairs.
    attribute_length = median_low(name.count(" ") + 1 for name in attributes)
    object_length = median_low(name.count(" ") + 1 for name in objects)
    similar_attributes = _three_closest(" ".join(words[:attribute_length]), attributes)
    similar_objects = _three_closest(" ".join(words[-object_length:]), objects)
    pairs = map(" ".join, itertools.product(similar_attributes, similar_objects))
    return _three_closest(" ".join(words), pairs)


def _three_closest(typed: str, names: Iterable[str]) -> list[str]:
    """Return up to three `names` spelt most like the user's text `typed`, even if none is close."""
    return difflib.get_close_matches(typed, names, n=3, cutoff=0)


def pair_mask(vocabulary: Vocabulary, pairs: Iterable[PairName]) -> np.ndarray:
    """Return a boolean mask [attributes, objects] that is True for the given `pairs`.

    Each is written as "red shoe" or ("red", "shoe"). Raise if one is not in the vocabulary, or if
    there is none.
    """
    if isinstance(pairs, str):
        pairs = [pairs]
    mask = np.zeros(vocabulary.shape, dtype=bool)
    for pair in pairs:
        try:
            mask[find_pair(vocabulary, pair)] = True
        except UnknownPairError as error:
            raise CzslError(
                f"{error} `czsl predict` can take other words with --add-attribute and "
                "--add-object."
            ) from None
    if not mask.any():
        raise CzslError("The list of pairs is empty. Name at least one.")
    return mask
