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
        """Return the scores [B, K] of `images` [B, d] against the class `prototypes` [K, d].

        Each image attends to the prototypes. A score is the updated image feature's cosine to a
        prototype, plus the heads' mean attention weight on that prototype (DPJL's Eqs. 7-8).
        """
        # The batch is passed as one sequence of queries, so keys and values are projected once.
        output, weights = self.attention(images, prototypes, prototypes)
        return cosine(images + self.ffn(self.norm(images + output)), prototypes) + weights
