"""This module swaps a frozen tower's layers for cheaper ones that are equal up to rounding."""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.image import ImageTower
from czsl.backbones.text import TextTower

QUICK_GELU_SCALE = 1.702
CACHE_SIZED_CHUNK = 2**19  # how many numbers stay in the processor's cache

Tower = ImageTower | TextTower


@torch.no_grad()
def fold_quick_gelu(tower: Tower) -> None:
    """Replace each QuickGELU by SiLU, folding its constant into the linear layers around it.

    x σ(1.702 x) is SiLU(1.702 x) / 1.702, which takes one pass over the activations, not three.
    """
    mlps = _mlps_with_activation(tower, lambda x: x * (QUICK_GELU_SCALE * x).sigmoid())
    for block, (first, activation, second) in mlps:
        for parameter in block.get_submodule(first).parameters():
            parameter.mul_(QUICK_GELU_SCALE)
        block.get_parameter(f"{second}.weight").div_(QUICK_GELU_SCALE)
        block.set_submodule(activation, nn.SiLU())


def sigmoid_gelu(tower: Tower) -> None:
    """Replace each tanh-approximated GELU by `SigmoidGELU`, which is faster on a CPU."""
    for block, (_, activation, _) in _mlps_with_activation(
        tower, partial(F.gelu, approximate="tanh")
    ):
        block.set_submodule(activation, SigmoidGELU())


def _mlps_with_activation(
    tower: Tower, function: Callable[[Tensor], Tensor]
) -> list[tuple[nn.Module, tuple[str, str, str]]]:
    """Return the tower's blocks whose MLP activation computes `function`, with layer names.

    Each item is (block, names of its MLP's first linear layer, activation and second linear layer).
    The list is empty if the tower does not declare those names. Activations are compared by their
    outputs, because each library has its own classes for them.
    """
    sublayers = tower.anatomy.sublayers
    if not sublayers or not sublayers.inside_mlp:
        return []
    names = sublayers.inside_mlp
    x = torch.arange(-4.0, 5)
    return [
        (block, names)
        for block in tower.blocks
        if torch.allclose(block.get_submodule(names[1])(x.clone()), function(x), rtol=0, atol=1e-6)
    ]


class SigmoidGELU(nn.Module):
    """This computes GELU's tanh form as x σ(2u), since torch's tanh is slow on a CPU.

    Here u is the argument of the tanh, √(2/π) (x + 0.044715 x³).
    """

    def forward(self, x: Tensor) -> Tensor:
        """Return GELU(x), overwriting `x` unless it needs a gradient or is being compiled."""
        if x.requires_grad or torch.compiler.is_compiling():
            return F.gelu(x, approximate="tanh")
        c = math.sqrt(8 / math.pi)
        for z in x.view(-1).split(CACHE_SIZED_CHUNK):
            z.mul_(torch.addcmul(z.new_tensor(c), z, z, value=0.044715 * c).mul_(z).sigmoid_())
        return x


def half_precision_norms(tower: Tower, dtype: torch.dtype) -> None:
    """Make the LayerNorms before each block's attention and MLP output `dtype`, in place.

    LayerNorms on the residual stream itself stay as they are, as does a tower whose layer names are
    unknown.
    """
    if not tower.anatomy.sublayers:
        return
    for first_layer, *_ in tower.anatomy.sublayers.branches:
        for block in tower.blocks:
            norm = block.get_submodule(first_layer)
            if isinstance(norm, nn.LayerNorm):
                block.set_submodule(first_layer, HalfPrecisionNorm(norm, dtype))


class HalfPrecisionNorm(nn.Module):
    """This is a LayerNorm that writes 16-bit numbers, though it still sums in float32.

    Under autocast, a plain one would write float32, only for the next layer to cast it back.
    """

    def __init__(self, norm: nn.LayerNorm, dtype: torch.dtype) -> None:
        """Take over the weights of `norm`, converting them to `dtype`."""
        super().__init__()
        norm.to(dtype)
        self.shape = norm.normalized_shape
        self.eps = norm.eps
        self.weight = norm.weight
        self.bias = norm.bias

    def forward(self, x: Tensor) -> Tensor:
        """Return `x` normalised over its last axis, in the weights' number format."""
        x = x.to(self.weight.dtype)
        with torch.autocast(x.device.type, enabled=False):
            return F.layer_norm(x, self.shape, self.weight, self.bias, self.eps)


def pool_before_projecting(tower: Tower) -> None:
    """Replace the tower's attention pooling, if it has any, by a cheaper equivalent in place.

    The replacement, `OneQuery`, averages the tokens before the value projection, and so avoids
    projecting every token.
    """
    path = tower.anatomy.pooling
    if not path:
        return
    attention = tower.model.get_submodule(path)
    if isinstance(attention, nn.MultiheadAttention):
        tower.model.set_submodule(path, OneQuery(attention))


class OneQuery(nn.Module):
    """This is multi-head attention for a single query, which pools before it projects.

    The key and value projections then run once for each of the H heads, not for each of T tokens.
    """

    def __init__(self, attention: nn.MultiheadAttention) -> None:
        """Wrap an attention layer, whose weights are reused to attend with a single query."""
        super().__init__()
        self.attention = attention

    def forward(self, query: Tensor, tokens: Tensor, _values: Tensor) -> tuple[Tensor, None]:
        """Return the attention [B, 1, w] of a query [B, 1, w] over tokens [B, T, w], and None.

        The None stands for the weights that nn.MultiheadAttention returns. The keys' bias is the
        same for every token, so it cancels in the softmax.
        """
        attention = self.attention
        shape = (3, attention.num_heads, attention.head_dim)
        w_q, w_k, w_v = attention.in_proj_weight.unflatten(0, shape)
        b_q, _, b_v = attention.in_proj_bias.view(shape)
        queries = (torch.einsum("bw,hew->bhe", query[:, 0], w_q) + b_q) / math.sqrt(
            attention.head_dim
        )
        weights = (torch.einsum("bhe,hew->bhw", queries, w_k) @ tokens.mT).softmax(2)  # [B, H, T]
        values = torch.einsum("bhw,hew->bhe", weights @ tokens, w_v) + b_v
        return attention.out_proj(values.flatten(1))[:, None], None
