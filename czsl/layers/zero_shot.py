"""What a backbone whose towers share a space knows before any training, and a correction of it."""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PAIRS_AT_ONCE = 2**14
# Of the correction, against an embedding of length 1. Larger ones forget the unseen pairs.
STEP = 0.4


class ZeroShot(nn.Module):
    """A primitive's prototype is the mean of the prompts of all pairs that have it.

    That is an ensemble of prompts, and it needs no prototype for each pair. The images are centred,
    which takes from each name the score that it gets on every photo.
    """

    def __init__(self, shape: tuple[int, int], dim: int) -> None:
        super().__init__()
        self.sizes = shape
        self.prototypes = nn.Buffer(torch.zeros(sum(shape), dim))
        self.centre = nn.Buffer(torch.zeros(dim))

    def fit(self, pair_prompts: Callable[[Tensor], Tensor], embeddings: Iterable[Tensor]) -> None:
        """`pair_prompts` takes pairs [P, 2] to their frozen features [P, d]."""
        (a, o), device = self.sizes, self.centre.device
        self.prototypes.zero_()
        for rows in torch.arange(a, device=device).split(max(1, PAIRS_AT_ONCE // o)):
            pairs = torch.cartesian_prod(rows, torch.arange(o, device=device))
            prompts = pair_prompts(pairs).view(len(rows), o, -1)
            self.prototypes[rows] = prompts.mean(1)
            self.prototypes[a:] += prompts.sum(0) / a
        total, count = torch.zeros_like(self.centre), 0
        for batch in embeddings:
            total, count = total + F.normalize(batch, dim=1).sum(0), count + len(batch)
        self.centre.copy_(total / count)

    def centred(self, embedding: Tensor) -> Tensor:
        return F.normalize(embedding, dim=1) - self.centre

    def forward(self, embedding: Tensor) -> Tensor:
        """[B, d] → [B, A+O]"""
        return self.centred(embedding) @ self.prototypes.T


class Correction(nn.Module):
    """Small learned shifts of `ZeroShot`'s images and of its prototypes."""

    def __init__(self, shape: tuple[int, int], dim: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.images = nn.Sequential(
            nn.LayerNorm(dim),
            nn.Linear(dim, hidden),
            nn.GELU(),
            nn.Dropout(dropout),
            nn.Linear(hidden, dim),
        )
        self.prototypes = nn.Parameter(torch.zeros(sum(shape), dim))

    def forward(self, embedding: Tensor, start: ZeroShot) -> Tensor:
        """[B, d] → [B, A+O]"""
        shift = self.images(embedding) / embedding.shape[1] ** 0.5
        features = F.normalize(start.centred(embedding) + STEP * shift, dim=1)
        return features @ (start.prototypes + STEP * self.prototypes).T
