"""What a model knows of its own answers: how often they are right, and which photos it knows.

czsl/trust/calibration.py fits these arrays on photos that the model was not trained on.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

NEIGHBOURS = 5
NEVER_SURE = 1e-6


class Scored(NamedTuple):
    """A batch of images under P candidates."""

    scores: Tensor  # [B, P], with the bias: they decide the answer
    logs: Tensor  # [B, P]: the same or, where those are no logarithms, the `log` rule's
    output: Tensor  # [B, e]: the image tower's own embedding


@dataclass(frozen=True)
class Calibration:
    references: Tensor  # [R, e]: some training photos, at unit length
    decoys: Tensor  # [K, e]: blank pictures and noise, likewise
    familiar_from: Tensor  # the least `familiarity` of a photo that is not marked
    softmax: Tensor  # [2]: the logarithm of the temperature, and a bias on unseen pairs
    lines: Tensor  # [2, 2]: for attributes and objects, a slope and an intercept on the log-odds
    # For each of the KINDS [2, T]: rising thresholds, and the precision that each vouches for.
    attribute: Tensor
    object: Tensor
    pair: Tensor
    centre: Tensor | None = None  # [e]: taken from every embedding first

    def to(self, device: torch.device) -> Self:
        return type(self)(**{n: x.to(device) for n, x in vars(self).items() if x is not None})

    def unfamiliar(self, output: Tensor) -> Tensor:
        """[B]: whether a photo is far from the training photos, or nearer to a decoy."""
        own = F.normalize(output, dim=1)
        own = own if self.centre is None else F.normalize(own - self.centre, dim=1)
        cosines = own @ self.references.float().T
        far = _mean_of_nearest(cosines) < self.familiar_from
        if not len(self.decoys):
            return far
        return far | ((own @ self.decoys.T).amax(1) > cosines.amax(1))

    def threshold(self, kind: str, precision: float) -> float | None:
        """The lowest that vouches for the precision."""
        rows = zip(*getattr(self, kind).tolist(), strict=True)
        return next((threshold for threshold, bound in rows if bound >= precision), None)


class ReferenceEmbeddings(NamedTuple):
    """The first two fields of `Calibration`, which come from the training photos."""

    references: Tensor
    decoys: Tensor

    def familiarity(self, output: Tensor) -> Tensor:
        """[B]: the mean cosine to the nearest training photos."""
        return _mean_of_nearest(F.normalize(output, dim=1) @ self.references.to(output).T)


def _mean_of_nearest(cosines: Tensor) -> Tensor:
    return cosines.topk(min(NEIGHBOURS, cosines.shape[1])).values.mean(1)


def pair_probabilities(logs: Tensor, unseen: Tensor, softmax: Tensor) -> Tensor:
    """[B, P]. `unseen` [P] is 0 or 1."""
    return (logs / softmax[0].exp() + softmax[1] * unseen).softmax(1)


def log_odds(probabilities: Tensor, pairs: Tensor, best: Tensor) -> Tensor:
    """[B, 2]: of all pairs with the attribute, and with the object, of the columns `best` [B]."""
    shares = [(probabilities * (side == side[best][:, None])).sum(1) for side in pairs.unbind(1)]
    bounded = torch.stack(shares, 1).clamp(NEVER_SURE, 1 - NEVER_SURE)
    return bounded.log() - (1 - bounded).log()


def answer_probabilities(odds: Tensor, pair: Tensor, lines: Tensor) -> Tensor:
    """[B, 3], for the KINDS. A primitive is at least as likely as the pair [B] that has it."""
    primitives = (odds * lines[:, 0] + lines[:, 1]).sigmoid()
    return torch.cat([primitives.maximum(pair[:, None]), pair[:, None]], 1)
