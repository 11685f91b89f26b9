"""Modules that draw an attribute's or an object's feature out of an image feature."""

from torch import Tensor, nn

from czsl.layers.similarity import cosine
from czsl.layers.transformer import MLP


class Disentangler(nn.Sequential):
    """CoFAD's Eq. 2 and DPJL's Eq. 19."""

    def __init__(self, dim: int, dropout: float) -> None:
        # BatchNorm would cancel a bias, which would then never get a gradient.
        linear = nn.Linear(dim, dim, bias=False)
        super().__init__(linear, nn.BatchNorm1d(dim), nn.ReLU(), nn.Dropout(dropout))

    def similarity(self, images: Tensor, prototypes: Tensor) -> Tensor:
        """[B, d], [K, d] → [B, K]"""
        return cosine(self(images), prototypes)


class AuthorsCrossAttention(nn.Module):
    """As DPJL's released code has it: a pre-norm block, whose attention stays in the residual."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.attention, self.mlp = nn.MultiheadAttention(dim, heads), MLP(dim)
        self.query_norm, self.key_norm = nn.LayerNorm(dim), nn.LayerNorm(dim)

    def similarity(self, images: Tensor, prototypes: Tensor) -> Tensor:
        keys = self.key_norm(prototypes)
        output, weights = self.attention(self.query_norm(images), keys, keys)
        x = images + output
        return cosine(x + self.mlp(x), prototypes) + weights


class CrossAttention(nn.Module):
    """DPJL's Eqs. 3-6: the image asks, and the prototypes are the keys and values."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(dim, heads, bias=False)
        self.norm = nn.LayerNorm(dim)
        self.ffn = nn.Sequential(nn.Linear(dim, 4 * dim), nn.GELU(), nn.Linear(4 * dim, dim))

    def similarity(self, images: Tensor, prototypes: Tensor) -> Tensor:
        """[B, d], [K, d] → [B, K]: the cosine plus the heads' mean attention (Eqs. 7-8)."""
        # The batch is passed as one sequence of queries, so keys and values are projected once.
        output, weights = self.attention(images, prototypes, prototypes)
        return cosine(images + self.ffn(self.norm(images + output)), prototypes) + weights
