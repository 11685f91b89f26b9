"""Adapts scores at test time, by judging from unlabelled images which unseen pairs exist."""

from collections.abc import Iterator

import torch
from torch import Tensor

from czsl.evaluation.candidates import Candidates
from czsl.evaluation.protocol import Scores

ROUNDS = 3  # of counting the evidence and updating the prior
HEAD_START = 2.0  # added to unseen pairs' log-scores while counting, since models favour seen ones
HALF_SURE = 5.0  # with this many confident images, a pair is taken to be as likely real as not
FLOOR = 0.05  # the evidence with which every pair starts, so that none is ruled out
STRENGTH = 0.5  # the weight of the log prior


def with_adapted_prior(scores: Scores, everything: Candidates) -> Scores:
    """Wrap `scores` to add a log prior, estimated from unlabelled images, to unseen pairs.

    `scores` must give log-scale scores. The prior of a pair not seen in training grows with the
    number of the split's images that seem to show it. It is added only when the candidates are
    `everything`, the set of all pairs. Any other set already lists the pairs that exist, so its
    scores stay as they are.
    """

    def stream(candidates: Candidates, split: str) -> Iterator[Tensor]:
        """Return the split's scores in batches [B, P], with a log prior on unseen pairs.

        The prior is estimated from the scores themselves, and is added only if `candidates` is the
        set of all pairs.
        """
        if candidates is not everything:
            return scores(candidates, split)
        unseen = (torch.arange(len(everything.pairs)) >= everything.seen_count).float()
        prior = torch.zeros_like(unseen)
        for _ in range(ROUNDS):
            shift = prior + HEAD_START * unseen
            evidence = torch.full_like(unseen, FLOOR)
            for batch in scores(everything, split):
                # Squared, so that many faint votes count for less than one clear image.
                evidence += (batch + shift.to(batch)).softmax(1).square().sum(0).cpu()
            prior = STRENGTH * unseen * (evidence / (evidence + HALF_SURE)).log()
        return (batch + prior.to(batch) for batch in scores(everything, split))

    return stream
