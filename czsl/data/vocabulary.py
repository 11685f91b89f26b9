"""The vocabulary holds a data set's attributes, its objects and each split's pairs of them.

Shapes throughout: A attributes, O objects, P pairs, N images, B images in a batch, d the width
of the text space. A list of pairs is [P, 2]: attribute index, object index.
"""

import html
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from czsl.errors import CzslError
from czsl.formats.artifacts import read_json, write_json

SPLITS = ("train", "val", "test")
WORLDS = ("closed", "open")
KINDS = ("attribute", "object", "pair")  # what a prediction can be about
PREFIX = "a photo of"
NAMES = TypeAdapter(list[str])
QUOTES = str.maketrans("\u2018\u2019\u02bc\u201c\u201d\u2010", "'''\"\"-")


def words(name: str) -> str:
    """Return a class name as plain lower-case words: `Faux.Leather` becomes "faux leather"."""
    spaced = unicodedata.normalize("NFC", name).replace(".", " ").replace("_", " ")
    return " ".join(spaced.lower().split())


@lru_cache(2**15)
def identity(name: str) -> str:
    """Return a label's name in a normal form, so that its spellings compare as equal.

    Case, separators, HTML escapes, curly quotes, invisible characters and Unicode variants are
    evened out, since tokenizers or people read them alike: ｒｅｄ and Red both give "red".
    """
    unescaped = html.unescape(name) if ";" in name else name
    normalized = unicodedata.normalize("NFKC", unescaped).translate(QUOTES)
    visible = "".join(char for char in normalized if unicodedata.category(char) != "Cf")
    return words(visible)


def prompt(*names: str) -> str:
    """Return the text prompt for an attribute, an object or both: "a photo of red shoe"."""
    return " ".join([PREFIX, *map(words, names)])


@dataclass(frozen=True)
class Vocabulary:
    """A vocabulary lists the attribute names, the object names and the pairs of each split."""

    attributes: list[str]
    objects: list[str]
    pairs: dict[str, np.ndarray]  # each split's pairs, sorted

    @property
    def shape(self) -> tuple[int, int]:
        """Return (A, O): the numbers of attributes and of objects."""
        return len(self.attributes), len(self.objects)

    @property
    def seen(self) -> np.ndarray:
        """Return [P, 2]: the (attribute index, object index) pairs that occur in training."""
        return self.pairs["train"]

    def index(self, pairs: Any) -> Any:
        """Turn (attribute index, object index) pairs [..., 2] into flat indices [...].

        The flat index is attribute * number of objects + object. Arrays and tensors both work.
        """
        return pairs[..., 0] * len(self.objects) + pairs[..., 1]

    def positions_in(self, pairs: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Return the row number in `among` [P, 2] of each (attribute, object) pair in `pairs`.

        Both hold pairs of class indices, and `among` must contain every one of `pairs`.
        """
        order = np.argsort(self.index(among))
        return order[np.searchsorted(self.index(among), self.index(pairs), sorter=order)]

    def rank_within_pair(self, labels: np.ndarray, by: np.ndarray | None = None) -> np.ndarray:
        """Return [N]: each image's rank, from 0, among those with its (attribute, object) label.

        Images are ranked by rising values of `by` [N], or else in their order in `labels` [N, 2].
        """
        pairs = self.index(labels)
        positions = np.arange(len(pairs))
        order = np.lexsort((positions if by is None else by, pairs))
        sorted_pairs = pairs[order]
        sorted_ranks = positions - np.searchsorted(sorted_pairs, sorted_pairs)
        return sorted_ranks[order.argsort()]

    def pairs_at(self, index: np.ndarray) -> np.ndarray:
        """Turn flat indices into (attribute index, object index) pairs [..., 2].

        A flat index is attribute * number of objects + object.
        """
        return np.stack(np.divmod(index, len(self.objects)), axis=-1)

    def grid(self, *splits: str) -> np.ndarray:
        """Return a mask [attributes, objects], true for the pairs in any of the named splits."""
        grid = np.zeros(self.shape, dtype=bool)
        for split in splits:
            grid[tuple(self.pairs[split].T)] = True
        return grid

    def unseen(self, *splits: str) -> np.ndarray:
        """Return [P, 2]: the (attribute, object) index pairs in these splits but not in train.

        With no split given, return every combination of an attribute and an object that is not a
        training pair.
        """
        listed = self.grid(*splits) if splits else True
        return np.argwhere(listed & ~self.grid("train"))

    def names(self, pair: Any) -> tuple[str, str]:
        """Return the attribute's name and the object's name for a pair of indices."""
        return self.attributes[pair[0]], self.objects[pair[1]]

    def find(self, names: Iterable[tuple[str, str]]) -> np.ndarray:
        """Return [P, 2]: the indices of these (attribute, object) names, spelt exactly."""
        return np.array([(self.attributes.index(a), self.objects.index(o)) for a, o in names])

    def to_json(self) -> dict[str, Any]:
        """Return a JSON-ready dict of the attribute names, object names and each split's pairs."""
        pairs = {split: pairs.tolist() for split, pairs in self.pairs.items()}
        return {"attributes": self.attributes, "objects": self.objects, "pairs": pairs}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Build a vocabulary from a dict of `attributes`, `objects` and `pairs` by split.

        Raise a CzslError if the dict is malformed, or if a pair's indices are out of range.
        """
        try:
            pairs = {s: np.array(content["pairs"][s], np.int64).reshape(-1, 2) for s in SPLITS}
            attributes = NAMES.validate_python(content["attributes"])
            objects = NAMES.validate_python(content["objects"])
            vocabulary = cls(attributes, objects, pairs)
            all_pairs = np.concatenate(list(pairs.values()))
            np.ravel_multi_index(tuple(all_pairs.T), vocabulary.shape)  # raises if out of range
        except (KeyError, TypeError, ValueError, OverflowError):
            raise CzslError("should have lists of names, and each split's pairs of them") from None
        return vocabulary

    def write(self, path: Path) -> None:
        """Write the attribute names, the object names and each split's pairs to a JSON file."""
        write_json(path, self.to_json(), indent=None)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a vocabulary (attribute names, object names, each split's pairs) from JSON."""
        return cls.from_json(read_json(path))
