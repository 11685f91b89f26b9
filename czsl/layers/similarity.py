"""Computes scores: cosines to prototypes, and pairs' scores from their attributes' and objects'."""

from typing import Literal

import torch.nn.functional as F
from torch import Tensor

Rule = Literal["paper", "released", "log"]  # the scoring rules of `combine`


def cosine(features: Tensor, prototypes: Tensor) -> Tensor:
    """Return the cosine similarities [B, K] of `features` [B, d] to `prototypes` [K, d]."""
    return cosine_to_unit(features, F.normalize(prototypes, dim=1))


def cosine_to_unit(features: Tensor, prototypes: Tensor) -> Tensor:
    """Return the cosines [B, K] of `features` [B, d] to `prototypes` [K, d] of unit length.

    It does not normalise the prototypes again, since the open world has too many to copy.
    """
    return F.normalize(features, dim=1) @ prototypes.T


def pair_sum(attributes: Tensor, objects: Tensor, pairs: Tensor) -> Tensor:
    """Return each pair's attribute score plus its object score, [B, P].

    `attributes` [B, A] and `objects` [B, O] are the scores, and `pairs` [P, 2] indexes them.
    """
    return _pick(attributes, pairs[:, 0]) + _pick(objects, pairs[:, 1])


def pair_product(attributes: Tensor, objects: Tensor, pairs: Tensor) -> Tensor:
    """Return each pair's attribute score times its object score: [B, A], [B, O] → [B, P]."""
    return _pick(attributes, pairs[:, 0]) * _pick(objects, pairs[:, 1])


def combine(rule: Rule, a: Tensor, o: Tensor, c: Tensor, pairs: Tensor) -> Tensor:
    """Return final scores [B, P] from attribute, object and pair logits [B, A], [B, O], [B, P].

    With p for a softmax, the rule "paper" is p(c) + p(a) p(o), "released" is c + p(a) p(o), and
    "log" is c + log p(a) + log p(o).
    """
    if rule == "log":
        return c + pair_sum(a.log_softmax(1), o.log_softmax(1), pairs)
    pair_scores = c.softmax(1) if rule == "paper" else c
    return pair_scores + pair_product(a.softmax(1), o.softmax(1), pairs)


def _pick(scores: Tensor, columns: Tensor) -> Tensor:
    """Return the `columns` [P] of `scores` [B, K], as [B, P]."""
    return scores.gather(1, columns.expand(len(scores), -1))
