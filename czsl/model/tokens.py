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
def describe_image_tokens(
    tower: ImageTower, runtime: Runtime, name: str, blocks: int = 1
) -> Tokens:
    """Return the number and width of an image's tokens in the tower's last `blocks` blocks.

    They are found by running a blank image. The result also has the tower's frozen final
    projection, if any. Raise if the blocks differ in size; `name` is the backbone's name for that
    error.
    """
    blocks = min(blocks, len(tower.blocks))
    blank = torch.zeros(1, 3, *tower.geometry.size, dtype=torch.uint8, device=runtime.device)
    with runtime.autocast():
        shapes = {x.shape[1:] for n, x in tower(blank, blocks).items() if n.startswith(TOKENS)}
    if len(shapes) > 1:
        raise CzslError(f"The last {blocks} blocks of {name} differ in size. Lower `blocks`.")
    [(length, width)] = shapes
    return Tokens(length, width, _in_tower_precision(tower.project, runtime))


@torch.no_grad()
def describe_prompt_tokens(tower: TextTower, runtime: Runtime, name: str) -> Tokens:
    """Return the number and width of the text tower's token states for a pair's prompt.

    The prompt is "a photo of" plus one token for the attribute and one for the object. The result
    also has the tower's frozen final projection. Raise if the backbone `name` does not expose its
    token states.
    """
    if tower.ending is None:
        raise CzslError(
            f"The method reads the text tower's tokens, and {name} gives none. "
            "Use CLIP, SigLIP or separate towers."
        )
    prefix = tower.pieces(PREFIX)
    with runtime.autocast():
        _, states = tower.encode_states(PromptBatch.of(prefix, prefix[None, :2]))
    return Tokens(
        states.shape[1], states.shape[2], _in_tower_precision(tower.ending.project, runtime)
    )


def _in_tower_precision(
    layers: Callable[[Tensor], Tensor] | None, runtime: Runtime
) -> Callable[[Tensor], Tensor] | None:
    """Wrap `layers` to run in the towers' precision, and give float32 back.

    Return None if `layers` is None. The wrapper is a plain function, so a module that stores it
    does not register the frozen layers as its own weights.
    """
    if layers is None:
        return None

    def run(tokens: Tensor) -> Tensor:
        if not runtime.is_16_bit:
            return layers(tokens)
        with runtime.autocast():
            return layers(tokens).float()

    return run
