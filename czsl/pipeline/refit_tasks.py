"""All labelled photos, made ready to cross-validate the pair and each tag."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from czsl import methods
from czsl.backbones import loading
from czsl.backbones.record import STALE_FEATURES_ADVICE
from czsl.compute.runtime import Runtime
from czsl.config import paths
from czsl.data import tags
from czsl.data.vocabulary import SPLITS, Vocabulary
from czsl.formats.artifacts import fingerprint, hashes_to_int64, read_arrays
from czsl.formats.feature_file import FeatureReader
from czsl.model.builder import build_model
from czsl.model.dataset import Dataset
from czsl.model.description import Settings
from czsl.model.disk_features import DiskFeatures
from czsl.model.model import Model
from czsl.model.text_prototypes import FrozenText
from czsl.pipeline import project_data
from czsl.training import cross_validation
from czsl.training.folds import Folds, make_folds, product_folds

FOLDS = 5
FOLDS_OF_A_TAG = 3


class RefitTask(NamedTuple):
    """The photos that have a label for the pair or for one tag, with their folds."""

    build: cross_validation.Builder
    dataset: Dataset
    folds: Folds
    hashes: np.ndarray  # [N], of their files
    indices: np.ndarray  # [N], among the manifest's rows


class RefitTasks:
    """The current project's photos as one training set, from which it makes each task."""

    def __init__(self, runtime: Runtime) -> None:
        """Load the project's train, val and test photos as one dataset, for cross-validation.

        Each photo gets a hash that decides its fold. Photos of the same item share that hash.
        """
        self.runtime = runtime
        self.data = project_data.load()
        self.manifest = self.data.manifest.merged()
        self.tags = tags.read(paths.TAG_NAMES, paths.TAG_LABELS)
        photos = self.manifest.splits["train"]
        products = self.manifest.products["train"]
        self.hashes = hashes_to_int64(photos.hashes)
        # [N]: whether each photo is one of those that stand for the user's folder
        self.is_typical = np.isin(photos.images, self.manifest.random_sample or photos.images)
        self.dataset = Dataset(
            photos.labels,
            DiskFeatures(FeatureReader(paths.IMAGE_FEATURES, tuple(self.data.manifest.splits))),
            self.manifest.files(self.data.folder)["train"],
            products,
        )
        # A product's fold follows its own name or file, so it stays when others are added.
        keys = [
            f"name {group}" if group else file
            for group, file in zip(photos.groups, photos.hashes, strict=True)
        ]
        largest_key = dict(sorted(zip(products.tolist(), keys, strict=True)))
        self.draws = hashes_to_int64(
            fingerprint(largest_key[product], "fold") for product in products.tolist()
        )

    def pair(self, settings: Settings) -> RefitTask:
        """Return the photos, folds and model builder to cross-validate attribute-object prediction.

        There are five folds of each kind. With adapters there is one of each, to save time.
        """
        folds = make_folds(self.dataset.labels, self.draws, FOLDS)
        if settings.tuned.adapters:  # each training takes hours, so one fold must do
            folds = Folds(folds.products[:1], folds.pairs[-1:])
        if settings.reads_pixels:
            project_data.check_photos(self.dataset)
        build = partial(self._build, settings, self.manifest.vocabulary, self.data.text)
        return RefitTask(build, self.dataset, folds, self.hashes, np.arange(len(self.hashes)))

    def tag(self, settings: Settings, column: str) -> RefitTask:
        """Return the photos, folds and model builder to cross-validate one extra label column.

        The values of `column`, such as gender, take the place of the attributes, and photos without
        one are left out. The model trains on frozen image features, without adapters, so that one
        encoding of a photo serves all such columns. There are no pair folds, since a tag has few
        values, and an object that lacks one, as dresses lack "men", seldom gets it later.
        """
        method, tag = methods.get(settings.method), self.tags[column]
        changes: dict[str, Any] = {"automatic": list(method.Params.Preset.model_fields)}
        if method.mode in (None, "adapters"):
            changes |= {"tuning": "heads", "prompts": None, "adapters": None}
        vocabulary = replace(self.manifest.vocabulary, attributes=tag.names)
        prefix = f"{list(self.tags).index(column)}/"
        arrays = {
            name.removeprefix(prefix): array
            for name, array in read_arrays(paths.TAG_FEATURES, framework="pt").items()
        }
        text = FrozenText.from_arrays(arrays, vocabulary)
        labelled = np.flatnonzero(tag.labels != tags.UNKNOWN)
        labels = np.column_stack([tag.labels, self.dataset.labels[:, 1]])
        return RefitTask(
            partial(self._build, settings.model_copy(update=changes), vocabulary, text),
            replace(self.dataset, labels=labels).subset(labelled),
            Folds(product_folds(self.draws[labelled], FOLDS_OF_A_TAG), []),
            self.hashes[labelled],
            labelled,
        )

    @cached_property
    def _shared_backbone(self) -> loading.Backbone:
        """Load the pretrained encoders once, to be shared by all models that add no adapters."""
        return loading.restore(self.data.backbone, self.runtime, STALE_FEATURES_ADVICE)

    def _build(
        self, settings: Settings, names: Vocabulary, text: FrozenText, train: Dataset
    ) -> Model:
        """Return an untrained model for one training set, such as a cross-validation fold's.

        `names` gives the attributes and objects. The model's list of pairs comes from `train`
        alone, so that no held-out label leaks into it.
        """
        vocabulary = replace(names, pairs=dict.fromkeys(SPLITS, np.unique(train.labels, axis=0)))
        data = replace(
            self.data,
            vocabulary=vocabulary,
            text=text,
            train=train,
            fingerprint=self.manifest.fingerprint,
        )
        shares_towers = settings.runs_towers and not settings.tuned.adapters
        backbone = self._shared_backbone if shares_towers else None
        return build_model(settings, data, self.runtime, backbone=backbone, refitted=True)
