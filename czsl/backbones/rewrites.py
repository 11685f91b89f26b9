"""Cheaper forms of a frozen tower's layers. Each computes the same function, up to rounding."""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.image import ImageTower
from czsl.backbones.text import TextTower

QUICK = 1.702
CACHED = 2**19  # numbers that stay in the processor's cache

Tower = ImageTower | TextTower


@torch.no_grad()
def fold_quick_gelu(tower: Tower) -> None:
    """x σ(1.702 x) is SiLU(1.702 x) / 1.702: one pass over the activations, in place of three."""
    for block, (first, activation, second) in _mlps(tower, lambda x: x * (QUICK * x).sigmoid()):
        for parameter in block.get_submodule(first).parameters():
            parameter.mul_(QUICK)
        block.get_parameter(f"{second}.weight").div_(QUICK)
        block.set_submodule(activation, nn.SiLU())


def sigmoid_gelu(tower: Tower) -> None:
    for block, (_, activation, _) in _mlps(tower, partial(F.gelu, approximate="tanh")):
        block.set_submodule(activation, SigmoidGELU())


def _mlps(
    tower: Tower, function: Callable[[Tensor], Tensor]
) -> list[tuple[nn.Module, tuple[str, str, str]]]:
    """The blocks whose activation is this function. Each library has its own class for it."""
    names, x = tower.anatomy.sublayers and tower.anatomy.sublayers.inside_mlp, torch.arange(-4.0, 5)
    if not names:
        return []
    return [
        (block, names)
        for block in tower.blocks
        if torch.allclose(block.get_submodule(names[1])(x.clone()), function(x), 0, 1e-6)
    ]


class SigmoidGELU(nn.Module):
    """GELU's tanh form as x σ(2u), since torch's tanh is slow on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad or torch.compiler.is_compiling():
            return F.gelu(x, approximate="tanh")
        c = math.sqrt(8 / math.pi)
        for z in x.view(-1).split(CACHED):
            z.mul_(torch.addcmul(z.new_tensor(c), z, z, value=0.044715 * c).mul_(z).sigmoid_())
        return x


def bfloat16_norms(tower: Tower) -> None:
    """For the LayerNorms that start a branch. Those on the residual stream stay as they are."""
    for name, *_ in tower.anatomy.sublayers.branches if tower.anatomy.sublayers else ():
        for block in tower.blocks:
            if isinstance(norm := block.get_submodule(name), nn.LayerNorm):
                block.set_submodule(name, Bfloat16Norm(norm))


class Bfloat16Norm(nn.Module):
    """Autocast would write float32, for the next layer to cast back. The sums are float32 still."""

    def __init__(self, norm: nn.LayerNorm) -> None:
        super().__init__()
        norm.bfloat16()
        self.shape, self.eps = norm.normalized_shape, norm.eps
        self.weight, self.bias = norm.weight, norm.bias

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return F.layer_norm(x.bfloat16(), self.shape, self.weight, self.bias, self.eps)


def pool_before_projecting(tower: Tower) -> None:
    path = tower.anatomy.pooling
    if path and isinstance(attention := tower.model.get_submodule(path), nn.MultiheadAttention):
        tower.model.set_submodule(path, OneQuery(attention))


class OneQuery(nn.Module):
    """With one query, the projections can move from the T tokens to the H heads."""

    def __init__(self, attention: nn.MultiheadAttention) -> None:
        super().__init__()
        self.attention = attention

    def forward(self, query: Tensor, tokens: Tensor, _values: Tensor) -> tuple[Tensor, None]:
        """[B, 1, w] and [B, T, w]. The keys' bias is the same for every token, and cancels."""
        own, shape = self.attention, (3, self.attention.num_heads, self.attention.head_dim)
        (w_q, w_k, w_v), bias = own.in_proj_weight.unflatten(0, shape), own.in_proj_bias.view(shape)
        queries = (torch.einsum("bw,hew->bhe", query[:, 0], w_q) + bias[0]) / math.sqrt(shape[2])
        shares = (torch.einsum("bhe,hew->bhw", queries, w_k) @ tokens.mT).softmax(2)  # [B, H, T]
        values = torch.einsum("bhw,hew->bhe", shares @ tokens, w_v) + bias[2]
        return own.out_proj(values.flatten(1))[:, None], None
