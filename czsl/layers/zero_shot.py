"""What a backbone whose towers share a space knows before any training, and a correction of it."""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PAIRS_AT_ONCE = 2**14
# Of the correction, against an embedding of length 1. Larger ones forget the unseen pairs.
STEP = 0.4


def mean_prompts(
    pair_prompts: Callable[[Tensor], Tensor], attributes: Tensor, objects: Tensor
) -> tuple[Tensor, Tensor]:
    """[A, d] and [O, d], over all pairs of these indices."""
    means, total = [], torch.zeros(())
    for rows in attributes.split(max(1, PAIRS_AT_ONCE // len(objects))):
        prompts = pair_prompts(torch.cartesian_prod(rows, objects)).view(
            len(rows), len(objects), -1
        )
        means.append(prompts.mean(1))
        total = total + prompts.sum(0) / len(attributes)
    return torch.cat(means), total


def contrasts(own: Tensor, others: Tensor) -> Tensor:
    """What sets each of some prototypes apart from the rest, at unit length.

    Where there are no photos to centre on, this keeps one name from winning on all of them. What
    lies along the `others`, as the objects' do for attributes, counts half.
    """
    apart = own - own.mean(0)
    return F.normalize(apart - apart @ torch.linalg.pinv(others) @ others / 2, dim=1)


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
        ranges = (torch.arange(size, device=self.centre.device) for size in self.sizes)
        self.prototypes.copy_(torch.cat(mean_prompts(pair_prompts, *ranges)))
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
