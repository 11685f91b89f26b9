"""What a family declares about the inside of a tower."""

from typing import Any, Literal, NamedTuple

from torch import nn


class Sublayers(NamedTuple):
    """The layers that a block runs on each of its two residual branches, from the LayerNorm on."""

    attention: tuple[str, ...]
    mlp: tuple[str, ...]
    # The MLP's linear layer, activation and linear layer, where nothing lies between them.
    inside_mlp: tuple[str, str, str] | None = None

    @property
    def branches(self) -> tuple[tuple[str, ...], ...]:
        return self.attention, self.mlp


class Geometry(NamedTuple):
    """What a tower's `resize` does, as data for a bundle: it scales, and then cuts the centre."""

    fit: Literal["squash", "shortest", "longest"]  # both sides are scaled, or that side decides
    scaled: tuple[int, int]  # height and width
    size: tuple[int, int]  # after the cut, which pads a picture that is too small with `fill`
    resample: int  # Pillow's filter
    odd_margin: Literal["even", "down"] = "even"  # how half of it is rounded
    fill: int | tuple[int, ...] = 0


class Anatomy(NamedTuple):
    blocks: str | None = None  # the path of their list; None if only the output is read
    special_tokens: int = 0  # the class token and any others, ahead of the patches
    sublayers: Sublayers | None = None  # None if the blocks take no adapters
    pooling: str | None = None  # the path of an nn.MultiheadAttention that has one query

    def blocks_of(self, model: nn.Module) -> Any:
        return model.get_submodule(self.blocks) if self.blocks else []
