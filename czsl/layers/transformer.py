"""The pieces of CLIP's transformer, for heads that read tokens."""

import torch.nn.functional as F
from torch import Tensor, nn

HEAD_WIDTH = 64  # as in CLIP, which gives the papers' 12 heads at width 768 and 16 at 1,024


def heads_for(width: int) -> int:
    return 1 if width % HEAD_WIDTH else width // HEAD_WIDTH


def attend(queries: Tensor, keys: Tensor, values: Tensor, heads: int, dropout: float = 0) -> Tensor:
    """[B, Q, w] from projected [B, Q, w], [B, S, w] and [B, S, w], with the heads side by side."""
    q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (queries, keys, values))
    return F.scaled_dot_product_attention(q, k, v, dropout_p=dropout).transpose(1, 2).flatten(2)


class QuickGELU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * (1.702 * x).sigmoid()


class MLP(nn.Sequential):
    """With its LayerNorm."""

    def __init__(self, width: int, dropout: float = 0) -> None:
        up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        super().__init__(nn.LayerNorm(width), up, QuickGELU(), nn.Dropout(dropout), down)


class TransformerBlock(nn.Module):
    """Pre-norm. With `cross`, x attends to other tokens, which have a LayerNorm of their own."""

    def __init__(self, width: int, heads: int, dropout: float = 0, cross: bool = False) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.other_norm = nn.LayerNorm(width) if cross else None
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.out, self.mlp = nn.Linear(width, width), MLP(width, dropout)

    def forward(self, x: Tensor, others: Tensor | None = None) -> Tensor:
        """[B, T, w]. The `others` [S, w] serve every one of the B."""
        own = self.norm(x)
        read = self.other_norm(others)[None] if self.other_norm else own
        keys, values = self.key_value(read).expand(len(x), -1, -1).chunk(2, 2)
        x = x + self.out(attend(self.query(own), keys, values, self.heads))
        return x + self.mlp(x)


class LearnedProjection(nn.Module):
    """In place of a tower's last layers, where those do not lead each token into the text space."""

    def __init__(self, width: int, dim: int) -> None:
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(width), nn.Linear(width, dim, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """[B, S, w] → [B, S, d]. The mean is added to the first, which stands for the image."""
        x = self.linear(self.norm(tokens))
        return x.slice_scatter(x[:, :1] + x.mean(1, keepdim=True), 1, 0, 1)
