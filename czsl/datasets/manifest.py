"""The checked list of a data set's images, which every later stage reads."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from czsl.artifacts import fingerprint, read_json, write_json
from czsl.datasets.joining import joined
from czsl.datasets.listing import Row
from czsl.images import ImageFile
from czsl.vocabulary import SPLITS, Vocabulary


@dataclass(frozen=True)
class Split:
    images: list[str]  # relative to the data set's folder
    hashes: list[str]  # of the files
    labels: np.ndarray  # [N, 2]
    groups: list[str] | None = None  # None where the data has none
    # A number shared by a picture and its near-copies, in any split. Formats 1 and 2 have none.
    pictures: list[int] | None = None


@dataclass(frozen=True)
class Manifest:
    dataset: str
    vocabulary: Vocabulary
    splits: dict[str, Split]  # the SPLITS and then, if it has any photos, UNUSED
    skipped: int = 0  # placeholders, and unreadable images that were left out on request
    repeated: int = 0  # images in more than one split, which only a benchmark may have

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any image, label or split, and not with the folder's place."""
        content = [(split.hashes, split.labels.tolist()) for split in self.splits.values()]
        return fingerprint(self.vocabulary.to_json(), content)

    @property
    def photos(self) -> str:
        """Changes with the files of any split, and not with their labels."""
        return fingerprint([split.hashes for split in self.splits.values()])

    def files(self, folder: Path) -> dict[str, list[ImageFile]]:
        """Each split's image files, where the data set is in `folder`."""
        return {
            name: list(map(ImageFile, (folder / image for image in split.images), split.hashes))
            for name, split in self.splits.items()
        }

    def rows(self) -> list[Row]:
        """In the order of the splits."""
        return [
            Row(image, *self.vocabulary.names(label), name, split.groups[i] if split.groups else "")
            for name, split in self.splits.items()
            for i, (image, label) in enumerate(zip(split.images, split.labels, strict=True))
        ]

    @cached_property
    def pictures(self) -> np.ndarray:
        """[N], in the order of `rows`. Where near-copies were not looked for, the files decide."""
        numbers = [x for split in self.splits.values() for x in split.pictures or split.hashes]
        return np.unique(numbers, return_inverse=True)[1]

    @cached_property
    def products(self) -> dict[str, np.ndarray]:
        """For each split [N]: a number shared by photos with a group or a picture in common."""
        splits = self.splits.values()
        groups = (name for split in splits for name in split.groups or [""] * len(split.images))
        numbers = joined(len(self.pictures), groups, self.pictures.tolist())
        ends = np.cumsum([len(split.images) for split in splits])
        return dict(zip(self.splits, np.split(numbers, ends[:-1]), strict=True))

    def near_copies_across_splits(self) -> int | None:
        """How many pictures are in several splits. None where they were not looked for."""
        if self.splits["train"].pictures is None:
            return None
        in_each = (np.unique(self.splits[name].pictures or []) for name in SPLITS)
        return int((np.bincount(np.concatenate(list(in_each)).astype(int)) > 1).sum())

    def merged(self) -> "Manifest":
        """With every image in train, in the order of `rows`."""
        splits, vocabulary = self.splits.values(), self.vocabulary
        images, hashes = ([x for s in splits for x in getattr(s, k)] for k in ("images", "hashes"))
        labels = np.concatenate([split.labels for split in splits])
        seen = np.unique(np.concatenate([labels, vocabulary.seen]), axis=0)
        vocabulary = replace(vocabulary, pairs=vocabulary.pairs | {"train": seen})
        groups = [name for s in splits for name in s.groups or [""] * len(s.images)]
        whole = Split(images, hashes, labels, groups, self.pictures.tolist())
        return replace(self, vocabulary=vocabulary, splits={"train": whole})

    def is_seen(self, split: str) -> np.ndarray:
        """[N]: whether an image's pair is a training pair."""
        return self.vocabulary.grid("train")[tuple(self.splits[split].labels.T)]

    def training_images(self, per_pair: int | None, seed: int) -> np.ndarray:
        """Sorted indices of all, or of at most so many a pair. A larger draw holds a smaller."""
        labels = self.splits["train"].labels
        if per_pair is None:
            return np.arange(len(labels))
        draws = np.random.default_rng(seed).random(len(labels))
        return np.flatnonzero(self.vocabulary.turns(labels, draws) < per_pair)

    def untrained(self) -> list[str]:
        """The primitives that have no training image."""
        names = {"attribute": self.vocabulary.attributes, "object": self.vocabulary.objects}
        return [
            f"{kind} {names[kind][index]!r}"
            for kind, used in zip(names, self.splits["train"].labels.T, strict=True)
            for index in np.setdiff1d(np.arange(len(names[kind])), used)
        ]

    def counts(self) -> dict[str, Any]:
        vocabulary = self.vocabulary
        return {
            "attributes": len(vocabulary.attributes),
            "objects": len(vocabulary.objects),
            "seen_pairs": len(vocabulary.seen),
            "unseen_pairs": {name: len(vocabulary.unseen(name)) for name in SPLITS[1:]},
            "images": {name: len(split.images) for name, split in self.splits.items()},
            "unseen_images": {name: int((~self.is_seen(name)).sum()) for name in SPLITS[1:]},
            "skipped_images": self.skipped,
            "repeated_images": self.repeated,
            "near_copies_across_splits": self.near_copies_across_splits(),
        }

    def write(self, path: Path) -> None:
        splits = {
            name: {"images": split.images, "hashes": split.hashes, "labels": split.labels.tolist()}
            | ({"groups": split.groups} if split.groups else {})
            | ({"pictures": split.pictures} if split.pictures else {})
            for name, split in self.splits.items()
        }
        content = {"dataset": self.dataset, "skipped": self.skipped, "repeated": self.repeated}
        write_json(
            path, {**content, "vocabulary": self.vocabulary.to_json(), "splits": splits}, None
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        content = read_json(path)
        splits = {
            name: Split(**split | {"labels": np.array(split["labels"], dtype=np.int64)})
            for name, split in content.pop("splits").items()
        }
        return cls(
            vocabulary=Vocabulary.from_json(content.pop("vocabulary")), splits=splits, **content
        )
