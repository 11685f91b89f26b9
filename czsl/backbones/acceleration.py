"""Speed and memory, applied to a tower from outside. None of it changes what is computed."""

from functools import partial

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from czsl.backbones.image import ImageTower
from czsl.backbones.text import TextTower
from czsl.runtime import Runtime

# Compiling takes about a minute and saves about a fifth, so it needs minutes of work to repay.
IMAGES_TO_REPAY_COMPILING = 500_000


def place(tower: ImageTower | TextTower, runtime: Runtime) -> None:
    """Move a frozen tower to the device, casting once what autocast would cast at every call."""
    # Other text towers would take their weights' type for their residual stream too.
    if runtime.bfloat16 and (isinstance(tower, ImageTower) or tower.shares_prefixes):
        for module in tower.modules():
            for name, weight in module.named_parameters(recurse=False):
                if isinstance(module, nn.Linear) or name.startswith("in_proj"):
                    weight.data = weight.data.bfloat16()
    tower.to(runtime.device)


def accelerate(tower: ImageTower, runtime: Runtime, images: int) -> None:
    """Compile and checkpoint the blocks as asked, for a run that will encode so many images."""
    mode = runtime.compute.compile
    repays = runtime.on_gpu and images / runtime.world >= IMAGES_TO_REPAY_COMPILING
    for block in tower.blocks:
        if mode == "always" or (mode == "auto" and repays):
            block.forward = torch.compile(block.forward)
        if runtime.compute.checkpointing and any(p.requires_grad for p in block.parameters()):
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)
