"""Pairs as users type them."""

import difflib
import itertools
from collections.abc import Iterable
from statistics import median_low

import numpy as np

from czsl.data.vocabulary import Vocabulary, identity
from czsl.errors import CzslError

Named = str | tuple[str, str]  # "red shoe", or ("red", "shoe")


class Unknown(CzslError):
    pass


def _closest(typed: str, known: Iterable[str]) -> list[str]:
    return difflib.get_close_matches(typed, known, 3, 0)


def find(vocabulary: Vocabulary, pair: Named) -> tuple[int, int]:
    sides = vocabulary.attributes, vocabulary.objects
    # A model may have two spellings of a name, and the plain one sorts first.
    attributes, objects = ({identity(n): i for i, n in [*enumerate(side)][::-1]} for side in sides)
    parts = identity(pair).split() if isinstance(pair, str) else list(map(identity, pair))
    cuts = ((" ".join(parts[:i]), " ".join(parts[i:])) for i in range(1, len(parts)))
    found = [(attributes[a], objects[o]) for a, o in cuts if a in attributes and o in objects]
    if not found and isinstance(pair, str) and "," in pair:
        attribute, _, obj = pair.partition(",")
        return find(vocabulary, (attribute, obj))
    if len(found) > 1:
        raise CzslError(f"{pair!r} can be read in several ways. Put a comma after the attribute.")
    if not found:
        # Each side apart, since there can be millions of pairs.
        a, o = (median_low(n.count(" ") + 1 for n in side) for side in (attributes, objects))
        ends = " ".join(parts[:a]), " ".join(parts[-o:])
        near = [_closest(end, side) for end, side in zip(ends, (attributes, objects), strict=True)]
        close = _closest(" ".join(parts), map(" ".join, itertools.product(*near)))
        raise Unknown(
            f"{pair!r} is no attribute and object that the model knows. "
            f"It knows, for example: {', '.join(close)}."
        )
    return found[0]


def grid(vocabulary: Vocabulary, pairs: Iterable[Named]) -> np.ndarray:
    """[A, O]: whether the pair is named."""
    named = np.zeros(vocabulary.shape, dtype=bool)
    for pair in [pairs] if isinstance(pairs, str) else pairs:
        try:
            named[find(vocabulary, pair)] = True
        except Unknown as error:
            raise CzslError(
                f"{error} `czsl predict` can take other words with --add-attribute and "
                "--add-object."
            ) from None
    if not named.any():
        raise CzslError("The list of pairs is empty. Name at least one.")
    return named
