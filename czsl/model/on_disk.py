"""Features that stay in their file, behind the methods of `Parts`."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from czsl.backbones.parts import Parts
from czsl.formats.feature_file import FeatureReader


@dataclass(frozen=True)
class OnDisk:
    file: FeatureReader

    @property
    def count(self) -> int:
        return len(self.file.chosen)

    @property
    def widths(self) -> dict[str, int]:
        return self.file.widths

    def subset(self, index: np.ndarray) -> "OnDisk":
        (file := copy.copy(self.file)).chosen = self.file.chosen[index]
        return OnDisk(file)

    def rows(self, index: Tensor) -> Parts:
        return _tensors(self.file.read(index.cpu().numpy()))

    def split(self, size: int) -> Iterator[Parts]:
        return map(_tensors, self.file.batches(size))

    def to(self, device: torch.device | str) -> Parts:
        """All of them, of which the host holds one batch at a time."""
        whole = Parts(
            (n, torch.empty(self.count, w, device=device)) for n, w in self.widths.items()
        )
        for room, batch in zip(
            whole.split(self.file.BATCH), self.split(self.file.BATCH), strict=True
        ):
            for name, part in batch.items():
                room[name].copy_(part)
        return whole


def _tensors(parts: dict[str, np.ndarray]) -> Parts:
    return Parts((name, torch.from_numpy(part)) for name, part in parts.items())
