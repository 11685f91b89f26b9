"""An image tower: pixels in, an embedding and pooled intermediate layers out."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

POOLED_BLOCKS = 4
BLOCK_LISTS = (
    *("transformer.resblocks", "trunk.blocks"),  # open_clip's own towers, and timm's
    *("encoder.layer", "encoder.layers", "layers", "encoder.stages"),  # Hugging Face
)


class ImageTower(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        model: nn.Module,
        embed: Callable[[Tensor], Tensor],
        resize: Callable[[Image.Image], Image.Image],
        size: int,
        normalisation: tuple[Sequence[float], Sequence[float]],
        special_tokens: int,
    ) -> None:
        super().__init__()
        self.model, self.embed, self.resize, self.size = model, embed, resize, size
        self.special_tokens = special_tokens  # class and register tokens, ahead of the patches
        for name, values in zip(("mean", "std"), normalisation, strict=True):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)

    @property
    def blocks(self) -> Any:
        """The list of the tower's blocks; empty for a tower without one, such as CLIP's ResNet."""
        for path in BLOCK_LISTS:
            try:
                return attrgetter(path)(self.model)
            except AttributeError:
                continue
        return []

    def forward(self, pixels: Tensor) -> Tensor:
        """uint8 [B, 3, H, W] → [B, D]: the embedding, the mean patches, then the class tokens."""
        return torch.cat(self._parts(pixels), dim=1)

    def mapped_width(self) -> int:
        """How many of the D columns the map into the text space reads: all but the class tokens."""
        blank = self.mean.new_zeros(1, 3, self.size, self.size)
        return self._parts(blank)[0].shape[1]

    def _parts(self, pixels: Tensor) -> list[Tensor]:
        """The embedding with four evenly spaced blocks' mean patches; then their class tokens."""
        blocks, patches, class_tokens = self.blocks, [], []

        def pool(_block: nn.Module, _inputs: Any, output: Any) -> None:
            x = output[0] if isinstance(output, tuple) else output
            tokens = x[:, self.special_tokens :] if x.ndim == 3 else x.flatten(2).mT
            patches.append(tokens.mean(1, dtype=torch.float32))
            if x.ndim == 3 and self.special_tokens:
                class_tokens.append(x[:, 0].float())

        depths = {len(blocks) * (i + 1) // POOLED_BLOCKS for i in range(POOLED_BLOCKS)} - {0}
        hooks = [blocks[depth - 1].register_forward_hook(pool) for depth in sorted(depths)]
        try:
            embedding = self.embed((pixels / 255 - self.mean) / self.std)
        finally:
            for hook in hooks:
                hook.remove()
        return [torch.cat([embedding.float(), *patches], dim=1), *class_tokens]
