"""This module makes a tower faster or smaller from outside, without changing what it computes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from czsl.backbones import rewrites
from czsl.backbones.causal import SharedPrefixTower
from czsl.backbones.image import ImageTower
from czsl.backbones.text import TextTower
from czsl.compute.cpu_kernels import checkpointed
from czsl.compute.runtime import Runtime

# An estimate: compiling takes about a minute and saves about a fifth, so it needs five minutes
# of work to repay. An eager step on an H100 does about 2e14 operations a second.
OPERATIONS_TO_REPAY_COMPILING = 300 * 2e14


def move_to_device(tower: ImageTower | TextTower, runtime: Runtime) -> None:
    """Move a frozen tower from the CPU to the runtime's device, and optimise it in place.

    Depending on the device and precision, weights are cast to 16 bits, and layers are swapped for
    faster ones that give the same result up to rounding.
    """
    rewrites.fold_quick_gelu(tower)  # before any rounding to 16 bits
    # Other text towers would take their weights' type for their residual stream too.
    if runtime.is_16_bit and isinstance(tower, ImageTower | SharedPrefixTower):
        cast_weights(tower, runtime.dtype)
        rewrites.half_precision_norms(tower, runtime.dtype)
    if not (runtime.is_16_bit or runtime.on_gpu):
        rewrites.sigmoid_gelu(tower)
        rewrites.pool_before_projecting(tower)
    tower.to(runtime.device)


def cast_weights(tower: ImageTower | TextTower, dtype: torch.dtype) -> None:
    """Convert the linear layers' weights to `dtype` once, as autocast would at every call."""
    for module in tower.modules():
        for name, weight in module.named_parameters(recurse=False):
            if isinstance(module, nn.Linear) or name.startswith("in_proj"):
                weight.data = weight.data.to(dtype)


def should_compile(runtime: Runtime, work: Callable[[], float]) -> bool:
    """Return whether to compile the towers, according to `compute.compile`.

    With `auto`, that is on a GPU with enough work to repay it. `work` returns the number of
    floating-point operations that this process has ahead of it.
    """
    if runtime.compute.compile == "auto":
        return runtime.on_gpu and work() >= OPERATIONS_TO_REPAY_COMPILING
    return runtime.compute.compile == "always"


def count_flops(call: Callable[[], object], runtime: Runtime) -> int:
    """Run `call`, and return the multiplications and additions in its matrix products."""
    from torch.utils.flop_counter import FlopCounterMode  # slow to import

    with torch.no_grad(), runtime.autocast(), FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops()


def flops_per_image(tower: ImageTower, runtime: Runtime) -> int:
    """Return how many floating-point operations the tower takes for one image."""
    blank = torch.zeros(1, 3, tower.size, tower.size, dtype=torch.uint8, device=runtime.device)
    return count_flops(lambda: tower(blank), runtime)


def compile_blocks(tower: ImageTower | TextTower) -> None:
    """Compile each of the tower's blocks with torch.compile, in place.

    A text tower then runs compiled only while gradients are on, and an image tower only for the
    first input shape that it meets.
    """
    if isinstance(tower, SharedPrefixTower):
        tower.run_block = _compiled_in_training(tower.run_block)
    elif isinstance(tower, TextTower):
        for block in tower.blocks:
            block.forward = _compiled_in_training(block.forward)
    else:
        for block in tower.blocks:
            block.forward = _compiled_for_the_first_shape(block.forward)


def _compiled_in_training(eager: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that it runs compiled when gradients are on, and else eagerly.

    Training encodes the same prompts at every step, so one compilation serves them all. In
    evaluation, each input shape occurs too rarely to repay the time of compiling for it.
    """
    compiled = torch.compile(eager, dynamic=False)

    def forward(*args: Any, **options: Any) -> Any:
        """Call the compiled function if gradients are on, and else the uncompiled one."""
        function = compiled if torch.is_grad_enabled() else eager
        return function(*args, **options)

    return forward


def _compiled_for_the_first_shape(eager: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that it runs compiled for the first input shape, and else eagerly.

    The first shape is remembered separately with and without gradients. With plain torch.compile, a
    smaller last batch would make torch serve all later batches from a slower graph that takes any
    size.
    """
    compiled = torch.compile(eager, dynamic=False)
    first_shapes: dict[bool, torch.Size] = {}  # one with gradients, and one without

    def forward(x: torch.Tensor, *args: Any, **options: Any) -> Any:
        """Call the compiled function if `x` has the first shape seen, and else the eager one."""
        first_shape = first_shapes.setdefault(torch.is_grad_enabled(), x.shape)
        function = compiled if x.shape == first_shape else eager
        return function(x, *args, **options)

    return forward


def checkpoint_blocks(tower: ImageTower, runtime: Runtime) -> None:
    """Turn on activation checkpointing for each block that has trainable parameters."""
    for block in tower.blocks:
        if any(parameter.requires_grad for parameter in block.parameters()):
            block.forward = partial(checkpointed, runtime, block.forward)
