"""Test-time adaptation: which unseen pairs exist, judged from a split's unlabelled images."""

from collections.abc import Iterator

import torch
from torch import Tensor

from czsl.evaluation.candidates import Candidates
from czsl.evaluation.protocol import Scores

ROUNDS = 3
HEAD_START = 2.0  # added to unseen pairs' log-scores while counting, since models favour seen ones
HALF_SURE = 5.0  # confident images at which a pair is taken to be as likely real as not
FLOOR = 0.05  # so that no pair is ruled out
STRENGTH = 0.5


def adapted(scores: Scores, everything: Candidates) -> Scores:
    """Log `scores`, with a log prior on the open world's unseen pairs. It is handed no label.

    A closed world names the pairs that exist, so its scores stay as they are.
    """

    def stream(candidates: Candidates, split: str) -> Iterator[Tensor]:
        if candidates is not everything:
            return scores(candidates, split)
        unseen = (torch.arange(len(everything.pairs)) >= everything.seen_count).float()
        prior = torch.zeros_like(unseen)
        for _ in range(ROUNDS):
            shift, evidence = prior + HEAD_START * unseen, torch.full_like(unseen, FLOOR)
            for batch in scores(everything, split):
                # Squared, so that many faint votes count for less than one clear image.
                evidence += (batch + shift.to(batch)).softmax(1).square().sum(0).cpu()
            prior = STRENGTH * unseen * (evidence / (evidence + HALF_SURE)).log()
        return (batch + prior.to(batch) for batch in scores(everything, split))

    return stream
