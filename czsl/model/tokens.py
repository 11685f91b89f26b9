"""What a method that reads tokens is told about the towers, found by running them once."""

from collections.abc import Callable

import torch
from torch import Tensor

from czsl.backbones.image import ImageTower
from czsl.backbones.part_names import TOKENS
from czsl.backbones.text import PromptBatch, TextTower
from czsl.compute.runtime import Runtime
from czsl.data.vocabulary import PREFIX
from czsl.errors import CzslError
from czsl.methods import Tokens


@torch.no_grad()
def of_images(tower: ImageTower, runtime: Runtime, name: str, blocks: int = 1) -> Tokens:
    """After the last `blocks` blocks of the backbone `name`, or after all that it has."""
    blocks = min(blocks, len(tower.blocks))
    blank = torch.zeros(1, 3, *tower.geometry.size, dtype=torch.uint8, device=runtime.device)
    with runtime.autocast():
        shapes = {x.shape[1:] for n, x in tower(blank, blocks).items() if n.startswith(TOKENS)}
    if len(shapes) > 1:
        raise CzslError(f"The last {blocks} blocks of {name} differ in size. Lower `blocks`.")
    [(length, width)] = shapes
    return Tokens(length, width, _as_the_tower(tower.project, runtime))


@torch.no_grad()
def of_prompts(tower: TextTower, runtime: Runtime, name: str) -> Tokens:
    """Of a pair's prompt, in which each of its names is one learned token."""
    if tower.ending is None:
        raise CzslError(
            f"The method reads the text tower's tokens, and {name} gives none. "
            "Use CLIP, SigLIP or separate towers."
        )
    prefix = tower.pieces(PREFIX)
    with runtime.autocast():
        _, states = tower.encode_states(PromptBatch.of(prefix, prefix[None, :2]))
    return Tokens(states.shape[1], states.shape[2], _as_the_tower(tower.ending.project, runtime))


def _as_the_tower(
    layers: Callable[[Tensor], Tensor] | None, runtime: Runtime
) -> Callable[[Tensor], Tensor] | None:
    """In the tower's precision. It is a function, so that the layers are no part of the method."""
    if layers is None:
        return None

    def run(tokens: Tensor) -> Tensor:
        if not runtime.bfloat16:
            return layers(tokens)
        with runtime.autocast():
            return layers(tokens).float()

    return run
