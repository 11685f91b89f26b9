"""Defines the pieces of CLIP's transformer, for methods that read an image's or a text's tokens."""

import torch.nn.functional as F
from torch import Tensor, nn

HEAD_WIDTH = 64  # as in CLIP, which gives the papers' 12 heads at width 768 and 16 at 1,024


def heads_for(width: int) -> int:
    """Return `width` / 64, CLIP's number of attention heads, or 1 if that is not whole."""
    return 1 if width % HEAD_WIDTH else width // HEAD_WIDTH


def attend(queries: Tensor, keys: Tensor, values: Tensor, heads: int, dropout: float = 0) -> Tensor:
    """Return multi-head attention's output [B, Q, w], with the heads side by side.

    `queries` [B, Q, w], `keys` [B, S, w] and `values` [B, S, w] are already projected.
    """
    q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (queries, keys, values))
    return F.scaled_dot_product_attention(q, k, v, dropout_p=dropout).transpose(1, 2).flatten(2)


class QuickGELU(nn.Module):
    """Approximates GELU with a sigmoid, as CLIP does."""

    def forward(self, x: Tensor) -> Tensor:
        """Return x σ(1.702 x), element by element."""
        return x * (1.702 * x).sigmoid()


class MLP(nn.Sequential):
    """Applies a LayerNorm, and then a transformer block's two feed-forward layers."""

    def __init__(self, width: int, dropout: float = 0) -> None:
        up = nn.Linear(width, 4 * width)
        down = nn.Linear(4 * width, width)
        super().__init__(nn.LayerNorm(width), up, QuickGELU(), nn.Dropout(dropout), down)


class TransformerBlock(nn.Module):
    """Applies pre-norm attention and an MLP, each with a residual connection.

    With `cross`, the input attends to other tokens, which have a LayerNorm of their own.
    """

    def __init__(self, width: int, heads: int, dropout: float = 0, cross: bool = False) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.other_norm = nn.LayerNorm(width) if cross else None
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)
        self.mlp = MLP(width, dropout)

    def forward(self, x: Tensor, others: Tensor | None = None) -> Tensor:
        """Apply residual attention and a residual MLP to the tokens `x` [B, T, w].

        It is self-attention, unless the block was built with `cross`. Then every sequence in the
        batch attends to the same tokens `others` [S, w].
        """
        normalised = self.norm(x)
        context = self.other_norm(others)[None] if self.other_norm else normalised
        keys, values = self.key_value(context).expand(len(x), -1, -1).chunk(2, 2)
        x = x + self.out(attend(self.query(normalised), keys, values, self.heads))
        return x + self.mlp(x)


class LearnedProjection(nn.Module):
    """Projects image tokens into the text space, for a tower whose own last layers do not."""

    def __init__(self, width: int, dim: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.linear = nn.Linear(width, dim, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """Project `tokens` [B, S, w] to [B, S, d].

        The tokens' mean is added to the first one, which stands for the whole image.
        """
        x = self.linear(self.norm(tokens))
        return x.slice_scatter(x[:, :1] + x.mean(1, keepdim=True), 1, 0, 1)
