"""Cosines, and scores of pairs from scores of primitives."""

from typing import Literal

import torch.nn.functional as F
from torch import Tensor


def cosine(features: Tensor, prototypes: Tensor) -> Tensor:
    """[B, d], [K, d] → [B, K]"""
    return cosine_to_unit(features, F.normalize(prototypes, dim=1))


def cosine_to_unit(features: Tensor, prototypes: Tensor) -> Tensor:
    """For prototypes of unit length, which in the open world are too many to copy."""
    return F.normalize(features, dim=1) @ prototypes.T


def pair_sum(attributes: Tensor, objects: Tensor, pairs: Tensor) -> Tensor:
    """[B, A], [B, O] → [B, P]: each pair's attribute score plus its object score."""
    return _pick(attributes, pairs[:, 0]) + _pick(objects, pairs[:, 1])


def pair_product(attributes: Tensor, objects: Tensor, pairs: Tensor) -> Tensor:
    return _pick(attributes, pairs[:, 0]) * _pick(objects, pairs[:, 1])


def _pick(scores: Tensor, columns: Tensor) -> Tensor:
    return scores.gather(1, columns.expand(len(scores), -1))


Rule = Literal["paper", "released", "log"]


def combine(rule: Rule, a: Tensor, o: Tensor, c: Tensor, pairs: Tensor) -> Tensor:
    """[B, P], from [B, A], [B, O] and [B, P]."""
    if rule == "log":
        return c + pair_sum(a.log_softmax(1), o.log_softmax(1), pairs)
    return (c.softmax(1) if rule == "paper" else c) + pair_product(
        a.softmax(1), o.softmax(1), pairs
    )
