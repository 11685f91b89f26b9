"""The images of a run: cached features on the device, or files for a tower that must run."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor

from czsl.backbones import feature_file
from czsl.backbones.image import ImageTower
from czsl.backbones.part_names import PIXELS
from czsl.images import ImageFile
from czsl.parts import Parts
from czsl.runtime import Runtime
from czsl.vocabulary import Vocabulary


class Source(Protocol):
    def batches(self, batches: list[Tensor], seed: int) -> Iterator[Parts]:
        """The network's input for each batch of training indices, which are on the device."""

    def stream(self, split: str) -> Iterable[Parts]:
        """The network's input for all of a split's images, in their order."""


class Cached:
    def __init__(self, splits: dict[str, Parts], runtime: Runtime) -> None:
        self.splits = {name: parts.to(runtime.device) for name, parts in splits.items()}

    @classmethod
    def read(
        cls, path: Path, splits: Iterable[str], only: Collection[str] | None, runtime: Runtime
    ) -> Self:
        return cls({s: Parts(feature_file.read(path, s, only, "pt")) for s in splits}, runtime)

    def batches(self, batches: list[Tensor], seed: int) -> Iterator[Parts]:
        return map(self.splits["train"].rows, batches)

    def stream(self, split: str) -> Iterable[Parts]:
        return [self.splits[split]]


class Files:
    # The imports below bring in torchvision, for which runs on cached features need not wait.

    def __init__(
        self,
        splits: dict[str, list[ImageFile]],
        tower: ImageTower,
        runtime: Runtime,
        augment: bool = False,
        patches: bool = False,
    ) -> None:
        self.splits, self.tower, self.runtime = splits, tower, runtime
        self.augment, self.patches = augment, patches

    def batches(self, batches: list[Tensor], seed: int) -> Iterator[Parts]:
        seeds = [(batch + seed).tolist() for batch in batches] if self.augment else None
        return self._pixels("train", batches, seeds)

    def stream(self, split: str) -> Iterable[Parts]:
        if not self.patches:
            return [self.features(split)]
        # A split's patches are too large to hold, so the network runs the tower batch by batch.
        indices = torch.arange(len(self.splits[split]))
        return self._pixels(split, indices.split(self.runtime.batch_size))

    def features(self, split: str) -> Parts:
        """The tower's parts as they are now."""
        from czsl.backbones import image_features

        return image_features.encode(self.tower, self.splits[split], self.runtime)

    def _pixels(
        self, split: str, batches: Iterable[Tensor], seeds: list[list[int]] | None = None
    ) -> Iterator[Parts]:
        from czsl.backbones import pixels

        files = [[self.splits[split][i] for i in batch.tolist()] for batch in batches]
        loaded = pixels.load(files, self.tower.resize, self.runtime, seeds)
        return (Parts({PIXELS: batch}) for batch in loaded)


def training_labels(vocabulary: Vocabulary, labels: np.ndarray) -> Tensor:
    """[N, 2] → [N, 3]: with each label's index among the seen pairs."""
    pair = np.searchsorted(vocabulary.index(vocabulary.seen), vocabulary.index(labels))
    return torch.from_numpy(np.column_stack([labels, pair]))
