"""This module gives training on a CPU faster kernels than torch's defaults.

They serve plain uses of linear layers and attention, as in the towers and the built-in methods.
They do not support second derivatives, `vmap`, sparse tensors or torch's own checkpointing.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from czsl.compute.runtime import Runtime

LARGE_PRODUCT = 2**24  # multiplications; a smaller product does not repay converting its inputs


class FastKernels(TorchFunctionMode):
    """A context in which large linear layers and attention use the kernels that are fastest."""

    def __init__(self, bfloat16: bool) -> None:
        super().__init__()
        self.bfloat16 = bfloat16

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Any = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        """Call a function of torch, or its faster replacement."""
        kwargs = kwargs or {}
        if function is F.linear:
            return self._linear(*args, **kwargs)
        if function is F.scaled_dot_product_attention and torch.is_autocast_enabled("cpu"):
            return _half_precision_attention(*args, **kwargs)
        return function(*args, **kwargs)

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """Return `F.linear`'s result, multiplying large float32 matrices in bfloat16 or oneDNN.

        torch's default for float32 is MKL, which has half of oneDNN's speed on AMD's processors.
        """
        is_large = weight.ndim == 2 and input.numel() * len(weight) >= LARGE_PRODUCT
        is_plain = input.dtype == torch.float32 and not input.is_mkldnn
        if not (is_large and is_plain) or torch.is_autocast_enabled("cpu"):
            return F.linear(input, weight, bias)
        if self.bfloat16:
            output = F.linear(input.bfloat16(), weight.bfloat16()).float()
            return output if bias is None else output + bias
        return F.linear(input.to_mkldnn(), weight, bias).to_dense()


def _half_precision_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Return `F.scaled_dot_product_attention`'s result under autocast on a CPU.

    The fused kernel's backward pass is several times slower there in 16 bits than in float32. Plain
    attention is fastest as two products, and any other kind runs fused in float32.
    """
    dtype = torch.get_autocast_dtype("cpu")
    has_bias = attn_mask is not None and attn_mask.is_floating_point()
    is_plain = not (has_bias or dropout_p or is_causal or enable_gqa)
    if is_plain and dtype == torch.bfloat16:  # In float16, the logits could overflow.
        logits = query * (query.shape[-1] ** -0.5 if scale is None else scale) @ key.mT
        if attn_mask is not None:
            logits = logits.masked_fill(~attn_mask, torch.finfo(dtype).min)
        return logits.softmax(-1) @ value
    if attn_mask is not None and attn_mask.is_floating_point():
        attn_mask = attn_mask.float()
    with torch.autocast("cpu", enabled=False):
        arguments = query.float(), key.float(), value.float(), attn_mask, dropout_p, is_causal
        output = F.scaled_dot_product_attention(*arguments, scale=scale, enable_gqa=enable_gqa)
    return output.to(dtype)


def for_training(runtime: Runtime, in_float32: bool = False) -> AbstractContextManager[Any]:
    """Return the context for a training step or, with `in_float32`, for a fit in closed form.

    It does nothing on a GPU, on a CPU without AVX-512, or where torch.compile chooses the kernels.
    """
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    if runtime.on_gpu or not has_avx512 or runtime.compute.compile == "always":
        return nullcontext()
    return FastKernels(runtime.precision == "bfloat16" and not in_float32)


def checkpointed(runtime: Runtime, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `function`, and recompute its activations in the backward pass with the same kernels."""

    def run(*args: Any) -> Any:
        """Call the function inside the context for training."""
        with for_training(runtime):
            return function(*args, **kwargs)

    return checkpoint(run, *args, use_reentrant=False)
