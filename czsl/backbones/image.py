"""An image tower: pixels in, named parts out."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from operator import methodcaller
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from czsl.backbones.anatomy import Anatomy, Geometry
from czsl.backbones.part_names import CLASS_TOKEN, MEAN_PATCH, OUTPUT, PATCHES, TOKENS
from czsl.backbones.parts import Parts

POOLED_BLOCKS = 4


class ImageTower(nn.Module):
    mean: Tensor
    std: Tensor
    squeezed = False  # whether it resizes otherwise than the backbone's makers do

    def __init__(
        self,
        model: nn.Module,
        embed: Callable[[Tensor], Tensor],
        resize: Callable[[Image.Image], Image.Image],
        geometry: Geometry,
        normalisation: tuple[Sequence[float], Sequence[float]],
        anatomy: Anatomy,
        project: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        """`project` leads the last block's tokens into the text space, with the embedding first."""
        super().__init__()
        self.model, self.embed, self.resize = model, embed, resize
        self.geometry, self.size, self.project = geometry, geometry.size[0], project
        self.anatomy, self.blocks = anatomy, anatomy.blocks_of(model)
        for name, values in zip(("mean", "std"), normalisation, strict=True):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)

    def stop_cropping(self) -> None:
        """Squeeze a picture into the tower's size, so that no part of it is cut off."""
        own = self.geometry
        if own.fit == "shortest" or own.scaled != own.size:
            self.geometry = Geometry("squash", own.size, own.size, own.resample)
            self.resize = methodcaller("resize", own.size[::-1], own.resample)
            self.squeezed = True

    def forward(self, pixels: Tensor, patches: int = 0) -> Parts:
        """From uint8 [B, 3, H, W], in float32. It gives the tokens of the last `patches` blocks."""
        count, special = len(self.blocks), self.anatomy.special_tokens
        pooled = {count * (i + 1) // POOLED_BLOCKS for i in range(POOLED_BLOCKS)} - {0}
        means, class_tokens, last, caller = {}, {}, {}, threading.get_ident()

        def pool(depth: int, _block: nn.Module, _inputs: Any, output: Any) -> None:
            if threading.get_ident() != caller:  # another thread has images of its own
                return
            x = output[0] if isinstance(output, tuple) else output
            x = x if x.ndim == 3 else x.flatten(2).mT
            if depth in pooled:
                means[f"{MEAN_PATCH}_{depth}"] = x[:, special:].float().mean(1)
                if special:
                    class_tokens[f"{CLASS_TOKEN}_{depth}"] = _copied(x[:, 0])
            if depth > count - patches:
                last[f"{TOKENS}_{depth}"] = x.float()

        with ExitStack() as hooks:
            for depth in pooled.union(range(count - patches + 1, count + 1)):
                block = self.blocks[depth - 1]
                hooks.enter_context(block.register_forward_hook(partial(pool, depth)))
            output = self.embed((pixels / 255 - self.mean) / self.std)
        if patches:
            last[PATCHES] = last[f"{TOKENS}_{count}"][:, special:]
        return Parts({OUTPUT: _copied(output), **means, **class_tokens, **last})


def _copied(token: Tensor) -> Tensor:
    """A view of one token would keep all of its block's output in memory."""
    return token.to(torch.float32, copy=True)
