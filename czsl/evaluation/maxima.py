"""A row's maximum and its place, at about the speed of reading the row once.

As in `scores.max(1)`, ties go to the lowest index and NaN wins. On the CPU, torch does not
vectorise that call, so rows are copied into the processor's cache a few at a time and searched
there. A GPU needs none of this.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

BLOCK = 1024  # columns
CACHED = 2_500_000  # scores that stay in the processor's cache between two passes

Best = tuple[Tensor, Tensor]  # [B] each: a score and its column


class Maxima:
    """For a stream of batches. It keeps one buffer, since fresh memory costs more than a copy."""

    def __init__(self) -> None:
        self._buffer = torch.empty(0)

    def first(self, scores: Tensor) -> Best:
        if scores.device.type != "cpu" or scores.element_size() < 4:
            values, columns = scores.max(1)
            return values, columns
        chunks = [scores] if scores.is_contiguous() else self._copies(scores)
        columns = torch.from_numpy(np.concatenate([rows.numpy().argmax(1) for rows in chunks]))
        return scores.gather(1, columns[:, None])[:, 0], columns

    def split(self, scores: Tensor, marked: Tensor, columns: Tensor) -> tuple[Best, Best]:
        """The best of the `columns`, which are those that `marked` [P] marks, and of the others."""
        marked, columns = marked.to(scores.device), columns.to(scores.device)
        if scores.device.type != "cpu" or scores.shape[1] <= 4 * BLOCK:
            score, place = self.first(scores.index_select(1, columns))
            return (score, columns[place]), self.first(scores.masked_fill(marked, -torch.inf))
        inside, tops = [], []
        for rows in self._copies(scores):
            index = columns.expand(len(rows), -1)
            inside.append(self.first(rows.gather(1, index)))
            blocks = rows.scatter_(1, index, -torch.inf).unfold(1, BLOCK, BLOCK)
            tops.append(torch.cat([blocks.amax(2), rows[:, -BLOCK:].amax(1, keepdim=True)], 1))
        score, place = map(torch.cat, zip(*inside, strict=True))
        # The others' best block, and then the place in it. The last overlaps the one before.
        start = (BLOCK * self.first(torch.cat(tops))[1]).clamp_(max=scores.shape[1] - BLOCK)
        window = scores.unfold(1, BLOCK, 1)[torch.arange(len(scores)), start]
        other, offset = self.first(
            window.masked_fill_(marked.unfold(0, BLOCK, 1)[start], -torch.inf)
        )
        return (score, columns[place]), (other, start + offset)

    def _copies(self, scores: Tensor) -> Iterator[Tensor]:
        """Contiguous copies of some rows at a time. Each overwrites the one before."""
        for rows in scores.split(max(1, CACHED // scores.shape[1])):
            if self._buffer.dtype != rows.dtype or len(self._buffer) < rows.numel():
                with torch.inference_mode(False):  # or only that mode could write to it later
                    self._buffer = torch.empty(rows.numel(), dtype=rows.dtype, device=rows.device)
            yield self._buffer[: rows.numel()].view(rows.shape).copy_(rows)
