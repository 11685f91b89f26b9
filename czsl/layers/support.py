"""How likely a pair is to exist at all, going only by which pairs the training photos show."""

import torch
import torch.nn.functional as F
from torch import Tensor

FLOOR = 0.1  # so that a pair with no support can still win on the evidence of a photo


def support(seen: Tensor) -> Tensor:
    """[A, O]: a log prior, which is 0 for the pairs marked in `seen` [A, O].

    An unseen pair is supported by the share of like objects that have its attribute, and by the
    share of like attributes that its object has. Objects are alike if they have the same
    attributes, and the other way round.
    """
    grid = seen.to(torch.get_default_dtype())
    shares = (_among_like_columns(grid) + _among_like_columns(grid.T).T) / 2
    return (shares + FLOOR).log().masked_fill(seen, 0)


def _among_like_columns(grid: Tensor) -> Tensor:
    """For the empty cells: the mean of the other columns, weighted by their cosines to this one."""
    unit = F.normalize(grid, dim=0)
    total = unit.sum(1) @ unit - unit.square().sum(0)
    return torch.linalg.multi_dot([grid, unit.T, unit]) / total.clamp(min=1e-3)
