"""The features of a batch of images are held as named parts, each with its own width."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor


class Parts(dict[str, Tensor]):
    """Parts maps names to tensors that each have one row for each image, in a fixed order."""

    @property
    def count(self) -> int:
        """Return the number of images whose features this holds: the rows of each tensor."""
        return len(next(iter(self.values())))

    @property
    def widths(self) -> dict[str, int]:
        """Return the size of each feature tensor's last axis, by the tensor's name."""
        return {name: part.shape[-1] for name, part in self.items()}

    def joined(self) -> Tensor:
        """Concatenate all the named feature tensors along axis 1, into one tensor [B, D]."""
        advice = 'A method that reads images.layers needs "layers" in its `features`.'
        assert self, advice
        return torch.cat(list(self.values()), dim=1)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Parts":
        """Return a new dict of the same named feature tensors, with `change` applied to each."""
        return Parts({name: change(part) for name, part in self.items()})

    def to(self, device: torch.device | str) -> "Parts":
        """Return a new dict of the same named feature tensors, each moved to `device`."""
        return self.map(lambda part: part.to(device))

    def rows(self, index: Tensor) -> "Parts":
        """Return the named feature tensors with only the rows (images) that `index` lists."""
        return self.map(lambda part: part.index_select(0, index.to(part.device)))

    def split(self, size: int) -> Iterator["Parts"]:
        """Yield the named feature tensors in consecutive batches of at most `size` images."""
        for pieces in zip(*(part.split(size) for part in self.values()), strict=True):
            yield Parts(zip(self, pieces, strict=True))

    @classmethod
    def cat(cls, batches: Sequence["Parts"]) -> "Parts":
        """Concatenate batches of named feature tensors into one, name by name, along axis 0."""
        return cls({name: torch.cat([batch[name] for batch in batches]) for name in batches[0]})
