"""Trainable bottlenecks inside the frozen image tower."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from czsl.backbones.image import ImageTower
from czsl.config.params import Adapters
from czsl.errors import CzslError


class Bottleneck(nn.Module):
    """An adapter: two linear layers around a narrow ReLU. Its output starts at zero."""

    def __init__(self, width: int, params: Adapters) -> None:
        super().__init__()
        self.down = nn.Linear(width, params.width)
        self.up = nn.Linear(params.width, width)
        self.dropout = nn.Dropout(params.dropout)
        self.scale = params.scale
        for parameter in (self.down.bias, self.up.weight, self.up.bias):
            nn.init.zeros_(parameter)
        # With several processes: the rows of the batch that this one gets, and the batch's size.
        self.share: tuple[slice, int] | None = None

    def forward(self, x: Tensor) -> Tensor:
        """Return the adapter's residual [B, S, w] for the tokens `x` [B, S, w].

        It is a down-projection, ReLU, dropout and an up-projection, times a fixed scale.
        """
        hidden = torch.relu(self.down(x))
        if not (self.share and self.training):
            return self.scale * self.up(self.dropout(hidden))
        rows, count = self.share  # an image gets the mask that one process would give it
        mask = self.dropout(hidden.new_ones(count, *hidden.shape[1:]))[rows]
        return self.scale * self.up(hidden * mask)


class AdaptedBlock(nn.Module):
    """A transformer block whose attention and MLP each have a bottleneck in parallel."""

    def __init__(self, sublayers: list[list[nn.Module]], bottlenecks: nn.ModuleList) -> None:
        super().__init__()
        self.sublayers: Any = nn.ModuleList(map(nn.ModuleList, sublayers))
        self.bottlenecks = bottlenecks
        self.first_token_only = False  # whether training reads no other token of the output

    def forward(self, x: Tensor, *_mask: Any, **_options: Any) -> Tensor:
        """Return x + sub-layer(x) + bottleneck(x), for the attention and then the MLP."""
        # A 16-bit stream would round a bottleneck's small output away.
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        for layers, bottleneck in zip(self.sublayers, self.bottlenecks, strict=True):
            y = read = x.to(layers[0].weight.dtype)  # one cast serves both branches
            for layer in layers:
                y = layer(y)
                y = y[0] if isinstance(y, tuple) else y  # some attention returns its weights too
            x = x + y + bottleneck(read)
            if self.first_token_only and bottleneck.training:
                x = x[:, :1]  # after the attention, the tokens no longer affect each other
        return x


def adapted_blocks(tower: ImageTower, params: Adapters, name: str) -> range:
    """Return the indices of the image tower's last blocks, which are to get adapters.

    `params.blocks` says how many. Raise if the tower has fewer, or is not a plain vision
    transformer; `name` is the backbone's name for that error.
    """
    blocks = tower.blocks
    if tower.anatomy.sublayers is None:
        kind = type(blocks[0] if len(blocks) else tower.model).__name__
        raise CzslError(
            f"The image tower of {name} ({kind}) cannot take adapters, which need plain vision "
            "transformer blocks. Use tuning=prompts, or another backbone."
        )
    count = len(blocks) if params.blocks == "all" else params.blocks
    if count > len(blocks):
        raise CzslError(
            f"adapters.blocks is {count}, but {name} has {len(blocks)}. Lower it, or use all."
        )
    return range(len(blocks) - count, len(blocks))


def insert(tower: ImageTower, params: Adapters, name: str) -> nn.ModuleList:
    """Add trainable bottleneck adapters to the image tower's last blocks, in place.

    Return the new adapters. The earlier blocks stay frozen, so autograd records nothing for them.
    `name` is the backbone's name, for errors.
    """
    indices = adapted_blocks(tower, params, name)
    added = nn.ModuleList()
    assert tower.anatomy.sublayers
    branches = tower.anatomy.sublayers.branches
    for index in indices:
        sublayers = [list(map(tower.blocks[index].get_submodule, names)) for names in branches]
        width = len(sublayers[0][0].weight)  # of a LayerNorm
        bottlenecks = nn.ModuleList(Bottleneck(width, params) for _ in sublayers)
        tower.blocks[index] = AdaptedBlock(sublayers, bottlenecks)
        added.append(bottlenecks)
    return added


@contextmanager
def switched_off(tower: ImageTower) -> Iterator[None]:
    """Switch the adapters off inside the `with` block, so that the tower gives frozen features."""
    scales = {layer: layer.scale for layer in tower.modules() if isinstance(layer, Bottleneck)}
    try:
        for layer in scales:
            layer.scale = 0
        yield
    finally:
        for layer, scale in scales.items():
            layer.scale = scale
