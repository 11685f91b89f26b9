"""The data that a model is built from, and the one function that builds an untrained model."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from czsl.backbones import loading
from czsl.backbones.parts import Parts
from czsl.backbones.record import STALE_FEATURES_ADVICE, BackboneRecord
from czsl.compute.runtime import Runtime
from czsl.data.vocabulary import Vocabulary
from czsl.model.dataset import Dataset
from czsl.model.description import Description, Settings
from czsl.model.disk_features import as_tensors
from czsl.model.model import FixedArrays, Model
from czsl.model.text_prototypes import FrozenText

ALIGNMENT_BATCH = 8192  # images


@dataclass(frozen=True, kw_only=True, repr=False)
class TrainingData:
    """The names, the frozen text features and the training images that a model is built from."""

    vocabulary: Vocabulary
    backbone: BackboneRecord
    text: FrozenText
    train: Dataset | None = None  # a zero-shot model has none
    ood_references: Parts | None = None  # the features of blank pictures and noise
    name: str = ""  # of the data set
    fingerprint: str = ""  # of its images, labels and split


def build_model(
    settings: Settings,
    data: TrainingData,
    runtime: Runtime,
    *,
    backbone: loading.ImageBackbone | None = None,
    fixed: FixedArrays | None = None,
    refitted: bool = False,
) -> Model:
    """Return an untrained model for the data, on the runtime's device.

    The backbone is loaded only if the model's towers run and none is given. The arrays that the
    model does not train are computed from the training images, unless `fixed` has them.
    """
    settings = settings.fitted(data.vocabulary)
    if backbone is None and settings.runs_towers:
        backbone = loading.restore(data.backbone, runtime, STALE_FEATURES_ADVICE)
    if fixed is None:
        prompts = data.text.prompts.cpu().numpy()
        inputs = settings.params.make_inputs(data.vocabulary, prompts, settings.seed)
        fixed = FixedArrays(as_tensors(_fit_alignment(data)), as_tensors(inputs))
    description = Description(
        dataset=data.name,
        dataset_fingerprint=data.fingerprint,
        backbone=data.backbone,
        precision=runtime.precision if settings.runs_towers else data.backbone.precision,
        settings=settings,
        refitted=refitted,
        vocabulary=data.vocabulary,
    )
    return Model(description, fixed, runtime, backbone, data.text.to(runtime.device))


def _fit_alignment(data: TrainingData) -> Mapping[str, np.ndarray]:
    """Fit the standardisation of the image features, and any map of them into the text space."""
    if data.train is None:
        return {}
    from czsl.features import alignment  # with scikit-learn, which is slow to import

    parts = data.train.parts
    targets = None
    if data.backbone.fitted_map:
        labels = torch.from_numpy(data.train.labels).split(ALIGNMENT_BATCH)
        targets = (data.text.pairs(batch).numpy() for batch in labels)
    return alignment.fit(
        lambda: (
            {name: part.numpy() for name, part in batch.items()}
            for batch in parts.split(ALIGNMENT_BATCH)
        ),
        targets,
    )
