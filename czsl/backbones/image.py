"""An image tower turns pixels into the named features that `part_names` lists."""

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

POOLED_BLOCKS = 4  # how many evenly spaced blocks give a mean patch and a class token


class ImageTower(nn.Module):
    """An ImageTower gives any library's image model one interface, with its preprocessing."""

    mean: Tensor
    std: Tensor
    squeezed = False  # whether `stop_cropping` has replaced the backbone's own resizing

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
        """Wrap `model`, on which `embed` turns normalised pixels into the image's embedding.

        `normalisation` is each channel's mean and standard deviation. `project`, if the model has
        one, maps the last block's tokens into the text space, with the image's embedding first.
        """
        super().__init__()
        self.model = model
        self.embed = embed
        self.resize = resize
        self.geometry = geometry
        self.size = geometry.size[0]
        self.project = project
        self.anatomy = anatomy
        self.blocks = anatomy.blocks_of(model)
        for name, values in zip(("mean", "std"), normalisation, strict=True):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)

    def stop_cropping(self) -> None:
        """Make `resize` squeeze a picture into the tower's size, so that nothing is cut off."""
        original = self.geometry
        if original.fit == "shortest" or original.scaled != original.size:
            self.geometry = Geometry("squash", original.size, original.size, original.resample)
            self.resize = methodcaller("resize", original.size[::-1], original.resample)
            self.squeezed = True

    def forward(self, pixels: Tensor, patches: int = 0) -> Parts:
        """Encode uint8 images [B, 3, H, W], and return their float32 feature tensors by name.

        These are the model's own embedding, and the mean patch token and any class token after up
        to four evenly spaced blocks. Every token of the last `patches` blocks is included too.
        """
        block_count = len(self.blocks)
        special_tokens = self.anatomy.special_tokens
        pooled_depths = {block_count * (i + 1) // POOLED_BLOCKS for i in range(POOLED_BLOCKS)} - {0}
        mean_patches = {}
        class_tokens = {}
        last_tokens = {}
        calling_thread = threading.get_ident()

        def pool(depth: int, _block: nn.Module, _inputs: Any, output: Any) -> None:
            """Save features from the output of block number `depth`, as a forward hook.

            At the depths chosen for pooling, it saves the mean patch token and any class token. For
            the last `patches` blocks, it saves all tokens. Calls from other threads are ignored.
            """
            if threading.get_ident() != calling_thread:  # another thread has images of its own
                return
            x = output[0] if isinstance(output, tuple) else output
            x = x if x.ndim == 3 else x.flatten(2).mT  # a feature map becomes a sequence
            if depth in pooled_depths:
                mean_patches[f"{MEAN_PATCH}_{depth}"] = x[:, special_tokens:].float().mean(1)
                if special_tokens:
                    class_tokens[f"{CLASS_TOKEN}_{depth}"] = _float32_copy(x[:, 0])
            if depth > block_count - patches:
                last_tokens[f"{TOKENS}_{depth}"] = x.float()

        with ExitStack() as hooks:
            for depth in pooled_depths.union(range(block_count - patches + 1, block_count + 1)):
                block = self.blocks[depth - 1]
                hooks.enter_context(block.register_forward_hook(partial(pool, depth)))
            output = self.embed((pixels / 255 - self.mean) / self.std)
        if patches:
            last_tokens[PATCHES] = last_tokens[f"{TOKENS}_{block_count}"][:, special_tokens:]
        return Parts({OUTPUT: _float32_copy(output), **mean_patches, **class_tokens, **last_tokens})


def _float32_copy(token: Tensor) -> Tensor:
    """Return a float32 copy of a tensor, which shares no memory with it.

    A view of one token would keep the whole output of a transformer block in memory.
    """
    return token.to(torch.float32, copy=True)
