"""Cosines, and scores of pairs from scores of primitives."""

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
