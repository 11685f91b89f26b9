"""These records describe the inside of a tower. Each family of backbones fills them in."""

from typing import Any, Literal, NamedTuple

from torch import nn


class Sublayers(NamedTuple):
    """Sublayers names the layers on a block's two residual branches, from the LayerNorm on."""

    attention: tuple[str, ...]
    mlp: tuple[str, ...]
    # The MLP's linear layer, activation and linear layer, where nothing lies between them.
    inside_mlp: tuple[str, str, str] | None = None

    @property
    def branches(self) -> tuple[tuple[str, ...], ...]:
        """Return two tuples of a transformer block's layer names: its attention's and its MLP's.

        Each lists the layers along one residual branch in order, starting with the LayerNorm.
        """
        return self.attention, self.mlp


class Geometry(NamedTuple):
    """Geometry describes a tower's resizing as data: a scaling, and then a centre crop.

    An exported bundle uses it to resize pictures as the tower's own `resize` does.
    """

    # "squash" scales each side separately. The others keep the aspect ratio, and fit that side.
    fit: Literal["squash", "shortest", "longest"]
    scaled: tuple[int, int]  # the height and width after scaling
    size: tuple[int, int]  # after the crop, which pads a picture that is too small with `fill`
    resample: int  # Pillow's filter
    odd_margin: Literal["even", "down"] = "even"  # how the crop rounds half of an odd margin
    fill: int | tuple[int, ...] = 0


class Anatomy(NamedTuple):
    """Anatomy says where a tower's blocks and layers are inside the library's model."""

    blocks: str | None = None  # the path of the list of blocks; None if only the output is read
    special_tokens: int = 0  # how many precede the patches: the class token and any others
    sublayers: Sublayers | None = None  # None if the blocks take no adapters
    pooling: str | None = None  # the path of an nn.MultiheadAttention that has one query
    reads_first_token: bool = False  # whether the embedding needs no other token of the last block

    def blocks_of(self, model: nn.Module) -> Any:
        """Return the list of blocks in `model` at the path `self.blocks`, or [] if that is None."""
        return model.get_submodule(self.blocks) if self.blocks else []
