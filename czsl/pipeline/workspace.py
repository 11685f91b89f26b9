"""The earlier stages' outputs, read for training or evaluation."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from czsl.backbones import loading
from czsl.backbones.parts import Parts
from czsl.backbones.record import STALE_FEATURES_ADVICE, BackboneRecord
from czsl.compute.runtime import Runtime
from czsl.config import paths
from czsl.data.listing import product_hash
from czsl.data.manifest import Manifest, ManifestSplit
from czsl.data.photos.hash_cache import check_unchanged
from czsl.data.sources.location import Location
from czsl.data.vocabulary import SPLITS, Vocabulary
from czsl.formats import feature_file, migrations
from czsl.formats.artifacts import hashes_to_int64, read_arrays, read_header, read_metadata
from czsl.model.dataset import Dataset
from czsl.model.description import Description, Settings
from czsl.model.model import FixedArrays, Model
from czsl.model.on_disk import OnDisk
from czsl.model.text_prototypes import FrozenText
from czsl.pipeline import preflight


def untrained_model(settings: Settings, manifest: Manifest, runtime: Runtime) -> Model:
    record = BackboneRecord(**read_metadata(paths.ALIGNMENT)["backbone"])
    alike = text_facts()["namesakes"]
    preflight.check_names(alike, manifest.vocabulary, [settings.method])
    description = Description(
        dataset=manifest.dataset,
        dataset_fingerprint=manifest.fingerprint,
        backbone=record,
        precision=runtime.precision if settings.runs_towers else record.precision,
        settings=settings.fitted(manifest.vocabulary),
        vocabulary=manifest.vocabulary,
    )
    files = paths.ALIGNMENT, paths.inputs(settings.method)
    given, backbone = FixedArrays(*(read_arrays(file, framework="pt") for file in files)), None
    if description.settings.runs_towers:
        backbone = loading.restore(description.backbone, runtime, STALE_FEATURES_ADVICE)
        # The feature stages check too, but they do not rerun when a method's params change.
        preflight.check(description.vocabulary, backbone, runtime)
    return Model(description, given, runtime, backbone, text(description.vocabulary, runtime))


def text_facts() -> dict[str, Any]:
    return migrations.text_facts(*read_header(paths.TEXT_FEATURES))


def text(vocabulary: Vocabulary, runtime: Runtime, tag: int | None = None) -> FrozenText:
    """Of the attributes and objects, or of the tag with that number and the objects."""
    path, start = (paths.TEXT_FEATURES, "") if tag is None else (paths.TAG_FEATURES, f"{tag}/")
    mapped = {n.removeprefix(start): x for n, x in read_arrays(path, framework="pt").items()}

    @cache  # not every method reads the pairs, which can be near a gigabyte
    def read(name: str) -> Tensor:
        return mapped[name].to(runtime.device)

    def pairs(wanted: Tensor) -> Tensor:
        return read("pairs").index_select(0, vocabulary.index(wanted))

    lengths = read("lengths") if "lengths" in mapped else None
    return FrozenText(read("prompts"), read("words"), pairs, lengths)


def rows(model: Model, manifest: Manifest, split: str, features: Path, live: bool) -> Dataset:
    """A split, with the parts that the model reads of the file `features`."""
    labels, files = manifest.splits[split].labels, None
    chosen, settings = np.arange(len(labels)), model.settings
    if split == "train":
        chosen = manifest.training_images(settings.photos_per_pair, settings.seed)
    if live:
        every = manifest.files(Location.read(paths.SOURCE).folder())[split]
        files = [every[index] for index in chosen]
        check_unchanged(files)
    parts = feature_file.FeatureReader(features, split, model.alignment.reads, chosen)
    products = None if split == "train" else manifest.products[split]
    return Dataset(labels[chosen], OnDisk(parts), files, products)


def held_out(model: Model, manifest: Manifest) -> dict[str, Dataset]:
    """Val and test, for a model that the train stage has trained."""
    live, features = model.settings.reads_patches, paths.IMAGE_FEATURES
    if model.settings.tuned.adapters and not live:
        features = paths.CHECKPOINTS / model.settings.method / "features.safetensors"
    return {
        split: rows(model, manifest, split, features, live).encoded(model) for split in SPLITS[1:]
    }


def decoys(model: Model) -> Parts | None:
    """As the trained model sees them."""
    if model.adapters:
        from czsl.features import (
            ood_references,  # with torchvision, which cached features do not need
        )

        return ood_references.encode(model.eval().towers.image, model.runtime)
    if not feature_file.has(paths.IMAGE_FEATURES, feature_file.OOD_REFERENCES):
        return None
    parts = feature_file.FeatureReader(paths.IMAGE_FEATURES, feature_file.OOD_REFERENCES).read()
    return Parts((name, torch.from_numpy(part)) for name, part in parts.items())


def photos(manifest: Manifest, settings: Settings) -> dict[str, np.ndarray]:
    """The hashes of the files and products that a model learns from, and that it chooses on."""
    chosen, found = manifest.training_images(settings.photos_per_pair, settings.seed), {}
    for name in ("train", "val"):
        split = manifest.splits.get(name, ManifestSplit([], [], np.empty((0, 2), int), [], []))
        own = chosen if name == "train" else range(len(split.images))
        found[name] = hashes_to_int64(split.hashes[i] for i in own)
        objects = [manifest.vocabulary.objects[obj] for obj in split.labels[:, 1]]
        named = {(split.groups[i], objects[i]) for i in own if split.groups[i]}
        found[f"{name}_products"] = hashes_to_int64(product_hash(*each) for each in sorted(named))
    return found
