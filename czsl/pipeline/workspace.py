"""The earlier stages' outputs, read for training or evaluation."""

from functools import cache
from pathlib import Path

import numpy as np
from torch import Tensor

from czsl import paths
from czsl.artifacts import read_arrays, read_facts
from czsl.backbones import feature_file, loading
from czsl.backbones.record import STALE_FEATURES, Record
from czsl.datasets.location import Location
from czsl.datasets.manifest import Manifest
from czsl.images import check_unchanged
from czsl.model.cached_text import FrozenText
from czsl.model.description import Description, Settings
from czsl.model.model import Fixed, Model
from czsl.model.on_disk import OnDisk
from czsl.model.rows import Rows
from czsl.pipeline import preflight
from czsl.runtime import Runtime
from czsl.vocabulary import Vocabulary


def untrained_model(settings: Settings, manifest: Manifest, runtime: Runtime) -> Model:
    record, backbone = Record(**read_facts(paths.ALIGNMENT)["backbone"]), None
    if settings.runs_towers:
        backbone = loading.restore(record, runtime, STALE_FEATURES)
        # The feature stages check too, but they do not rerun when a method's params change.
        preflight.check(manifest.vocabulary, backbone, runtime)
    description = Description(
        dataset=manifest.dataset,
        dataset_fingerprint=manifest.fingerprint,
        backbone=record,
        precision=runtime.precision if settings.runs_towers else record.precision,
        settings=settings,
        vocabulary=manifest.vocabulary,
    )
    files = paths.ALIGNMENT, paths.inputs(settings.method)
    fixed = Fixed(*(read_arrays(file, framework="pt") for file in files))
    return Model(description, fixed, runtime, backbone, text(manifest.vocabulary, runtime))


def text(vocabulary: Vocabulary, runtime: Runtime) -> FrozenText:
    mapped = read_arrays(paths.TEXT_FEATURES, framework="pt")

    @cache  # not every method reads the pairs, which can be near a gigabyte
    def read(name: str) -> Tensor:
        return mapped[name].to(runtime.device)

    return FrozenText(
        read("prompts"), read("words"), lambda p: read("pairs").index_select(0, vocabulary.index(p))
    )


def rows(model: Model, manifest: Manifest, split: str, features: Path, live: bool) -> Rows:
    """A split, with the parts that the model reads of the file `features`."""
    labels, files = manifest.splits[split].labels, None
    chosen, settings = np.arange(len(labels)), model.settings
    if split == "train":
        chosen = manifest.training_images(settings.photos_per_pair, settings.seed)
    if live:
        every = manifest.files(Location.read(paths.SOURCE).folder())[split]
        files = [every[index] for index in chosen]
        check_unchanged(files)
    parts = feature_file.Split(features, split, model.alignment.reads, chosen)
    return Rows(labels[chosen], OnDisk(parts), files)
