"""Fits the weights of E experts' scores, on images that none of the experts was trained on."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

# An image's true pair is compared with this many of the best wrong ones. The candidates below
# those have next to no probability.
RIVALS = 64
# The standard deviation of a weight around its prior. With few images, the prior decides.
PRIOR_STD = 0.2
# The images of one pair favour the same weights, so they count as at most this many on average.
# Otherwise a few large pairs would outweigh the prior, and the weights would suit those alone.
IMAGES_PER_PAIR = 10


def weights(batches: Iterable[tuple[Tensor, Tensor]], seen: Tensor, prior: Tensor) -> Tensor:
    """Fit and return the non-negative weights [E] for summing the scores of E classifiers.

    `batches` yields the scores [B, P, E] of P candidate pairs and each image's true column [B], and
    `seen` [P] marks the training pairs. The weights maximise the posterior of a softmax over the
    weighted sum, under a Gaussian prior around `prior` [E]. A bias for the training pairs is fitted
    too but not returned, since the evaluation chooses its own.
    """
    from scipy import optimize, special  # slow to import, and prediction needs neither

    batch_margins = []
    true_pairs: set[int] = set()
    for scores, true_columns in batches:
        true_pairs.update(true_columns.tolist())
        ranking = (scores @ prior).scatter(1, true_columns[:, None], -torch.inf)
        rivals = ranking.topk(min(RIVALS, len(seen) - 1)).indices
        columns = torch.cat([true_columns[:, None], rivals], 1)
        expert_scores = scores.gather(1, columns[..., None].expand(-1, -1, len(prior)))
        is_seen = seen[columns][..., None].to(expert_scores)  # its weight is the bias
        terms = torch.cat([expert_scores, is_seen], 2)
        batch_margins.append((terms - terms[:, :1]).cpu().double().numpy())
    # [N, 1+rivals, E+1]: by how much each candidate beats the true pair, which comes first.
    margins = np.concatenate(batch_margins)
    if not np.isfinite(margins).all():
        return prior  # the evaluation will report such scores, and say what to do
    prior_mean = np.append(prior.cpu().numpy(), 0)
    design_effect = max(1, len(margins) / (IMAGES_PER_PAIR * len(true_pairs)))
    precision = design_effect * np.append(np.full(len(prior), PRIOR_STD**-2), 0.1)

    def loss_and_gradient(w: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log posterior of the weights and bias [E+1], and its gradient."""
        log_probabilities = special.log_softmax(margins @ w, axis=1)
        prior_gradient = precision * (w - prior_mean)
        loss = prior_gradient @ (w - prior_mean) / 2 - log_probabilities[:, 0].sum()
        return loss, prior_gradient + np.tensordot(np.exp(log_probabilities), margins)

    bounds = [(0, None)] * len(prior) + [(None, None)]
    best = optimize.minimize(loss_and_gradient, prior_mean, jac=True, bounds=bounds).x
    return torch.from_numpy(best[:-1]).to(prior)
