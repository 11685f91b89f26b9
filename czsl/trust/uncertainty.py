"""This module turns a model's scores into probabilities, and detects unfamiliar photos.

czsl/trust/calibration.py fits the arrays for both on photos that the model was not trained on.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.trust.acceptance_rule import ThresholdTable

NEIGHBOURS = 5  # A photo's familiarity is its mean cosine to this many nearest training photos.
PROBABILITY_EPSILON = 1e-6  # Probabilities stay this far from 0 and 1 before a logarithm is taken.


class Scored(NamedTuple):
    """Holds a model's outputs for a batch of B images and P candidate pairs."""

    scores: Tensor  # [B, P]: the scores that decide the answer, with the bias on unseen pairs
    # [B, P]: the logits from which probabilities are computed. They are the scores if those are
    # logarithms, and otherwise the scores of the `log` scoring rule.
    logs: Tensor
    output: Tensor  # [B, e]: the image tower's own embedding


@dataclass(frozen=True)
class Calibration:
    """Holds the fitted arrays that give a model its probabilities, thresholds and familiarity.

    czsl/model/saved.py stores them under their fields' names, so a new name needs a mapping there.
    """

    references: Tensor  # [R, e]: the unit-length embeddings of some training photos
    ood_references: Tensor  # [K, e]: the unit-length embeddings of blank pictures and noise
    familiar_from: Tensor  # A photo whose familiarity is below this is unfamiliar.
    softmax: Tensor  # [2]: the logarithm of the temperature, and a bias on unseen pairs
    lines: Tensor  # [2, 2]: Platt's slope and intercept, for attributes and then for objects
    # Each of these three is [2, T]: rising thresholds, and the precision that each vouches for.
    attribute: Tensor
    object: Tensor
    pair: Tensor
    # [e]: subtracted from a photo's embedding before it is compared. Only format 2 stored one.
    centre: Tensor | None = None

    def to(self, device: torch.device) -> Self:
        """Return a copy whose tensors are on the device."""
        tensors = {name: tensor for name, tensor in vars(self).items() if tensor is not None}
        return type(self)(**{name: tensor.to(device) for name, tensor in tensors.items()})

    def unfamiliar(self, output: Tensor) -> Tensor:
        """Return whether each photo is unlike the training photos, from its embedding [B, e].

        A photo is flagged if its mean cosine to the nearest training photos is below the fitted
        limit, or if it is nearer to a blank or noise picture than to any stored training photo.
        """
        embeddings = F.normalize(output, dim=1)
        if self.centre is not None:
            embeddings = F.normalize(embeddings - self.centre, dim=1)
        cosines = embeddings @ self.references.float().T
        is_far = _mean_of_nearest(cosines) < self.familiar_from
        if not len(self.ood_references):
            return is_far
        is_nearer_to_ood = (embeddings @ self.ood_references.T).amax(1) > cosines.amax(1)
        return is_far | is_nearer_to_ood

    def threshold_table(self, kind: str) -> ThresholdTable:
        """Return rows of (probability threshold, lower bound on precision at or above it).

        `kind` is the prediction that they apply to: "attribute", "object" or "pair".
        """
        return getattr(self, kind).T.tolist()


class ReferenceEmbeddings(NamedTuple):
    """Holds the embeddings to which a new photo is compared, to tell whether it is familiar.

    They become the first two fields of `Calibration`, and need no held-out photos.
    """

    references: Tensor  # [R, e]: of training photos
    ood_references: Tensor  # [K, e]: of blank pictures and noise

    def familiarity(self, output: Tensor) -> Tensor:
        """Return the mean cosine [B] of each embedding [B, e] to the nearest training photos."""
        return _mean_of_nearest(F.normalize(output, dim=1) @ self.references.to(output).T)


def _mean_of_nearest(cosines: Tensor) -> Tensor:
    """Return the mean [B] of the `NEIGHBOURS` largest values in each row of `cosines` [B, R]."""
    return cosines.topk(min(NEIGHBOURS, cosines.shape[1])).values.mean(1)


def pair_probabilities(logs: Tensor, unseen: Tensor, softmax: Tensor) -> Tensor:
    """Return the calibrated probability [B, P] of each pair, from its logit in `logs` [B, P].

    `unseen` [P] is 1 for an unseen pair and 0 for a seen one. `softmax` [2] holds the logarithm of
    the temperature, and the bias on unseen pairs.
    """
    return (logs / softmax[0].exp() + softmax[1] * unseen).softmax(1)


def log_odds(probabilities: Tensor, pairs: Tensor, best: Tensor) -> Tensor:
    """Return the log-odds [B, 2] of each image's predicted attribute and predicted object.

    `best` [B] indexes the predicted pair among `pairs` [P, 2]. The probability of its attribute is
    the sum of the `probabilities` [B, P] of all pairs with that attribute, and likewise its object.
    """
    marginals = [
        (probabilities * (primitives == primitives[best][:, None])).sum(1)
        for primitives in pairs.unbind(1)
    ]
    clamped = torch.stack(marginals, 1).clamp(PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON)
    return clamped.log() - (1 - clamped).log()


def answer_probabilities(odds: Tensor, pair: Tensor, lines: Tensor) -> Tensor:
    """Return the probabilities [B, 3] that the predicted attribute, object and pair are right.

    The first two are Platt scaling of the log-odds `odds` [B, 2], with the slopes and intercepts in
    `lines` [2, 2]. Each is clamped to at least the pair's probability `pair` [B], since a right
    pair implies a right attribute and a right object.
    """
    primitives = (odds * lines[:, 0] + lines[:, 1]).sigmoid()
    return torch.cat([primitives.maximum(pair[:, None]), pair[:, None]], 1)
