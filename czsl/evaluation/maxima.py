"""A row's maximum and its place, at about the speed of reading the row once.

As in `scores.max(1)`, ties go to the lowest index and NaN wins. A GPU needs none of this.
"""

import numpy as np
import torch
from torch import Tensor

BLOCK = 512  # columns
SEARCHED = 8  # blocks of each row
CACHED = 2_500_000  # scores that stay in the processor's cache between two passes

Best = tuple[Tensor, Tensor]  # [B] each: a score and its column


def _cached(scores: Tensor) -> tuple[Tensor, ...]:
    return scores.split(max(1, CACHED // scores.shape[1]))


def first_max(scores: Tensor) -> Best:
    if scores.device.type != "cpu" or scores.element_size() < 4:
        values, columns = scores.max(1)
        return values, columns
    # NumPy vectorises this and torch does not.
    places = [rows.contiguous().numpy().argmax(1) for rows in _cached(scores)]
    columns = torch.from_numpy(np.concatenate(places))
    return scores.gather(1, columns[:, None])[:, 0], columns


class SplitMax:
    """The best score among the columns that `marked` [P] marks, and the best among the others."""

    def __init__(self, marked: Tensor) -> None:
        self.marked, self.columns = marked, marked.nonzero()[:, 0]

    def __call__(self, scores: Tensor) -> tuple[Best, Best]:
        columns = self.columns.to(scores.device)
        if scores.device.type != "cpu" or scores.shape[1] < 4 * SEARCHED * BLOCK:
            inside, others = scores.index_select(1, columns), self._masked(scores)
        else:
            inside, tops = map(torch.cat, zip(*map(self._read, _cached(scores)), strict=True))
            others = self._searched(scores, tops)
        score, place = first_max(inside)
        return (score, columns[place]), others

    def _masked(self, scores: Tensor) -> Best:
        return first_max(scores.masked_fill(self.marked.to(scores.device), -torch.inf))

    def _read(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The marked scores, and each block's maximum. The last block overlaps the one before."""
        blocks = scores[:, :-1].unfold(1, BLOCK, BLOCK).amax(2)
        tops = torch.cat([blocks, scores[:, -BLOCK:].amax(1, keepdim=True)], 1)
        return scores.gather(1, self.columns.expand(len(scores), -1)), tops

    def _searched(self, scores: Tensor, tops: Tensor) -> Best:
        """Mask only the best blocks, and a whole row only where another block could beat them."""
        bounds, blocks = tops.topk(SEARCHED + 1)
        starts = (BLOCK * blocks[:, :-1].sort().values).clamp_(max=scores.shape[1] - BLOCK)
        rows = torch.arange(len(scores))
        windows = scores.unfold(1, BLOCK, 1)[rows[:, None], starts]  # [B, SEARCHED, BLOCK]
        windows.masked_fill_(self.marked.unfold(0, BLOCK, 1)[starts], -torch.inf)
        values, place = first_max(windows.flatten(1))
        columns = starts[rows, place // BLOCK] + place % BLOCK
        for row in rows[~(values > bounds[:, -1])].tolist():
            values[row], columns[row] = self._masked(scores[row, None])
        return values, columns
