"""The features of a batch of images, as named parts that each have their own width."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor


class Parts(dict[str, Tensor]):
    """Tensors that share their first axis, in a fixed order."""

    @property
    def count(self) -> int:
        """How many images there are."""
        return len(next(iter(self.values())))

    @property
    def widths(self) -> dict[str, int]:
        return {name: part.shape[-1] for name, part in self.items()}

    def joined(self) -> Tensor:
        """[B, D]: all side by side, for a layer that need not tell them apart."""
        assert self, 'A method that reads images.layers needs "layers" in its `features`.'
        return torch.cat(list(self.values()), dim=1)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Parts":
        return Parts({name: change(part) for name, part in self.items()})

    def to(self, device: torch.device | str) -> "Parts":
        return self.map(lambda part: part.to(device))

    def rows(self, index: Tensor) -> "Parts":
        return self.map(lambda part: part.index_select(0, index.to(part.device)))

    def split(self, size: int) -> Iterator["Parts"]:
        for pieces in zip(*(part.split(size) for part in self.values()), strict=True):
            yield Parts(zip(self, pieces, strict=True))

    @classmethod
    def cat(cls, batches: Sequence["Parts"]) -> "Parts":
        return cls({name: torch.cat([batch[name] for batch in batches]) for name in batches[0]})
