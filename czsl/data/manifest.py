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
    # The images that stand for the user's whole folder, if a review has chosen the labelled ones.
    random_sample: list[str] | None = None
    tags: dict[str, Tag] = field(default_factory=dict)  # by column; stored in files of their own

    @cached_property
    def fingerprint(self) -> str:
        """Return a hash of the data set's class names, image contents, labels and splits.

        File paths are not hashed, so moving the data set's folder does not change it.
        """
        content = [(split.hashes, split.labels.tolist()) for split in self.splits.values()]
        return fingerprint(self.vocabulary.to_json(), content)

    @property
    def photos(self) -> str:
        """Return a hash of the contents of each split's image files, ignoring their labels."""
        return fingerprint([split.hashes for split in self.splits.values()])

    def files(self, folder: Path) -> dict[str, list[ImageFile]]:
        """Return each split's image files, given that the data set lies in `folder`."""
        return {
            name: list(map(ImageFile, (folder / image for image in split.images), split.hashes))
            for name, split in self.splits.items()
        }

    def rows(self) -> list[LabelRow]:
        """Return each image's path, attribute, object, split and group, one split after another.

        The group is the user's id for the item shown. Extra label columns are not included.
        """
        return [
            LabelRow(image, *self.vocabulary.names(label), name, split.groups[i])
            for name, split in self.splits.items()
            for i, (image, label) in enumerate(zip(split.images, split.labels, strict=True))
        ]

    def rows_by_hash(self) -> dict[str, LabelRow]:
        """Return the `rows` by the hashes of their files, with one row for each distinct file."""
        hashes = (file for split in self.splits.values() for file in split.hashes)
        return dict(zip(hashes, self.rows(), strict=True))

    def table(self) -> list[dict[str, str]]:
        """Return a dict for each image, sorted by path, to be written as a table of labels.

        The keys are image, attribute, object, split, group (the id of the item shown) and each
        extra label column, such as gender, whose value is empty where it is unknown.
        """
        rows = self.rows()
        records = [{column: getattr(row, column) for column in TABLE_COLUMNS} for row in rows]
        for column, tag in self.tags.items():
            for record, label in zip(records, tag.labels, strict=True):
                record[column] = "" if label == UNKNOWN else tag.names[label]
        return [records[i] for i in sorted(range(len(rows)), key=rows.__getitem__)]

    @cached_property
    def pictures(self) -> np.ndarray:
        """Return [N]: an id for each image, shared with its resized or otherwise edited copies.

        The images of all splits are concatenated, one split after another.
        """
        return np.concatenate([split.pictures for split in self.splits.values()])

    @cached_property
    def products(self) -> dict[str, np.ndarray]:
        """Return for each split an id [N] per image, shared by the photos of one physical item.

        Photos count as one item if the user gave them the same group name, or if they are copies or
        near-copies of one picture.
        """
        split_ends = np.cumsum([len(split.images) for split in self.splits.values()])
        product_ids = components.assign_product_ids(self.rows(), self.pictures)
        return dict(zip(self.splits, np.split(product_ids, split_ends[:-1]), strict=True))

    def near_copies_across_splits(self) -> int | None:
        """Count the pictures with copies or near-copies in more than one of train, val and test.

        Return None if this data set was not searched for near-copies.
        """
        picture_ids = np.concatenate([np.unique(self.splits[name].pictures) for name in SPLITS])
        return int((np.bincount(picture_ids) > 1).sum()) if self.near_copies_searched else None

    def merged(self) -> "Manifest":
        """Return a copy of the data set with all splits' images concatenated into train.

        Their order is kept, and every (attribute, object) pair that they show counts as seen.
        """
        concatenated: dict[str, list[Any]] = {}
        for split in self.splits.values():
            for key, values in vars(split).items():
                concatenated.setdefault(key, []).extend(values)
        train = _split_from_dict(concatenated)
        seen = np.unique(np.concatenate([train.labels, self.vocabulary.seen]), axis=0)
        vocabulary = replace(self.vocabulary, pairs=self.vocabulary.pairs | {"train": seen})
        return replace(self, vocabulary=vocabulary, splits={"train": train})

    def is_seen(self, split: str) -> np.ndarray:
        """Return [N]: whether each image in `split` shows an (attribute, object) pair of train."""
        return self.vocabulary.grid("train")[tuple(self.splits[split].labels.T)]

    def sample_training_indices(self, per_pair: int | None, seed: int) -> np.ndarray:
        """Return the sorted indices of a random sample of the training images.

        It has at most `per_pair` images of each (attribute, object) pair. None means all of them.
        With the same seed, a larger sample contains every smaller one.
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
        """Return a dict of the data set's sizes, for reports.

        It counts attributes, objects, pairs in training, images by split, the pairs and images in
        val and test whose pair is not in training, skipped images, and pictures that have copies or
        near-copies in several splits.
        """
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
        """Write the data set's class names and each split's images and labels to a JSON file.

        The tags (extra label columns such as gender) are left out: they have files of their own.
        """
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
        """Read a manifest, the checked list of a data set's images and labels, from a JSON file.

        Older format versions are upgraded. The tags (extra label columns such as gender) are stored
        in other files, and are not loaded.
        """
        content = migrations.manifest(*read_versioned(path))
        splits = {name: _split_from_dict(split) for name, split in content.pop("splits").items()}
        vocabulary = Vocabulary.from_json(content.pop("vocabulary"))
        return cls(vocabulary=vocabulary, splits=splits, **content)


def _split_from_dict(content: dict[str, Any]) -> ManifestSplit:
    """Build the record of one split's images from a dict of ManifestSplit's fields.

    The entry `labels`, a list of (attribute index, object index), is popped from `content` and
    becomes an array.
    """
    return ManifestSplit(labels=np.array(content.pop("labels"), dtype=np.int64), **content)
