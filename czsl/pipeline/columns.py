"""All labelled photos, made ready to cross-validate the pair and each tag."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from czsl import methods
from czsl.backbones import loading
from czsl.backbones.record import STALE_FEATURES_ADVICE, BackboneRecord
from czsl.compute import runtime
from czsl.config import paths
from czsl.data import tags
from czsl.data.manifest import Manifest
from czsl.data.photos.hash_cache import check_unchanged
from czsl.data.sources.location import Location
from czsl.data.vocabulary import SPLITS, Vocabulary
from czsl.features import alignment
from czsl.formats import feature_file
from czsl.formats.artifacts import fingerprint, hashes_to_int64
from czsl.graph.clustering import Clustering
from czsl.graph.feasibility import feasibility
from czsl.model.dataset import Dataset
from czsl.model.description import Description, Settings
from czsl.model.model import FixedArrays, Model
from czsl.model.on_disk import OnDisk
from czsl.model.text_prototypes import FrozenText
from czsl.pipeline import workspace
from czsl.training import cross_validation

FOLDS, FOLDS_OF_A_TAG = 5, 3


class RefitTask(NamedTuple):
    build: Callable[[Dataset], Model]  # an untrained model, for some of the rows
    rows: Dataset
    folds: np.ndarray  # [N]
    hashes: np.ndarray  # [N], of their files
    places: np.ndarray  # [N], among the manifest's rows


class RefitTasks:
    def __init__(self, manifest: Manifest, run: runtime.Runtime) -> None:
        self.manifest, self.run = manifest.merged(), run
        self.tags = tags.read(paths.TAG_NAMES, paths.TAG_LABELS)
        self.record = BackboneRecord(**feature_file.read_metadata(paths.IMAGE_FEATURES)["backbone"])
        self.record.check_weights(workspace.text_facts()["weights"], STALE_FEATURES_ADVICE)
        every = self.manifest.splits["train"]
        features = OnDisk(feature_file.FeatureReader(paths.IMAGE_FEATURES, tuple(manifest.splits)))
        self.rows = Dataset(
            every.labels, features, None, products := self.manifest.products["train"]
        )
        # By its own name or file, so that a product keeps its fold when others are added.
        keys = [
            f"name {g}" if g else file for g, file in zip(every.groups, every.hashes, strict=True)
        ]
        largest = dict(sorted(zip(products.tolist(), keys, strict=True)))
        self.draws = hashes_to_int64(
            fingerprint(largest[product], "fold") for product in products.tolist()
        )
        self.backbone = cache(partial(loading.restore, self.record, run, STALE_FEATURES_ADVICE))

    def pair(self, settings: Settings) -> RefitTask:
        vocabulary, folds = self.manifest.vocabulary, self.draws % FOLDS
        if settings.tuned.adapters:  # each training takes hours, so one fold must do
            folds = np.where(folds == folds.min(), 0, cross_validation.UNJUDGED)
        text, hashes = workspace.text(vocabulary, self.run), self.manifest.splits["train"].hashes
        build = partial(self._untrained, settings.fitted(vocabulary), vocabulary, text)
        return RefitTask(
            build, self._rows(settings), folds, hashes_to_int64(hashes), np.arange(len(folds))
        )

    def tag(self, settings: Settings, column: str) -> RefitTask:
        """As the attribute, but on the frozen features, so that a photo is encoded once for all."""
        method, tag = methods.get(settings.method), self.tags[column]
        changes: dict[str, Any] = {"automatic": list(method.Params.Preset.model_fields)}
        if method.mode in (None, "adapters"):
            changes |= {"tuning": "heads", "prompts": None, "adapters": None}
        vocabulary = replace(self.manifest.vocabulary, attributes=tag.names)
        settings = settings.model_copy(update=changes).fitted(vocabulary)
        text = workspace.text(vocabulary, self.run, list(self.tags).index(column))
        known = np.flatnonzero(tag.labels != tags.UNKNOWN)
        labels = np.column_stack([tag.labels, self.rows.labels[:, 1]])
        return RefitTask(
            partial(self._untrained, settings, vocabulary, text),
            replace(self._rows(settings), labels=labels).subset(known),
            self.draws[known] % FOLDS_OF_A_TAG,
            hashes_to_int64(self.manifest.splits["train"].hashes)[known],
            known,
        )

    def _rows(self, settings: Settings) -> Dataset:
        if not settings.reads_pixels:
            return self.rows
        check_unchanged(files := self.manifest.files(Location.read(paths.SOURCE).folder())["train"])
        return replace(self.rows, files=files)

    def _untrained(
        self, settings: Settings, names: Vocabulary, text: FrozenText, rows: Dataset
    ) -> Model:
        """All that it is given comes from these rows alone, even the list of its pairs."""
        assert isinstance(rows.features, OnDisk)
        vocabulary = replace(names, pairs=dict.fromkeys(SPLITS, np.unique(rows.labels, axis=0)))
        file, targets, inputs = rows.features.file, None, {}
        if self.record.fitted_map:
            labels = (
                torch.from_numpy(rows.labels[own]).to(self.run.device) for own in file.batch_rows()
            )
            targets = (text.pairs(own).cpu().numpy() for own in labels)
        if isinstance(settings.params, Clustering):
            sides = (side.cpu().numpy() for side in text.prompts.split(list(vocabulary.shape)))
            weights = feasibility(vocabulary.grid("train"), *sides)
            inputs = settings.params.inputs(vocabulary, weights, settings.seed)
        description = Description(
            dataset=self.manifest.dataset,
            dataset_fingerprint=self.manifest.fingerprint,
            backbone=self.record,
            precision=self.run.precision if settings.runs_towers else self.record.precision,
            settings=settings,
            refitted=True,
            vocabulary=vocabulary,
        )
        # Adapters change the tower, so each model needs its own.
        load = self.backbone.__wrapped__ if settings.tuned.adapters else self.backbone
        given = FixedArrays.of(alignment.fit(file.batches, targets), inputs)
        return Model(description, given, self.run, load() if settings.runs_towers else None, text)
