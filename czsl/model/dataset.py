"""The labelled images of one split, and their way through a model in batches."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from czsl.backbones.part_names import OUTPUT, PIXELS
from czsl.backbones.parts import Parts
from czsl.backbones.record import BackboneRecord
from czsl.data.photos.image_file import ImageFile
from czsl.errors import CzslError
from czsl.model import tokens
from czsl.model.disk_features import DiskFeatures
from czsl.model.model import Model, Prototypes

CPU_SCORES = 2**23  # scores in one batch
GPU_SCORES = 2**25
CPU_BYTES = 2**31  # of one split's features; larger ones are read from disk at every step


@dataclass(frozen=True, repr=False)
class Dataset:
    """The labelled images of one split, with their cached features.

    Call `for_model` before handing it to a model. From then on, it has `files` only if that model's
    image tower has to run on them. The imports inside the methods bring in torchvision, for which
    runs on cached features need not wait.
    """

    labels: np.ndarray  # [N, 2]: the index of each image's attribute and object
    parts: Parts | DiskFeatures
    files: list[ImageFile] | None = None
    products: np.ndarray | None = None  # [N]: shared by a product's shots. None: each is its own.
    backbone: BackboneRecord | None = None  # which gave the features

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Dataset({len(self):,} images, features={self.parts.widths})"

    @property
    def images(self) -> list[Path]:
        """Return the path of each image, or an empty list if the dataset holds no files."""
        return [file.path for file in self.files or ()]

    @cached_property
    def features(self) -> dict[str, np.ndarray]:
        """Return copies of the cached image features as NumPy arrays [N, w], by name.

        There is one for the image tower's final output, and one for each cached inner layer.
        """
        return {name: part.numpy().copy() for name, part in self.parts.to("cpu").items()}

    @cached_property
    def embeddings(self) -> np.ndarray:
        """Return a copy of the image tower's final embeddings [N, d], not scaled to unit length."""
        return _select(self.parts, [OUTPUT]).to("cpu")[OUTPUT].numpy().copy()

    @property
    def nbytes(self) -> int:
        """Return the bytes that the dataset's image features take in memory, as float32."""
        return 4 * len(self) * sum(self.parts.widths.values())

    def subset(self, indices: np.ndarray) -> "Dataset":
        """Return a new dataset with only the images at `indices`, their labels and features."""
        parts: Parts | DiskFeatures
        if isinstance(self.parts, DiskFeatures):
            parts = self.parts.subset(indices)
        else:
            parts = self.parts.rows(torch.from_numpy(indices))
        files = None if self.files is None else [self.files[index] for index in indices]
        products = None if self.products is None else self.products[indices]
        return Dataset(self.labels[indices], parts, files, products, self.backbone)

    def for_model(self, model: Model) -> "Dataset":
        """Return a copy of the dataset without the inputs that `model` does not read.

        Unused feature arrays are dropped, and so are the image files unless the model runs its
        image tower. Raise if the features come from other backbone weights or preprocessing than
        the model was trained with.
        """
        ours, theirs = self.backbone, model.description.backbone
        keys = {"weights", "image_size", "crop", "first_token"}
        if ours and ours.model_dump(include=keys) != theirs.model_dump(include=keys):
            raise CzslError(
                f"The model was trained on other features ({theirs.name} at {theirs.image_size} "
                f"pixels) than the data has ({ours.name} at {ours.image_size}). Use the data of a "
                "project with the model's backbone and kind of data set."
            )
        parts, needed = self.parts, model.alignment.reads
        if parts.widths.keys() >= set(needed) and not model.settings.reads_patches:
            parts = _select(parts, needed)
        return replace(self, parts=parts, files=self.files if model.settings.reads_pixels else None)

    def to_device(self, model: Model) -> "Dataset":
        """Return the dataset with its features on the model's device, if they fit there.

        A dataset that has image files is encoded once by the image tower instead, unless the model
        has adapters, which change the features at every step.
        """
        if self.files is not None:
            return self if model.adapters else self.encoded(model)
        if self.nbytes > _free_bytes(model):
            return self
        parts = self.parts.to(model.runtime.device)
        return replace(self, parts=model.alignment.with_embedding(parts))

    def encoded(self, model: Model) -> "Dataset":
        """Run the model's image tower on the files, and return the dataset with those features.

        The dataset is returned unchanged if it has no image files, or if the images' patch tokens
        would not fit in memory.
        """
        if self.files is None:
            return self
        from czsl.features import image_features

        tower, blocks = model.towers.image, model.token_blocks
        if blocks:
            length, width, _ = tokens.describe_image_tokens(tower, model.runtime, "", blocks)
            if 4 * len(self) * (blocks + 1) * length * width > CPU_BYTES:
                return self
        parts = image_features.encode(tower, self.files, model.runtime, blocks)
        return replace(self, parts=parts, files=None)

    def evenly_spaced(self, limit: int) -> np.ndarray:
        """Return the indices of at most `limit` evenly spaced images."""
        count = min(len(self), limit)
        return np.arange(count) * len(self) // count

    def sample(self, model: Model, limit: int) -> tuple[Iterator[Parts], np.ndarray]:
        """Return batches of input for at most `limit` evenly spaced images, and their labels."""
        indices = self.evenly_spaced(limit)
        size = 128 if self.files is None else model.runtime.batch_size
        batches = list(torch.from_numpy(indices).split(size))
        return self.batches(model, batches, None), self.labels[indices]

    def batches(self, model: Model, batches: list[Tensor], seed: int | None) -> Iterator[Parts]:
        """Yield cached features, or decoded pixels, for each tensor of image indices.

        Given a `seed`, pixels are randomly augmented if the model's adapter settings ask for that.
        """
        if self.files is None:
            return (self.parts.rows(batch).to(model.runtime.device) for batch in batches)
        from czsl.features import pixels

        seeds = None
        if seed is not None and model.settings.adapters and model.settings.adapters.augment:
            seeds = [(batch + seed).tolist() for batch in batches]
        files = [[self.files[i] for i in batch.tolist()] for batch in batches]
        loaded = pixels.load(files, model.towers.image.resize, model.runtime, seeds)
        return (Parts({PIXELS: batch}) for batch in loaded)

    def stream(self, model: Model) -> Iterable[Parts | DiskFeatures]:
        """Return the features or pixels of all images, in order, in chunks of any size."""
        if self.files is None:
            return [self.parts]
        indices = torch.arange(len(self)).split(model.runtime.batch_size)
        return self.batches(model, list(indices), None)


def _select(parts: Parts | DiskFeatures, names: Collection[str]) -> Parts | DiskFeatures:
    """Return the image features with only the arrays whose name is in `names`."""
    if isinstance(parts, DiskFeatures):
        return parts.select(names)
    return Parts((name, part) for name, part in parts.items() if name in names)


def _free_bytes(model: Model) -> int:
    """Return how many bytes a dataset's features may take on the model's device.

    That is half of a GPU's free memory, or the fixed limit `CPU_BYTES` on a CPU.
    """
    runtime = model.runtime
    return torch.cuda.mem_get_info(runtime.device)[0] // 2 if runtime.on_gpu else CPU_BYTES


def in_batches(
    model: Model, inputs: Iterable[Parts | DiskFeatures], candidates: int
) -> Iterator[Parts]:
    """Split image features or pixels into batches, and yield each on the model's device.

    A batch has at most 1,024 images, and few enough that their scores against `candidates` pairs
    fit in memory.
    """
    size = (GPU_SCORES if model.runtime.on_gpu else CPU_SCORES) // max(1, candidates)
    if model.token_blocks:  # their activations are as large as a tower's
        size = min(size, model.runtime.batch_size)
    for parts in inputs:
        for batch in parts.split(min(1024, max(1, size))):
            yield batch.to(model.runtime.device)


@torch.no_grad()
def scores(
    model: Model, inputs: Iterable[Parts | DiskFeatures], prototypes: Prototypes
) -> Iterator[Tensor]:
    """Yield the model's scores [B, P] for one batch of the input images at a time.

    The P columns are the candidate attribute-object pairs in `prototypes`.
    """
    for batch in in_batches(model, inputs, len(prototypes.pairs)):
        yield model(batch, prototypes)
