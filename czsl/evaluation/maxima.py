"""A row's maximum and its place, at about the speed of the maximum alone."""

import torch
from torch import Tensor

BLOCK = 512


def first_max(scores: Tensor) -> tuple[Tensor, Tensor]:
    """`scores.max(1)`: ties go to the lowest index, and a NaN wins.

    On the CPU, torch vectorises a maximum only when its index is not asked for. So this finds
    the best block of columns first, and the index inside that block.
    """
    columns = scores.shape[1]
    if columns <= 2 * BLOCK or scores.device.type != "cpu":
        values, indices = scores.max(1)
        return values, indices
    whole = (columns - 1) // BLOCK * BLOCK
    blocks = scores[:, :whole].unflatten(1, (-1, BLOCK)).amax(2)
    start = BLOCK * torch.cat([blocks, scores[:, whole:].amax(1, keepdim=True)], 1).argmax(1)
    window = (start[:, None] + torch.arange(BLOCK)).clamp_(max=columns - 1)
    values, offset = scores.gather(1, window).max(1)
    return values, start + offset
