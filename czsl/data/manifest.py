"""The checked list of a data set's images, which every later stage reads."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from czsl.data.listing import LabelRow
from czsl.data.photos.image_file import ImageFile
from czsl.data.splits import components
from czsl.data.tags import Tag
from czsl.data.vocabulary import SPLITS, Vocabulary
from czsl.formats import migrations
from czsl.formats.artifacts import fingerprint, read_versioned, write_json


@dataclass(frozen=True)
class ManifestSplit:
    images: list[str]  # relative to the data set's folder
    hashes: list[str]  # of the files
    labels: np.ndarray  # [N, 2]
    groups: list[str]  # empty for a photo that has none
    pictures: list[int]  # a number shared by a picture and its near-copies, in any split


@dataclass(frozen=True)
class Manifest:
    dataset: str
    vocabulary: Vocabulary
    splits: dict[str, ManifestSplit]  # the SPLITS and then, if it has any photos, UNUSED
    skipped: int = 0  # placeholders, and unreadable images that were left out on request
    repeated: int = 0  # images in more than one split, which only a benchmark may have
    near_copies_searched: bool = True
    tags: dict[str, Tag] = field(default_factory=dict)  # in files of their own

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

    def rows(self) -> list[LabelRow]:
        """In the order of the splits."""
        return [
            LabelRow(image, *self.vocabulary.names(label), name, split.groups[i])
            for name, split in self.splits.items()
            for i, (image, label) in enumerate(zip(split.images, split.labels, strict=True))
        ]

    def table(self) -> list[dict[str, str]]:
        """The rows as a user's table has them, in the order of the images' names."""
        cells = {
            column: np.array([*t.names, ""])[t.labels].tolist() for column, t in self.tags.items()
        }
        rows = sorted(enumerate(self.rows()), key=lambda numbered: numbered[1])
        return [
            dict(zip(LabelRow._fields, row[:5], strict=False))
            | {column: own[i] for column, own in cells.items()}
            for i, row in rows
        ]

    @cached_property
    def pictures(self) -> np.ndarray:
        """[N], in the order of `rows`."""
        return np.concatenate([split.pictures for split in self.splits.values()])

    @cached_property
    def products(self) -> dict[str, np.ndarray]:
        """For each split [N]: a number shared by photos with a group or a picture in common."""
        ends = np.cumsum([len(split.images) for split in self.splits.values()])
        numbers = components.products(self.rows(), self.pictures)
        return dict(zip(self.splits, np.split(numbers, ends[:-1]), strict=True))

    def near_copies_across_splits(self) -> int | None:
        """How many pictures are in several splits. None where they were not looked for."""
        in_each = np.concatenate([np.unique(self.splits[name].pictures) for name in SPLITS])
        return int((np.bincount(in_each) > 1).sum()) if self.near_copies_searched else None

    def merged(self) -> "Manifest":
        """With every image in train, in the order of `rows`."""
        splits, vocabulary = [vars(split) for split in self.splits.values()], self.vocabulary
        whole = _split({key: [x for split in splits for x in split[key]] for key in splits[0]})
        seen = np.unique(np.concatenate([whole.labels, vocabulary.seen]), axis=0)
        vocabulary = replace(vocabulary, pairs=vocabulary.pairs | {"train": seen})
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
        return np.flatnonzero(self.vocabulary.rank_within_pair(labels, draws) < per_pair)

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
        splits = {n: vars(s) | {"labels": s.labels.tolist()} for n, s in self.splits.items()}
        content = {own.name: getattr(self, own.name) for own in fields(self) if own.name != "tags"}
        write_json(
            path, content | {"vocabulary": self.vocabulary.to_json(), "splits": splits}, None
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        content = migrations.manifest(*read_versioned(path))
        splits = {name: _split(split) for name, split in content.pop("splits").items()}
        vocabulary = Vocabulary.from_json(content.pop("vocabulary"))
        return cls(vocabulary=vocabulary, splits=splits, **content)


def _split(content: dict[str, Any]) -> ManifestSplit:
    return ManifestSplit(labels=np.array(content.pop("labels"), dtype=np.int64), **content)
