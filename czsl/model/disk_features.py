"""Image features that stay in their file until a batch of them is needed."""

import copy
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from czsl.backbones.parts import Parts
from czsl.formats.feature_file import FeatureReader


@dataclass(frozen=True)
class DiskFeatures:
    """Features on disk, with the same methods for reading them as `Parts` has."""

    reader: FeatureReader

    @property
    def count(self) -> int:
        """Return the number of images."""
        return len(self.reader.chosen)

    @property
    def widths(self) -> dict[str, int]:
        """Return the width of each feature array on disk, by the array's name."""
        return self.reader.widths

    def subset(self, indices: np.ndarray) -> "DiskFeatures":
        """Return the features of the images at these indices, without reading them."""
        reader = copy.copy(self.reader)
        reader.chosen = self.reader.chosen[indices]
        return DiskFeatures(reader)

    def select(self, names: Collection[str]) -> "DiskFeatures":
        """Return a view of only the feature arrays in `names`, without reading the file."""
        reader = copy.copy(self.reader)
        reader.widths = {name: width for name, width in self.widths.items() if name in names}
        return DiskFeatures(reader)

    def rows(self, indices: Tensor) -> Parts:
        """Read the features of the images at these indices."""
        return Parts(as_tensors(self.reader.read(indices.cpu().numpy())))

    def split(self, size: int) -> Iterator[Parts]:
        """Read the features in order, `size` images at a time."""
        return (Parts(as_tensors(batch)) for batch in self.reader.batches(size))

    def to(self, device: torch.device | str) -> Parts:
        """Read all features onto the device. The host holds only one batch at a time."""
        loaded = Parts(
            (name, torch.empty(self.count, width, device=device))
            for name, width in self.widths.items()
        )
        size = self.reader.BATCH
        for target, batch in zip(loaded.split(size), self.split(size), strict=True):
            for name, part in batch.items():
                target[name].copy_(part)
        return loaded


def as_tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    """Return tensors that share their memory with the named NumPy arrays."""
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
