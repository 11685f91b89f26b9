"""Labelled images, and their way through a model in batches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from czsl.backbones.part_names import PIXELS
from czsl.backbones.parts import Parts
from czsl.data.photos.image_file import ImageFile
from czsl.evaluation.protocol import Scores
from czsl.methods import Scoring
from czsl.model import tokens
from czsl.model.model import Model, Prototypes
from czsl.model.on_disk import OnDisk

CPU_SCORES = 2**23  # scores in one batch
GPU_SCORES = 2**25
CPU_BYTES = 2**31  # of one split's features; larger ones are read from disk at every step


@dataclass(frozen=True)
class Dataset:
    # The imports below bring in torchvision, for which runs on cached features need not wait.

    labels: np.ndarray  # [N, 2]
    features: Parts | OnDisk  # frozen
    files: list[ImageFile] | None = None  # with these, the model's image tower runs
    products: np.ndarray | None = None  # [N]: shared by a product's shots. None: each is its own.

    def subset(self, chosen: np.ndarray) -> "Dataset":
        """Those at these indices."""
        own = self.features
        features = (
            own.subset(chosen) if isinstance(own, OnDisk) else own.rows(torch.from_numpy(chosen))
        )
        files = self.files and [self.files[index] for index in chosen]
        return Dataset(
            self.labels[chosen],
            features,
            files,
            None if self.products is None else self.products[chosen],
        )

    def to_device(self, model: Model) -> "Dataset":
        """With what every epoch reads of the features on the model's device, if that has room."""
        if self.files is not None:
            return self if model.adapters else self.encoded(model)
        if 4 * self.features.count * sum(self.features.widths.values()) > _room(model):
            return self
        features = self.features.to(model.runtime.device)
        return replace(self, features=model.alignment.condense(features))

    def encoded(self, model: Model) -> "Dataset":
        """With the features that the image tower gives now, unless their tokens are too large."""
        if self.files is None:
            return self
        from czsl.features import image_features

        tower, runtime, blocks = model.towers.image, model.runtime, model.token_blocks
        if blocks:
            length, width, _ = tokens.of_images(tower, runtime, "", blocks)
            if 4 * len(self.files) * (blocks + 1) * length * width > CPU_BYTES:
                return self
        features = image_features.encode(tower, self.files, runtime, blocks)
        return replace(self, features=features, files=None)

    def tuned_features(self, model: Model, chosen: np.ndarray) -> Parts:
        """Of some images, on the CPU: as stored, or as the tower with adapters gives them."""
        if self.files is None or not model.adapters:
            return self.features.rows(torch.from_numpy(chosen)).to("cpu")
        from czsl.features import image_features

        files = [self.files[index] for index in chosen]
        return image_features.encode(model.eval().towers.image, files, model.runtime)

    def spaced(self, most: int) -> np.ndarray:
        count = len(self.labels)
        return np.arange(min(count, most)) * count // min(count, most)

    def sample(self, model: Model, most: int) -> tuple[Iterator[Parts], np.ndarray]:
        """The model's input for at most so many evenly spaced images, and their labels."""
        chosen = self.spaced(most)
        size = 128 if self.files is None else model.runtime.batch_size
        indices = list(torch.from_numpy(chosen).split(size))
        return self.batches(model, indices, None), self.labels[chosen]

    def batches(self, model: Model, batches: list[Tensor], seed: int | None) -> Iterator[Parts]:
        """The model's input for each batch of indices. With a seed, images may be augmented."""
        if self.files is None:
            return (self.features.rows(batch).to(model.runtime.device) for batch in batches)
        from czsl.features import pixels

        seeds, adapters = None, model.settings.adapters
        if seed is not None and adapters and adapters.augment:
            seeds = [(batch + seed).tolist() for batch in batches]
        files = [[self.files[i] for i in batch.tolist()] for batch in batches]
        loaded = pixels.load(files, model.towers.image.resize, model.runtime, seeds)
        return (Parts({PIXELS: batch}) for batch in loaded)

    def stream(self, model: Model) -> Iterable[Parts | OnDisk]:
        """The model's input for all of the images, in their order."""
        if self.files is None:
            return [self.features]
        indices = torch.arange(len(self.files)).split(model.runtime.batch_size)
        return self.batches(model, list(indices), None)


def _room(model: Model) -> int:
    runtime = model.runtime
    return torch.cuda.mem_get_info(runtime.device)[0] // 2 if runtime.on_gpu else CPU_BYTES


def in_batches(model: Model, inputs: Iterable[Parts | OnDisk], columns: int) -> Iterator[Parts]:
    """On the device, and small enough that so many scores for each image fit in memory."""
    most = (GPU_SCORES if model.runtime.on_gpu else CPU_SCORES) // max(1, columns)
    if model.token_blocks:  # their activations are as large as a tower's
        most = min(most, model.runtime.batch_size)
    for parts in inputs:
        for batch in parts.split(min(1024, max(1, most))):
            yield batch.to(model.runtime.device)


@torch.no_grad()
def scores(
    model: Model, inputs: Iterable[Parts | OnDisk], prototypes: Prototypes
) -> Iterator[Tensor]:
    """Logits [B, P] of any number of images."""
    for batch in in_batches(model, inputs, len(prototypes.pairs)):
        yield model(batch, prototypes)


def world_scores(
    model: Model, known: Prototypes, splits: dict[str, Dataset], scoring: Scoring
) -> Scores:
    """Scores on any split of any of the `known` candidates, whose prompts are not encoded again."""
    return lambda candidates, split: scores(
        model, splits[split].stream(model), model.prototypes(candidates.pairs, known, scoring)
    )
