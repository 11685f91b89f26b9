"""Defines modules that extract an attribute's or an object's feature from an image feature."""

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
        """Return the cosines [B, K] of the disentangled `images` [B, d] to `prototypes` [K, d]."""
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
        """Score `images` [B, d] against `prototypes` [K, d], by cosine plus attention: [B, K]."""
        keys = self.key_norm(prototypes)
        output, weights = self.attention(self.query_norm(images), keys, keys)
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
        """Return the scores [B, K] of `images` [B, d] against `prototypes` [K, d] (Eqs. 7-8).

        A score is the attended feature's cosine to the prototype, plus the heads' mean attention to
        it.
        """
        # The batch is passed as one sequence of queries, so keys and values are projected once.
        output, weights = self.attention(images, prototypes, prototypes)
        return cosine(images + self.ffn(self.norm(images + output)), prototypes) + weights
