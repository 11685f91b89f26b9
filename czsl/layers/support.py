"""Estimates how likely a pair is to exist, going only by which pairs the training photos show."""

import torch
import torch.nn.functional as F
from torch import Tensor

FLOOR = 0.1  # so that a pair with no support can still win on the evidence of a photo


def support(seen: Tensor) -> Tensor:
    """Return a log prior [A, O] over pairs, which is 0 for those that `seen` [A, O] marks.

    An unseen pair is supported by the share of similar objects that have its attribute, and by the
    share of similar attributes that its object has. Objects are similar if they have the same
    attributes, and the other way round.
    """
    grid = seen.to(torch.get_default_dtype())
    shares = (_mean_of_similar_columns(grid) + _mean_of_similar_columns(grid.T).T) / 2
    return (shares + FLOOR).log().masked_fill(seen, 0)


def _mean_of_similar_columns(grid: Tensor) -> Tensor:
    """Return, for each column, the mean of the other columns weighted by their cosines to it.

    The result has the shape of `grid`, and holds only for the cells where `grid` is 0.
    """
    unit = F.normalize(grid, dim=0)
    cosine_sums = unit.sum(1) @ unit - unit.square().sum(0)
    return torch.linalg.multi_dot([grid, unit.T, unit]) / cosine_sums.clamp(min=1e-3)
