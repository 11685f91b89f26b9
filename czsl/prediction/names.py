"""Pairs as users type them."""

import difflib
from collections.abc import Iterable

import numpy as np

from czsl.errors import CzslError
from czsl.vocabulary import Vocabulary, words

Named = str | tuple[str, str]  # "red shoe", or ("red", "shoe")


def find(vocabulary: Vocabulary, pair: Named) -> tuple[int, int]:
    sides = vocabulary.attributes, vocabulary.objects
    attributes, objects = ({words(name): i for i, name in enumerate(side)} for side in sides)
    parts = words(pair).split() if isinstance(pair, str) else list(map(words, pair))
    cuts = ((" ".join(parts[:i]), " ".join(parts[i:])) for i in range(1, len(parts)))
    found = [(attributes[a], objects[o]) for a, o in cuts if a in attributes and o in objects]
    if not found and isinstance(pair, str) and "," in pair:
        attribute, _, obj = pair.partition(",")
        return find(vocabulary, (attribute, obj))
    if len(found) > 1:
        raise CzslError(f"{pair!r} can be read in several ways. Put a comma after the attribute.")
    if not found:
        known = [f"{a} {o}" for a in attributes for o in objects]
        close = difflib.get_close_matches(" ".join(parts), known, 3, 0.5) or known[:3]
        raise CzslError(
            f"{pair!r} is no attribute and object that the model knows. "
            f"It knows, for example: {', '.join(close)}. "
            "`czsl predict` can take other words with --add-attribute and --add-object."
        )
    return found[0]


def grid(vocabulary: Vocabulary, pairs: Iterable[Named]) -> np.ndarray:
    """[A, O]: whether the pair is named."""
    named = np.zeros(vocabulary.shape, dtype=bool)
    for pair in [pairs] if isinstance(pairs, str) else pairs:
        named[find(vocabulary, pair)] = True
    if not named.any():
        raise CzslError("The list of pairs is empty. Name at least one.")
    return named
