"""A world's candidates, ordered so that one pass over the scores serves every filter threshold."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from czsl.data.vocabulary import Vocabulary
from czsl.evaluation.metrics import Result, Summary, measure

THRESHOLDS = 49
# A threshold under the least feasible of n pairs still removes one in n + 1 of the other true ones.
ENOUGH_PAIRS = 100


@dataclass(frozen=True)
class Candidates:
    """The seen pairs, then the unseen ones in tiers of rising feasibility.

    Filter level t keeps the columns from `starts[t]` on. Level 0 is no filter.
    """

    vocabulary: Vocabulary
    pairs: np.ndarray  # [P, 2]
    starts: list[int]
    thresholds: list[float | None]

    @property
    def seen_count(self) -> int:
        return self.starts[0]

    def summarise(self, batches: Iterable[Tensor]) -> list[Summary]:
        """One summary a level, from batches of scores [B, P]. Pairs are indices among all A×O."""
        spans = list(itertools.pairwise([0, *self.starts, len(self.pairs)]))
        best = [_by_span(scores, spans) for scores in batches]
        score, column = (torch.cat(part, 1).cpu().numpy() for part in zip(*best, strict=True))
        pair = self.vocabulary.index(self.pairs)[column]
        for tier in range(len(spans) - 2, 0, -1):  # each tier takes in the best of those above
            tied = (score[tier + 1] == score[tier]) & (pair[tier + 1] < pair[tier])
            better = (score[tier + 1] > score[tier]) | tied
            pair[tier] = np.where(better, pair[tier + 1], pair[tier])
            score[tier] = np.maximum(score[tier], score[tier + 1])
        return [Summary(score[0], pair[0], *own) for own in zip(score[1:], pair[1:], strict=True)]

    def measure(self, summaries: list[Summary], labels: np.ndarray) -> list[Result]:
        """For `labels` [N, 2]."""
        seen = self.vocabulary.grid("train").ravel()
        pairs = self.vocabulary.pairs_at(np.arange(len(seen)))
        return [
            measure(summary, self.vocabulary.index(labels), pairs, seen) for summary in summaries
        ]

    def biased(self, scores: Tensor, columns: Tensor, bias: float) -> Tensor:
        """In float64, where the bias does not round small probabilities into ties."""
        return scores.double() + bias * (columns >= self.seen_count).double()

    def top_k(self, scores: Tensor, level: int, bias: float, k: int) -> tuple[Tensor, Tensor]:
        """[B, k] each: the best scores after the filter and the bias, and their columns."""
        spans = (0, self.seen_count), (self.starts[level], len(self.pairs))
        best = torch.cat([a + scores[:, a:b].topk(min(k, b - a)).indices for a, b in spans], 1)
        values = self.biased(scores.gather(1, best), best, bias)
        ordered, order = values.sort(dim=1, descending=True, stable=True)
        return ordered[:, :k], best.gather(1, order[:, :k])


def _by_span(scores: Tensor, spans: list[tuple[int, int]]) -> tuple[Tensor, Tensor]:
    """[spans, B] each: the best score in each span of columns, and its column."""
    values = scores.new_full((len(spans), len(scores)), -torch.inf)
    columns = torch.zeros_like(values, dtype=torch.long)
    for index, (start, stop) in enumerate(spans):
        if stop > start:
            values[index], place = maxima(scores[:, start:stop])
            columns[index] = start + place
    return values, columns


def from_grid(vocabulary: Vocabulary, grid: np.ndarray) -> Candidates:
    """The pairs marked in `grid` [A, O], with no filter."""
    seen = vocabulary.grid("train")
    pairs = np.concatenate([np.argwhere(grid & seen), np.argwhere(grid & ~seen)])
    return Candidates(vocabulary, pairs, [int((grid & seen).sum())], [None])


def closed_world(vocabulary: Vocabulary, split: str) -> Candidates:
    return from_grid(vocabulary, vocabulary.grid("train", split))


def open_world(
    vocabulary: Vocabulary, feasibility: np.ndarray, thresholds: list[float]
) -> Candidates:
    """All A×O pairs. Level t drops the unseen pairs under `thresholds[t - 1]`."""
    unseen = vocabulary.unseen()
    tiers = np.searchsorted(thresholds, feasibility[tuple(unseen.T)], side="right")
    order = np.argsort(tiers, kind="stable")
    starts = len(vocabulary.seen) + np.searchsorted(tiers[order], np.arange(len(thresholds) + 1))
    pairs = np.concatenate([vocabulary.seen, unseen[order]])
    return Candidates(vocabulary, pairs, starts.tolist(), [None, *thresholds])


def can_filter(vocabulary: Vocabulary) -> bool:
    """Whether val has enough unseen pairs to choose a threshold that spares the true ones."""
    return len(vocabulary.unseen("val")) >= ENOUGH_PAIRS


def even_thresholds(
    vocabulary: Vocabulary, feasibility: np.ndarray, may_drop: float
) -> list[float]:
    """From the least feasible pair up to where the share `may_drop` of val's unseen pairs would go.

    Without that bound, a val split of a few dozen unseen pairs picks a threshold that suits
    those pairs by luck and removes true pairs from any other split. A share of 1 is the field's
    practice, in which the thresholds run up to the most feasible of all unseen pairs.
    """
    unseen = feasibility[tuple(vocabulary.unseen().T)]
    unseen_in_val = feasibility[tuple(vocabulary.unseen("val").T)]
    lowest = unseen.min()
    highest = (
        unseen.max() if may_drop == 1 else np.quantile(unseen_in_val, may_drop, method="lower")
    )
    return np.linspace(float(lowest), float(highest), THRESHOLDS + 1)[1:].tolist()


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
