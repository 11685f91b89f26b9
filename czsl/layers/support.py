"""Estimates how likely a pair is to exist, going only by which pairs the training photos show."""

import torch
import torch.nn.functional as F
from torch import Tensor

FLOOR = 0.1  # so that a pair with no support can still win on the evidence of a photo


def support(seen: Tensor) -> Tensor:
    """Return a log prior [A, O] on whether each attribute-object pair exists.

    It is 0 for the training pairs, which `seen` [A, O] marks. For another pair, it grows with the
    share of similar objects seen with its attribute, and the share of similar attributes seen with
    its object. Objects are similar if they occur with the same attributes, and vice versa.
    """
    grid = seen.to(torch.get_default_dtype())
    shares = (_mean_of_similar_columns(grid) + _mean_of_similar_columns(grid.T).T) / 2
    return (shares + FLOOR).log().masked_fill(seen, 0)


def _mean_of_similar_columns(grid: Tensor) -> Tensor:
    """Return, for each column, the mean of the other columns weighted by their cosines to it.

    The result has the shape of `grid`. It is valid only in the cells where `grid` is 0, since
    elsewhere a column's own value is counted too.
    """
    unit = F.normalize(grid, dim=0)
    cosine_sums = unit.sum(1) @ unit - unit.square().sum(0)
    return torch.linalg.multi_dot([grid, unit.T, unit]) / cosine_sums.clamp(min=1e-3)
