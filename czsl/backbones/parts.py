"""The features of a batch of images are held as named parts, each with its own width."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor


class Parts(dict[str, Tensor]):
    """Parts maps names to tensors that each have one row for each image, in a fixed order."""

    @property
    def count(self) -> int:
        """Return the number of images."""
        return len(next(iter(self.values())))

    @property
    def widths(self) -> dict[str, int]:
        """Return the size of each part's last axis."""
        return {name: part.shape[-1] for name, part in self.items()}

    def joined(self) -> Tensor:
        """Return all parts side by side [B, D], for a layer that need not tell them apart."""
        advice = 'A method that reads images.layers needs "layers" in its `features`.'
        assert self, advice
        return torch.cat(list(self.values()), dim=1)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Parts":
        """Return new parts, with `change` applied to each tensor."""
        return Parts({name: change(part) for name, part in self.items()})

    def to(self, device: torch.device | str) -> "Parts":
        """Return the parts on this device."""
        return self.map(lambda part: part.to(device))

    def rows(self, index: Tensor) -> "Parts":
        """Return the parts of the images at these indices."""
        return self.map(lambda part: part.index_select(0, index.to(part.device)))

    def split(self, size: int) -> Iterator["Parts"]:
        """Yield the parts in consecutive batches of at most `size` images."""
        for pieces in zip(*(part.split(size) for part in self.values()), strict=True):
            yield Parts(zip(self, pieces, strict=True))

    @classmethod
    def cat(cls, batches: Sequence["Parts"]) -> "Parts":
        """Concatenate batches that have the same parts into one batch."""
        return cls({name: torch.cat([batch[name] for batch in batches]) for name in batches[0]})
