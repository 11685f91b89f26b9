"""What a family declares about the inside of a tower."""

from typing import Any, NamedTuple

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


class Anatomy(NamedTuple):
    blocks: str | None = None  # the path of their list; None if only the output is read
    special_tokens: int = 0  # the class token and any others, ahead of the patches
    sublayers: Sublayers | None = None  # None if the blocks take no adapters
    pooling: str | None = None  # the path of an nn.MultiheadAttention that has one query

    def blocks_of(self, model: nn.Module) -> Any:
        return model.get_submodule(self.blocks) if self.blocks else []
