"""A project's split and cached features, read from the outputs of the earlier stages."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from czsl.backbones.parts import Parts
from czsl.backbones.record import STALE_FEATURES_ADVICE, BackboneRecord
from czsl.config import paths
from czsl.config.params import Params
from czsl.data.listing import product_hash
from czsl.data.manifest import Manifest
from czsl.data.photos import hash_cache
from czsl.data.sources.location import Location
from czsl.data.vocabulary import SPLITS
from czsl.formats import feature_file, migrations
from czsl.formats.artifacts import hashes_to_int64, read_arrays, read_header
from czsl.formats.feature_file import FeatureReader
from czsl.model.builder import TrainingData
from czsl.model.dataset import Dataset
from czsl.model.description import Settings
from czsl.model.disk_features import DiskFeatures, as_tensors
from czsl.model.text_prototypes import FrozenText
from czsl.pipeline import preflight
from czsl.pipeline.stage_config import require_current


@dataclass(frozen=True, kw_only=True, repr=False)
class Data(TrainingData):
    """A project's names, its three splits and their cached features."""

    train: Dataset
    val: Dataset
    test: Dataset
    project: Path
    folder: Path  # of the images
    manifest: Manifest
    token_collisions: list[list[list[str]]]  # the names that the text tower cannot tell apart

    def __repr__(self) -> str:
        """Return the data set's name, the backbone's name and the size of each split."""
        sizes = ", ".join(f"{name}={len(getattr(self, name)):,}" for name in SPLITS)
        return f"Data({self.name}, on {self.backbone.name}, {sizes})"

    @property
    def attributes(self) -> list[str]:
        """Return the names of the attributes, in the order of their indices."""
        return self.vocabulary.attributes

    @property
    def objects(self) -> list[str]:
        """Return the names of the objects, in the order of their indices."""
        return self.vocabulary.objects

    @property
    def seen_pairs(self) -> np.ndarray:
        """Return the attribute and object index [P, 2] of each pair that training shows."""
        return self.vocabulary.seen


def load() -> Data:
    """Read the split and the features of the project in the current folder."""
    manifest = Manifest.read(paths.MANIFEST)
    record = BackboneRecord(**feature_file.read_metadata(paths.IMAGE_FEATURES)["backbone"])
    text_metadata = migrations.text_features_metadata(*read_header(paths.TEXT_FEATURES))
    record.check_weights(text_metadata["weights"], STALE_FEATURES_ADVICE)
    folder = Location.read(paths.SOURCE).path().absolute()
    files = manifest.files(folder)
    splits = {
        name: Dataset(
            manifest.splits[name].labels,
            DiskFeatures(FeatureReader(paths.IMAGE_FEATURES, name)),
            files[name],
            manifest.products[name],
            record,
        )
        for name in SPLITS
    }
    ood_references = None
    if feature_file.has_split(paths.IMAGE_FEATURES, feature_file.OOD_REFERENCES):
        reader = FeatureReader(paths.IMAGE_FEATURES, feature_file.OOD_REFERENCES)
        ood_references = Parts(as_tensors(reader.read()))
    text = read_arrays(paths.TEXT_FEATURES, framework="pt")
    return Data(
        vocabulary=manifest.vocabulary,
        backbone=record,
        text=FrozenText.from_arrays(text, manifest.vocabulary),
        train=splits["train"],
        val=splits["val"],
        test=splits["test"],
        ood_references=ood_references,
        name=manifest.dataset,
        fingerprint=manifest.fingerprint,
        project=Path.cwd(),
        folder=folder,
        manifest=manifest,
        token_collisions=text_metadata["namesakes"],
    )


def check_current(data: Data, config: Params) -> None:
    """Raise if the params name another data set or backbone than the data was made with."""
    require_current(data.name == config.dataset, "data set", "split")
    same_size = config.image_size in (None, data.backbone.image_size)
    same_backbone = data.backbone.name == config.backbone_name and same_size
    require_current(same_backbone, "backbone's params", "image_features")


def for_training(data: Data, settings: Settings) -> Data:
    """Return `data` with at most `settings.photos_per_pair` training photos of each pair.

    Raise if the method cannot train on it: most label names tokenise alike, or image files that the
    method needs are absent or changed.
    """
    preflight.check_names(data.token_collisions, data.vocabulary, [settings.method])
    indices = data.manifest.sample_training_indices(settings.photos_per_pair, settings.seed)
    data = replace(data, train=data.train.subset(indices))
    if settings.reads_pixels:
        check_photos(data.train, data.val, data.test)
    return data


def check_photos(*datasets: Dataset) -> None:
    """Raise if an image file of the datasets is absent, or has changed since the split was made.

    Call it before a long run, which would otherwise fail midway.
    """
    Location.read(paths.SOURCE).folder()
    hash_cache.check_unchanged([file for dataset in datasets for file in dataset.files or ()])


def photo_hashes(manifest: Manifest, settings: Settings) -> dict[str, np.ndarray]:
    """Return int64 hashes that identify the photos a model trains on, and those of val.

    "train" and "val" have a hash for each file. "train_products" and "val_products" have one for
    each product, which is a named group of photos of one item.
    """
    rows: dict[str, list[tuple[str, str, str]]] = {"train": [], "val": []}  # file, group, object
    for name in rows.keys() & manifest.splits.keys():
        split = manifest.splits[name]
        indices = np.arange(len(split.images))
        if name == "train":
            indices = manifest.sample_training_indices(settings.photos_per_pair, settings.seed)
        objects = manifest.vocabulary.objects
        rows[name] = [
            (split.hashes[i], split.groups[i], objects[split.labels[i, 1]]) for i in indices
        ]
    hashes = {}
    for name, listed in rows.items():
        products = sorted({(group, obj) for _, group, obj in listed if group})
        hashes[name] = hashes_to_int64(file for file, _, _ in listed)
        hashes[f"{name}_products"] = hashes_to_int64(product_hash(*each) for each in products)
    return hashes
