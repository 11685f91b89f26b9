"""A row's maximum and its place, at about the speed of the maximum alone."""

from collections.abc import Iterable

import torch
from torch import Tensor

BLOCK = 512
CACHED = 2**21  # scores that stay in the processor's cache between two passes


def first_max(scores: Tensor, caps: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """`scores.max(1)`, each column first cut to its cap. Ties go to the lowest index; NaN wins.

    On the CPU, torch vectorises a maximum only when its index is not asked for. So this finds
    the best block of columns first, and the index inside that block.
    """
    columns = scores.shape[1]
    if columns <= 2 * BLOCK or scores.device.type != "cpu":
        values, indices = (scores if caps is None else scores.minimum(caps)).max(1)
        return values, indices
    chunks: Iterable[Tensor] = [scores]
    if caps is not None:
        buffer = torch.empty_like(scores[: max(1, CACHED // columns)])
        chunks = (torch.minimum(c, caps, out=buffer[: len(c)]) for c in scores.split(len(buffer)))
    start = BLOCK * torch.cat([_block_maxima(chunk) for chunk in chunks]).argmax(1)
    window = (start[:, None] + torch.arange(BLOCK)).clamp_(max=columns - 1)
    nearby = scores.gather(1, window)
    values, offset = (nearby if caps is None else nearby.minimum(caps[window])).max(1)
    return values, start + offset


def _block_maxima(scores: Tensor) -> Tensor:
    whole = (scores.shape[1] - 1) // BLOCK * BLOCK
    blocks = scores[:, :whole].unflatten(1, (-1, BLOCK)).amax(2)
    return torch.cat([blocks, scores[:, whole:].amax(1, keepdim=True)], 1)
