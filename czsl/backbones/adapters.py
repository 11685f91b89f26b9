"""Trainable bottlenecks inside the frozen image tower."""

from typing import Any

import torch
from torch import Tensor, nn

from czsl.backbones.image import ImageTower
from czsl.errors import CzslError
from czsl.params import Adapters

# For each class of block, the layers of its attention and of its MLP sub-layer.
LAYOUTS = {
    "ResidualAttentionBlock": ("ln_1 attn ls_1", "ln_2 mlp ls_2"),  # open_clip
    "CustomResidualAttentionBlock": ("ln_1 attn ln_attn ls_1", "ln_2 mlp ls_2"),
    "Block": ("norm1 attn ls1", "norm2 mlp ls2"),  # timm
    "Dinov2Layer": ("norm1 attention layer_scale1", "norm2 mlp layer_scale2"),
    "ViTLayer": ("layernorm_before attention", "layernorm_after mlp"),
}


class Bottleneck(nn.Module):
    def __init__(self, width: int, params: Adapters) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(width, params.width), nn.Linear(params.width, width)
        self.dropout, self.scale = nn.Dropout(params.dropout), params.scale
        for parameter in (self.down.bias, self.up.weight, self.up.bias):
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * self.up(self.dropout(torch.relu(self.down(x))))


class AdaptedBlock(nn.Module):
    """x + sub-layer(x) + bottleneck(x), for the attention and then the MLP."""

    def __init__(self, sublayers: list[list[nn.Module]], bottlenecks: nn.ModuleList) -> None:
        super().__init__()
        self.sublayers: Any = nn.ModuleList(map(nn.ModuleList, sublayers))
        self.bottlenecks = bottlenecks

    def forward(self, x: Tensor, *_mask: Any, **_options: Any) -> Tensor:
        for layers, bottleneck in zip(self.sublayers, self.bottlenecks, strict=True):
            y = x
            for layer in layers:
                y = layer(y)
                y = y[0] if isinstance(y, tuple) else y  # some attention returns its weights too
            x = x + y + bottleneck(x)
        return x


def insert(tower: ImageTower, params: Adapters, name: str) -> nn.ModuleList:
    """Adapt the last blocks and return the new modules. Autograd records nothing below them."""
    blocks = tower.blocks
    layouts = [[part.split() for part in LAYOUTS.get(type(b).__name__, ())] for b in blocks]
    if not layouts or not all(
        layout and all(hasattr(block, layer) for part in layout for layer in part)
        for block, layout in zip(blocks, layouts, strict=True)
    ):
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
    added = nn.ModuleList()
    for index in range(len(blocks) - count, len(blocks)):
        sublayers = [[getattr(blocks[index], layer) for layer in part] for part in layouts[index]]
        width = len(sublayers[0][0].weight)
        bottlenecks = nn.ModuleList(Bottleneck(width, params) for _ in sublayers)
        blocks[index] = AdaptedBlock(sublayers, bottlenecks)
        added.append(bottlenecks)
    return added
