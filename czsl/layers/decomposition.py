"""Defines modules that extract an attribute's or an object's feature from an image feature."""

import torch.nn.functional as F
from torch import Tensor, nn

from czsl.layers.similarity import cosine
from czsl.layers.transformer import MLP


class Disentangler(nn.Sequential):
    """Extracts one primitive's feature with a one-layer MLP (CoFAD's Eq. 2 and DPJL's Eq. 19)."""

    def __init__(self, dim: int, dropout: float) -> None:
        # BatchNorm would cancel a bias, which would then never get a gradient.
        linear = nn.Linear(dim, dim, bias=False)
        super().__init__(linear, nn.BatchNorm1d(dim), nn.ReLU(), nn.Dropout(dropout))

    def similarity(self, images: Tensor, prototypes: Tensor) -> Tensor:
        """Apply this MLP to `images` [B, d], and return cosines [B, K] to `prototypes` [K, d]."""
        return cosine(self(images), prototypes)


class AuthorsCrossAttention(nn.Module):
    """Lets an image attend to the prototypes, as DPJL's released code does.

    Unlike the paper's `CrossAttention`, it is a pre-norm block whose attention output stays in the
    residual.
    """

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(dim, heads)
        self.mlp = MLP(dim)
        self.query_norm = nn.LayerNorm(dim)
        self.key_norm = nn.LayerNorm(dim)

    def similarity(self, images: Tensor, prototypes: Tensor) -> Tensor:
        """Return the scores [B, K] of `images` [B, d] against the class `prototypes` [K, d].

        Each image attends to the prototypes. A score is the updated image feature's cosine to a
        prototype, plus the attention weight on that prototype.
        """
        keys = self.key_norm(prototypes)
        output, weights = _attend(self.attention, self.query_norm(images), keys)
        x = images + output
        return cosine(x + self.mlp(x), prototypes) + weights


class CrossAttention(nn.Module):
    """Lets an image attend to the prototypes, which are the keys and values (DPJL's Eqs. 3-6)."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(dim, heads, bias=False)
        self.norm = nn.LayerNorm(dim)
        self.ffn = nn.Sequential(nn.Linear(dim, 4 * dim), nn.GELU(), nn.Linear(4 * dim, dim))

    def similarity(self, images: Tensor, prototypes: Tensor) -> Tensor:
        """Return the scores [B, K] of `images` [B, d] against the class `prototypes` [K, d].

        Each image attends to the prototypes. A score is the updated image feature's cosine to a
        prototype, plus the heads' mean attention weight on that prototype (DPJL's Eqs. 7-8).
        """
        output, weights = _attend(self.attention, images, prototypes)
        return cosine(images + self.ffn(self.norm(images + output)), prototypes) + weights


def _attend(layer: nn.MultiheadAttention, queries: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """Return the layer's output [B, d] and the heads' mean weights [B, K], for `keys` [K, d].

    The keys are also the values. The result equals `layer(queries, keys, keys)`, whose inner
    products are out of the reach of `cpu_kernels`.
    """
    biases = [None] * 3 if layer.in_proj_bias is None else layer.in_proj_bias.chunk(3)
    projections = zip((queries, keys, keys), layer.in_proj_weight.chunk(3), biases, strict=True)
    q, k, v = (  # [H, B or K, d/H]
        F.linear(*projection).unflatten(1, (layer.num_heads, -1)).transpose(0, 1)
        for projection in projections
    )
    weights = (q @ k.mT * layer.head_dim**-0.5).softmax(2)
    return layer.out_proj((weights @ v).transpose(0, 1).flatten(1)), weights.mean(0)
