"""The weights of several experts' scores, fitted on images that none of them has seen."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

RIVALS = 64  # of an image's true pair. The candidates below these have next to no probability.
SPREAD = 0.2  # of a weight around its prior, which so decides where there are few images


def weights(batches: Iterable[tuple[Tensor, Tensor]], seen: Tensor, prior: Tensor) -> Tensor:
    """[E], from scores [B, P, E], the true columns [B], and which candidates are `seen` [P].

    They maximise the posterior of a softmax over the weighted sum. A bias for the seen pairs is
    fitted beside them and dropped, since the evaluation sweeps its own.
    """
    from scipy import optimize, special  # slow to import, and prediction needs neither

    leads = []  # [B, rivals, E+1]: by how much each rival beats the true pair
    for scores, truth in batches:
        ranking = (scores @ prior).scatter(1, truth[:, None], -torch.inf)
        rivals = ranking.topk(min(RIVALS, len(seen) - 1)).indices
        columns = torch.cat([truth[:, None], rivals], 1)
        own = scores.gather(1, columns[..., None].expand(-1, -1, len(prior)))
        own = torch.cat([own, seen[columns][..., None].to(own)], 2)
        leads.append((own - own[:, :1]).cpu().double().numpy())
    lead, start = np.concatenate(leads), np.append(prior.cpu().numpy(), 0)
    if not np.isfinite(lead).all():
        return prior  # the evaluation says what to do about such scores
    precision = np.append(np.full(len(prior), SPREAD**-2), 0.1)

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        logs, pull = special.log_softmax(lead @ w, axis=1), precision * (w - start)
        return pull @ (w - start) / 2 - logs[:, 0].sum(), pull + np.tensordot(np.exp(logs), lead)

    bounds = [(0, None)] * len(prior) + [(None, None)]
    best = optimize.minimize(loss, start, jac=True, bounds=bounds).x
    return torch.from_numpy(best[:-1]).to(prior)
