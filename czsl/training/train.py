"""This module builds a method's model from its settings, and trains it on a data set."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.loading import ImageBackbone
from czsl.backbones.parts import Parts
from czsl.compute.runtime import Runtime
from czsl.model.builder import TrainingData, build_model
from czsl.model.dataset import Dataset
from czsl.model.description import Settings
from czsl.model.model import FixedArrays, Model
from czsl.training.loop import Log, fit
from czsl.trust.uncertainty import ReferenceEmbeddings

MAX_REFERENCES = 4096  # training images


class Checkpoint(NamedTuple):
    """A trained model, before its bias, filter and calibration are chosen."""

    model: Model
    references: ReferenceEmbeddings
    curve: list[dict[str, Any]]  # each epoch's losses and validation AUC


def train_model(
    settings: Settings,
    data: TrainingData,
    val: Dataset | None,
    runtime: Runtime,
    *,
    backbone: ImageBackbone | None = None,
    fixed: FixedArrays | None = None,
    state_file: Path | None = None,
    log: Log | None = None,
) -> Checkpoint:
    """Build a model and train it, keeping the epoch that is best on `val`.

    Return it with each epoch's metrics, and the embeddings by which it recognises unfamiliar
    photos. Passing a loaded `backbone`, or the `fixed` (untrained) arrays such as feature
    statistics, saves making them again. With a `state_file`, a stopped run resumes. `log` is
    called with the metrics so far after each epoch.
    """
    assert data.train is not None
    model = build_model(settings, data, runtime, backbone=backbone, fixed=fixed)
    curve = fit(model, data.train, val, state_file, log)
    return Checkpoint(model, reference_embeddings(model, data.train, data.ood_references), curve)


@torch.no_grad()
def reference_embeddings(
    model: Model, train: Dataset, ood_references: Parts | None
) -> ReferenceEmbeddings:
    """Return the unit-length embeddings used to detect out-of-distribution photos.

    One set is of up to `MAX_REFERENCES` training images, spread evenly over the attribute-object
    pairs. The other is of blank and noise pictures, whose frozen features are `ood_references`; it
    is empty if that is None.
    """

    def embed(parts: Parts) -> Tensor:
        return F.normalize(model.alignment.output(model.encode(parts)), dim=1)

    order = np.argsort(model.vocabulary.rank_within_pair(train.labels), kind="stable")
    sample = train.for_model(model).subset(np.sort(order[:MAX_REFERENCES]))
    if model.adapters and sample.files:  # which change the features
        from czsl.features import image_features  # with torchvision, which is slow to import
        from czsl.features import ood_references as ood

        tower = model.eval().towers.image
        references = embed(image_features.encode(tower, sample.files, model.runtime))
        ood_references = ood_references and ood.encode(tower, model.runtime)
    else:
        references = embed(sample.parts.to("cpu"))
    blanks = embed(ood_references) if ood_references else references[:0]
    return ReferenceEmbeddings(references.half(), blanks)
