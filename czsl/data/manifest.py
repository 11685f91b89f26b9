"""The manifest is the checked list of a data set's images, which every later stage reads."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from czsl.data.listing import LabelRow
from czsl.data.photos.image_file import ImageFile
from czsl.data.splits import components
from czsl.data.tags import UNKNOWN, Tag
from czsl.data.vocabulary import SPLITS, Vocabulary
from czsl.formats import migrations
from czsl.formats.artifacts import fingerprint, read_versioned, write_json

TABLE_COLUMNS = ("image", "attribute", "object", "split", "group")


@dataclass(frozen=True)
class ManifestSplit:
    """This holds one split's images, with their hashes, labels, groups and picture ids."""

    images: list[str]  # relative to the data set's folder
    hashes: list[str]  # of the files
    labels: np.ndarray  # [N, 2]
    groups: list[str]  # empty for a photo that has none
    pictures: list[int]  # an id shared by a picture and its near-copies, in any split


@dataclass(frozen=True)
class Manifest:
    """A manifest holds a data set's vocabulary and the checked images of each split."""

    dataset: str
    vocabulary: Vocabulary
    splits: dict[str, ManifestSplit]  # the SPLITS and then, if it has any photos, UNUSED
    skipped: int = 0  # placeholders, and unreadable images that were left out on request
    repeated: int = 0  # images in more than one split, which only a benchmark may have
    near_copies_searched: bool = True
    tags: dict[str, Tag] = field(default_factory=dict)  # by column; stored in files of their own

    @cached_property
    def fingerprint(self) -> str:
        """Return a hash that changes with any image, label or split, but not with the folder."""
        content = [(split.hashes, split.labels.tolist()) for split in self.splits.values()]
        return fingerprint(self.vocabulary.to_json(), content)

    @property
    def photos(self) -> str:
        """Return a hash that changes with any split's image files, but not with their labels."""
        return fingerprint([split.hashes for split in self.splits.values()])

    def files(self, folder: Path) -> dict[str, list[ImageFile]]:
        """Return each split's image files, given that the data set lies in `folder`."""
        return {
            name: list(map(ImageFile, (folder / image for image in split.images), split.hashes))
            for name, split in self.splits.items()
        }

    def rows(self) -> list[LabelRow]:
        """Return a row for every image, one split after another."""
        return [
            LabelRow(image, *self.vocabulary.names(label), name, split.groups[i])
            for name, split in self.splits.items()
            for i, (image, label) in enumerate(zip(split.images, split.labels, strict=True))
        ]

    def table(self) -> list[dict[str, str]]:
        """Return the rows as the records of a label table, tags included, sorted by image path."""
        rows = self.rows()
        records = [{column: getattr(row, column) for column in TABLE_COLUMNS} for row in rows]
        for column, tag in self.tags.items():
            for record, label in zip(records, tag.labels, strict=True):
                record[column] = "" if label == UNKNOWN else tag.names[label]
        return [records[i] for i in sorted(range(len(rows)), key=rows.__getitem__)]

    @cached_property
    def pictures(self) -> np.ndarray:
        """Return [N]: an id shared by a picture and its near-copies, in the order of `rows`."""
        return np.concatenate([split.pictures for split in self.splits.values()])

    @cached_property
    def products(self) -> dict[str, np.ndarray]:
        """Return [N] for each split: an id shared by photos with a group or a picture in common."""
        split_ends = np.cumsum([len(split.images) for split in self.splits.values()])
        product_ids = components.assign_product_ids(self.rows(), self.pictures)
        return dict(zip(self.splits, np.split(product_ids, split_ends[:-1]), strict=True))

    def near_copies_across_splits(self) -> int | None:
        """Count the pictures that are in several splits, or return None if none were sought."""
        picture_ids = np.concatenate([np.unique(self.splits[name].pictures) for name in SPLITS])
        return int((np.bincount(picture_ids) > 1).sum()) if self.near_copies_searched else None

    def merged(self) -> "Manifest":
        """Return a copy in which every image is in train, in the order of `rows`."""
        concatenated: dict[str, list[Any]] = {}
        for split in self.splits.values():
            for key, values in vars(split).items():
                concatenated.setdefault(key, []).extend(values)
        train = _split_from_dict(concatenated)
        seen = np.unique(np.concatenate([train.labels, self.vocabulary.seen]), axis=0)
        vocabulary = replace(self.vocabulary, pairs=self.vocabulary.pairs | {"train": seen})
        return replace(self, vocabulary=vocabulary, splits={"train": train})

    def is_seen(self, split: str) -> np.ndarray:
        """Return [N]: whether each image of the split shows a training pair."""
        return self.vocabulary.grid("train")[tuple(self.splits[split].labels.T)]

    def sample_training_indices(self, per_pair: int | None, seed: int) -> np.ndarray:
        """Return the sorted indices of the training images, at most `per_pair` for each pair.

        None means all of them. With the same seed, a larger sample contains every smaller one.
        """
        labels = self.splits["train"].labels
        if per_pair is None:
            return np.arange(len(labels))
        draws = np.random.default_rng(seed).random(len(labels))
        return np.flatnonzero(self.vocabulary.rank_within_pair(labels, draws) < per_pair)

    def untrained(self) -> list[str]:
        """Name the attributes and objects that have no training image, as in `object 'hat'`."""
        names = {"attribute": self.vocabulary.attributes, "object": self.vocabulary.objects}
        return [
            f"{kind} {names[kind][index]!r}"
            for kind, used in zip(names, self.splits["train"].labels.T, strict=True)
            for index in np.setdiff1d(np.arange(len(names[kind])), used)
        ]

    def counts(self) -> dict[str, Any]:
        """Return the numbers of names, pairs and images that summarise the data set."""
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
        """Write the manifest as JSON, without the tags, which have files of their own."""
        content = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        del content["tags"]
        content["vocabulary"] = self.vocabulary.to_json()
        content["splits"] = {
            name: vars(split) | {"labels": split.labels.tolist()}
            for name, split in self.splits.items()
        }
        write_json(path, content, indent=None)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a manifest of this or an older format version. Its tags are stored elsewhere."""
        content = migrations.manifest(*read_versioned(path))
        splits = {name: _split_from_dict(split) for name, split in content.pop("splits").items()}
        vocabulary = Vocabulary.from_json(content.pop("vocabulary"))
        return cls(vocabulary=vocabulary, splits=splits, **content)


def _split_from_dict(content: dict[str, Any]) -> ManifestSplit:
    """Build a split from a dict of its fields, in which the labels are a list of pairs."""
    return ManifestSplit(labels=np.array(content.pop("labels"), dtype=np.int64), **content)
