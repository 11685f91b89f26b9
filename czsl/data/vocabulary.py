"""Attributes, objects and their pairs.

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
KINDS = ("attribute", "object", "pair")  # of answer
PREFIX = "a photo of"
NAMES = TypeAdapter(list[str])
QUOTES = str.maketrans("\u2018\u2019\u02bc\u201c\u201d\u2010", "'''\"\"-")


def words(name: str) -> str:
    """A name as it stands in a prompt: `Faux.Leather` is "faux leather"."""
    spaced = unicodedata.normalize("NFC", name).replace(".", " ").replace("_", " ")
    return " ".join(spaced.lower().split())


@lru_cache(2**15)
def identity(name: str) -> str:
    """The same for names that tokenizers or people read alike, such as ｒｅｄ and Red."""
    plain = unicodedata.normalize("NFKC", html.unescape(name) if ";" in name else name)
    return words("".join(c for c in plain.translate(QUOTES) if unicodedata.category(c) != "Cf"))


def prompt(*names: str) -> str:
    return " ".join([PREFIX, *map(words, names)])


@dataclass(frozen=True)
class Vocabulary:
    attributes: list[str]
    objects: list[str]
    pairs: dict[str, np.ndarray]  # each split's pairs, sorted

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.attributes), len(self.objects)

    @property
    def seen(self) -> np.ndarray:
        return self.pairs["train"]

    def index(self, pairs: Any) -> Any:
        """Each pair's position among all A×O, for an array or a tensor."""
        return pairs[..., 0] * len(self.objects) + pairs[..., 1]

    def positions_in(self, pairs: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Each pair's position in a list that has it."""
        order = np.argsort(self.index(among))
        return order[np.searchsorted(self.index(among), self.index(pairs), sorter=order)]

    def rank_within_pair(self, labels: np.ndarray, by: np.ndarray | None = None) -> np.ndarray:
        """[N]: each image's number among those of its pair, in order or `by` rising values."""
        pairs = self.index(labels)
        order = np.lexsort((np.arange(len(pairs)) if by is None else by, pairs))
        return (np.arange(len(pairs)) - np.searchsorted(pairs[order], pairs[order]))[
            order.argsort()
        ]

    def pairs_at(self, index: np.ndarray) -> np.ndarray:
        return np.stack(np.divmod(index, len(self.objects)), axis=-1)

    def grid(self, *splits: str) -> np.ndarray:
        """[A, O]: whether any of the splits lists the pair."""
        grid = np.zeros(self.shape, dtype=bool)
        for split in splits:
            grid[tuple(self.pairs[split].T)] = True
        return grid

    def unseen(self, *splits: str) -> np.ndarray:
        """The splits' pairs that training lacks; with no split, all that it lacks."""
        listed = self.grid(*splits) if splits else True
        return np.argwhere(listed & ~self.grid("train"))

    def names(self, pair: Any) -> tuple[str, str]:
        return self.attributes[pair[0]], self.objects[pair[1]]

    def find(self, names: Iterable[tuple[str, str]]) -> np.ndarray:
        return np.array([(self.attributes.index(a), self.objects.index(o)) for a, o in names])

    def to_json(self) -> dict[str, Any]:
        pairs = {split: pairs.tolist() for split, pairs in self.pairs.items()}
        return {"attributes": self.attributes, "objects": self.objects, "pairs": pairs}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        try:
            pairs = {s: np.array(content["pairs"][s], np.int64).reshape(-1, 2) for s in SPLITS}
            a, o = (NAMES.validate_python(content[side]) for side in ("attributes", "objects"))
            found = cls(a, o, pairs)
            np.ravel_multi_index(tuple(np.concatenate(list(pairs.values())).T), found.shape)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise CzslError("should have lists of names, and each split's pairs of them") from None
        return found

    def write(self, path: Path) -> None:
        write_json(path, self.to_json(), indent=None)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.from_json(read_json(path))
