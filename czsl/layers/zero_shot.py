"""Scores attributes and objects zero-shot, and learns a small correction of those scores.

Both need a backbone whose image and text towers share a space.
"""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PAIRS_AT_ONCE = 2**14
# The scale of the correction, relative to an embedding of length 1. With a larger one, the model
# forgets the unseen pairs.
STEP = 0.4


def mean_prompts(
    pair_prompts: Callable[[Tensor], Tensor], attributes: Tensor, objects: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each attribute's and each object's mean prompt feature, [A, d] and [O, d].

    The means run over all pairs of the indices `attributes` [A] and `objects` [O].
    `pair_prompts` maps pairs [P, 2] to the features of their prompts [P, d].
    """
    attribute_means = []
    object_means = torch.zeros(())
    for chunk in attributes.split(max(1, PAIRS_AT_ONCE // len(objects))):
        pairs = torch.cartesian_prod(chunk, objects)
        prompts = pair_prompts(pairs).view(len(chunk), len(objects), -1)
        attribute_means.append(prompts.mean(1))
        object_means = object_means + prompts.sum(0) / len(attributes)
    return torch.cat(attribute_means), object_means


def contrast_directions(prototypes: Tensor, others: Tensor) -> Tensor:
    """Return each of the text `prototypes` [K, d] minus their mean, at unit length.

    Subtracting the mean keeps one class from winning on every photo, and needs no photos to centre
    on. Before normalising, the component in the span of `others` [M, d] is halved. When the
    prototypes are the attributes', `others` are the objects'.
    """
    centred = prototypes - prototypes.mean(0)
    return F.normalize(centred - centred @ torch.linalg.pinv(others) @ others / 2, dim=1)


class ZeroShot(nn.Module):
    """Scores each primitive against the mean of the prompts of all pairs that have it.

    That is an ensemble of prompts, and it needs no prototype for each pair. The images are centred,
    which takes from each name the score that it gets on every photo.
    """

    def __init__(self, shape: tuple[int, int], dim: int) -> None:
        super().__init__()
        self.sizes = shape
        self.prototypes = nn.Buffer(torch.zeros(sum(shape), dim))
        self.centre = nn.Buffer(torch.zeros(dim))

    def fit(self, pair_prompts: Callable[[Tensor], Tensor], embeddings: Iterable[Tensor]) -> None:
        """Store each attribute's and object's mean prompt feature, and the mean image embedding.

        A name's mean runs over all pairs that have it; `pair_prompts` maps pairs [P, 2] to the
        frozen features of their prompts [P, d]. `embeddings` yields batches [B, d] of training
        images, which are scaled to unit length before averaging.
        """
        attributes, objects = (torch.arange(size, device=self.centre.device) for size in self.sizes)
        self.prototypes.copy_(torch.cat(mean_prompts(pair_prompts, attributes, objects)))
        total = torch.zeros_like(self.centre)
        count = 0
        for batch in embeddings:
            total = total + F.normalize(batch, dim=1).sum(0)
            count += len(batch)
        self.centre.copy_(total / count)

    def centred(self, embedding: Tensor) -> Tensor:
        """Return the embeddings [B, d] at unit length, minus the training images' mean."""
        return F.normalize(embedding, dim=1) - self.centre

    def forward(self, embedding: Tensor) -> Tensor:
        """Return zero-shot attribute and object scores [B, A+O] for image embeddings [B, d].

        A score is the dot product of the normalised, mean-centred embedding with a name's mean
        prompt feature.
        """
        return self.centred(embedding) @ self.prototypes.T


class Correction(nn.Module):
    """Learns small shifts of `ZeroShot`'s image embeddings and of its prototypes."""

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
        """Return attribute and object scores [B, A+O] for image embeddings [B, d].

        They are computed as in the zero-shot classifier `start`, but with small learned shifts
        added to its centred image embeddings and its text prototypes, and the former normalised
        again.
        """
        shift = self.images(embedding) / embedding.shape[1] ** 0.5
        features = F.normalize(start.centred(embedding) + STEP * shift, dim=1)
        return features @ (start.prototypes + STEP * self.prototypes).T
