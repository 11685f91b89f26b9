"""The images of a run: cached features on the device, or files for a tower with adapters."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from czsl.backbones.image import ImageTower
from czsl.runtime import Runtime
from czsl.vocabulary import Vocabulary


class Source(Protocol):
    def batches(self, batches: list[Tensor], seed: int) -> Iterator[Tensor]:
        """The network's input for each batch of training indices, which are on the device."""

    def features(self, split: str) -> Tensor:
        """[N, D]: the image tower's output as it is now."""


class Cached:
    def __init__(self, splits: dict[str, Tensor], runtime: Runtime) -> None:
        self.splits = {name: features.to(runtime.device) for name, features in splits.items()}

    def batches(self, batches: list[Tensor], seed: int) -> Iterator[Tensor]:
        return (self.splits["train"].index_select(0, batch) for batch in batches)

    def features(self, split: str) -> Tensor:
        return self.splits[split]


class Files:
    # The imports below bring in torchvision, for which runs on cached features need not wait.

    def __init__(
        self, splits: dict[str, list[Path]], tower: ImageTower, augment: bool, runtime: Runtime
    ) -> None:
        self.splits, self.tower, self.augment, self.runtime = splits, tower, augment, runtime

    def batches(self, batches: list[Tensor], seed: int) -> Iterator[Tensor]:
        from czsl.backbones import pixels

        indices = [batch.tolist() for batch in batches]
        return pixels.load(
            self.splits["train"],
            indices,
            self.tower.resize,
            self.runtime,
            seed if self.augment else None,
        )

    def features(self, split: str) -> Tensor:
        from czsl.backbones import image_features

        return image_features.encode(self.tower, self.splits[split], self.runtime)


def training_labels(vocabulary: Vocabulary, labels: np.ndarray) -> Tensor:
    """[N, 2] → [N, 3]: with each label's index among the seen pairs."""
    pair = np.searchsorted(vocabulary.index(vocabulary.seen), vocabulary.index(labels))
    return torch.from_numpy(np.column_stack([labels, pair]))
