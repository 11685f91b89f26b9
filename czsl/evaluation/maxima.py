"""Each row's maximum and its column."""

import torch
from torch import Tensor

CACHED = 1_000_000  # scores that stay in the processor's cache


def maxima(scores: Tensor, without: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """`scores.max(1)`, with the columns `without` at −∞. Ties go to the first, and NaN wins."""

    def masked(rows: Tensor) -> Tensor:
        return rows if without is None else rows.index_fill(1, without, -torch.inf)

    if scores.device.type != "cpu" or scores.element_size() < 4:
        return masked(scores).max(1)
    # On the CPU, NumPy vectorises this search and torch does not.
    values, columns = [], []
    for rows in map(masked, scores.split(max(1, CACHED // scores.shape[1]))):
        columns.append(torch.from_numpy(rows.numpy().argmax(1)))
        values.append(rows.gather(1, columns[-1][:, None])[:, 0])
    return torch.cat(values), torch.cat(columns)
