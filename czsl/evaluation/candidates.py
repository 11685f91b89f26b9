"""Builds the candidate pairs of the closed and open worlds, and finds each image's best ones.

The open world's filter drops the unseen pairs whose feasibility is under a threshold. The
candidates are ordered by feasibility, so that one pass over the scores serves every threshold.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from czsl.data.vocabulary import Vocabulary
from czsl.evaluation.metrics import Result, Summary, measure

THRESHOLDS = 49  # how many thresholds of the filter are tried
# The unseen pairs that val needs for choosing a threshold. One that spares all n of them still
# removes about one in n + 1 of the other true pairs.
ENOUGH_PAIRS = 100
SCORES_PER_CHUNK = 1_000_000  # few enough to stay in the processor's cache


@dataclass(frozen=True)
class Candidates:
    """Lists the pairs that a model may answer: the seen ones, then the unseen ones in tiers.

    A tier holds the pairs between two neighbouring thresholds, and the tiers rise in feasibility.
    Filter level t keeps the seen pairs and the columns from `starts[t]` on. Level 0 is no filter.
    """

    vocabulary: Vocabulary
    pairs: np.ndarray  # [P, 2]
    starts: list[int]  # the first column of each tier
    thresholds: list[float | None]  # the threshold of each filter level, with None for level 0

    @property
    def seen_count(self) -> int:
        """Return how many candidate pairs occur in training. They come first in `pairs`."""
        return self.starts[0]

    def summarise(self, batches: Iterable[Tensor]) -> list[Summary]:
        """Return each image's best pair among those seen in training and among the unseen.

        `batches` yields scores [B, P]. There is one `Summary` for each threshold at which
        implausible unseen pairs are dropped, the first with none dropped. The summaries name pairs
        by their index among all A×O.
        """
        # Span 0 holds the seen pairs, and each later span holds one tier.
        spans = list(itertools.pairwise([0, *self.starts, len(self.pairs)]))
        best = [_best_in_each_span(scores, spans) for scores in batches]
        score = torch.cat([values for values, _ in best], 1).cpu().numpy()  # [spans, N]
        column = torch.cat([columns for _, columns in best], 1).cpu().numpy()
        pair = self.vocabulary.index(self.pairs)[column]
        # A level that keeps a tier keeps the more feasible ones too, so their best is carried down.
        for tier in range(len(spans) - 2, 0, -1):
            wins_tie = (score[tier + 1] == score[tier]) & (pair[tier + 1] < pair[tier])
            better = (score[tier + 1] > score[tier]) | wins_tie
            pair[tier] = np.where(better, pair[tier + 1], pair[tier])
            score[tier] = np.maximum(score[tier], score[tier + 1])
        return [Summary(score[0], pair[0], score[i], pair[i]) for i in range(1, len(spans))]

    def measure(self, summaries: list[Summary], labels: np.ndarray) -> list[Result]:
        """Return the seen and unseen accuracy, harmonic mean and AUC for each of `summaries`.

        A summary has every image's best seen and best unseen pair, where seen means that it occurs
        in training. `labels` [N, 2] are the images' true attributes and objects.
        """
        seen = self.vocabulary.grid("train").ravel()
        pairs = self.vocabulary.pairs_at(np.arange(len(seen)))
        return [
            measure(summary, self.vocabulary.index(labels), pairs, seen) for summary in summaries
        ]

    def add_unseen_bias(self, scores: Tensor, columns: Tensor, bias: float) -> Tensor:
        """Return the scores with `bias` added where their `columns` are unseen pairs.

        The result is in float64, where the bias does not round small probabilities into ties.
        """
        return scores.double() + bias * (columns >= self.seen_count).double()

    def top_k(self, scores: Tensor, level: int, bias: float, k: int) -> tuple[Tensor, Tensor]:
        """Return each image's k best scores and their columns, [B, k] each, from `scores` [B, P].

        `level` picks the threshold under which implausible pairs are dropped (0 drops none). `bias`
        is added to the pairs that do not occur in training.
        """
        seen_span = (0, self.seen_count)
        unseen_span = (self.starts[level], len(self.pairs))
        best_of_spans = [
            start + scores[:, start:stop].topk(min(k, stop - start)).indices
            for start, stop in (seen_span, unseen_span)
        ]
        columns = torch.cat(best_of_spans, 1)
        values = self.add_unseen_bias(scores.gather(1, columns), columns, bias)
        sorted_values, order = values.sort(dim=1, descending=True, stable=True)
        return sorted_values[:, :k], columns.gather(1, order[:, :k])


def from_grid(vocabulary: Vocabulary, grid: np.ndarray) -> Candidates:
    """Return the attribute-object pairs that the mask `grid` [A, O] marks, as candidates.

    The training pairs come first, and none is filtered out.
    """
    seen = vocabulary.grid("train")
    pairs = np.concatenate([np.argwhere(grid & seen), np.argwhere(grid & ~seen)])
    return Candidates(vocabulary, pairs, [int((grid & seen).sum())], [None])


def closed_world(vocabulary: Vocabulary, split: str) -> Candidates:
    """Return the closed world's candidates: the training pairs and the pairs of `split`."""
    return from_grid(vocabulary, vocabulary.grid("train", split))


def open_world(
    vocabulary: Vocabulary, feasibility: np.ndarray, thresholds: list[float]
) -> Candidates:
    """Return all A×O attribute-object pairs as candidates, ordered for filtering.

    The training pairs come first, and then the others, grouped by the rising `thresholds`. Filter
    level t drops the unseen pairs whose plausibility score in `feasibility` [A, O] is under
    `thresholds[t - 1]`. Level 0 drops none.
    """
    unseen = vocabulary.unseen()
    tiers = np.searchsorted(thresholds, feasibility[tuple(unseen.T)], side="right")
    order = np.argsort(tiers, kind="stable")
    starts = len(vocabulary.seen) + np.searchsorted(tiers[order], np.arange(len(thresholds) + 1))
    pairs = np.concatenate([vocabulary.seen, unseen[order]])
    return Candidates(vocabulary, pairs, starts.tolist(), [None, *thresholds])


def can_filter(vocabulary: Vocabulary) -> bool:
    """Return whether val has at least `ENOUGH_PAIRS` pairs that do not occur in training.

    With fewer, a threshold for dropping implausible pairs that is chosen on val would drop too many
    real ones.
    """
    return len(vocabulary.unseen("val")) >= ENOUGH_PAIRS


def even_thresholds(
    vocabulary: Vocabulary, feasibility: np.ndarray, may_drop: float
) -> list[float]:
    """Return evenly spaced thresholds to try for dropping implausible unseen pairs.

    `feasibility` [A, O] is each pair's plausibility, and unseen means absent from training. The
    thresholds run from just above the lowest unseen score to where the share `may_drop` of val's
    unseen pairs would be dropped. Without that bound, a val split with a few dozen unseen pairs
    picks a threshold that suits them by luck and drops true pairs of other splits. A share of 1 is
    the field's practice, and runs up to the highest score of all unseen pairs.
    """
    unseen = feasibility[tuple(vocabulary.unseen().T)]
    unseen_in_val = feasibility[tuple(vocabulary.unseen("val").T)]
    lowest = unseen.min()
    if may_drop == 1:
        highest = unseen.max()
    else:
        highest = np.quantile(unseen_in_val, may_drop, method="lower")
    return np.linspace(float(lowest), float(highest), THRESHOLDS + 1)[1:].tolist()


def _best_in_each_span(scores: Tensor, spans: list[tuple[int, int]]) -> tuple[Tensor, Tensor]:
    """Return the best of `scores` [B, P] in each span of columns, and its column: [spans, B] each.

    An empty span has the score −∞.
    """
    values = scores.new_full((len(spans), len(scores)), -torch.inf)
    columns = torch.zeros_like(values, dtype=torch.long)
    for index, (start, stop) in enumerate(spans):
        if stop > start:
            values[index], column_in_span = row_maxima(scores[:, start:stop])
            columns[index] = start + column_in_span
    return values, columns


def row_maxima(scores: Tensor, without: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return each row's highest score and its column, [B] each, like a faster `scores.max(1)`.

    The columns listed in `without` count as −∞. A tie goes to the first column, and NaN wins.
    """

    def masked(rows: Tensor) -> Tensor:
        """Return the rows with −∞ in the columns that are left out."""
        return rows if without is None else rows.index_fill(1, without, -torch.inf)

    if scores.device.type != "cpu" or scores.element_size() < 4:
        return masked(scores).max(1)
    # On the CPU, NumPy vectorises this search and torch does not.
    values = []
    columns = []
    rows_per_chunk = max(1, SCORES_PER_CHUNK // scores.shape[1])
    for chunk in scores.split(rows_per_chunk):
        rows = masked(chunk)
        best_columns = torch.from_numpy(rows.numpy().argmax(1))
        columns.append(best_columns)
        values.append(rows.gather(1, best_columns[:, None])[:, 0])
    return torch.cat(values), torch.cat(columns)
