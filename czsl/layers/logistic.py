"""Fits logistic regressions to many wide features in few passes over them."""

import torch
import torch.nn.functional as F
from torch import Tensor

PRINCIPAL_AXES = 256  # along which the problem is rescaled
SAMPLE = 4096  # at most so many rows give those axes
CURVATURE = 0.02  # of the loss in a logit; a rough value, on which only the speed depends
MAX_STEPS = 500


def fit(features: Tensor, targets: Tensor, sizes: list[int], c: float) -> tuple[Tensor, Tensor]:
    """Return the weights [K, w] and biases [K] of several softmax regressions, one after another.

    `features` is [N, w], and `targets` [N, R] has each row's class in each of R regressions. Their
    numbers of classes, `sizes`, add up to K, and every class must occur. The objective is that of
    scikit-learn's `LogisticRegression(C=c)`. The regressions share each pass over the features.
    """
    count, width = features.shape
    # scikit-learn gives two classes one weight vector, whose penalty is that of two with half of C.
    penalties = [(2 if size == 2 else 1) / (c * count) for size in sizes for _ in range(size)]
    penalty = features.new_tensor(penalties)[:, None]
    axes, scales = _preconditioner(features, 1 / (c * count))
    if features.is_cpu and features.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        features = features.to_mkldnn()  # oneDNN is several times faster for so few classes
    free = penalty.new_zeros(sum(sizes), width + 1, requires_grad=True)

    def weights_and_biases() -> tuple[Tensor, Tensor]:
        """Return the weights and biases for which the free parameters stand."""
        rows = free[:, :-1]
        weights = scales[-1] * rows + (rows @ axes * (scales - scales[-1])) @ axes.T
        return weights, free[:, -1] / CURVATURE**0.5

    def objective() -> Tensor:
        """Return the penalised mean loss, and leave its gradient in the free parameters."""
        optimizer.zero_grad()
        weights, biases = weights_and_biases()
        logits = F.linear(features, weights, biases).to_dense().split(sizes, 1)
        loss = sum(map(F.cross_entropy, logits, targets.T), (penalty * weights**2).sum() / 2)
        loss.backward()
        return loss

    tolerance = 10 * torch.finfo(features.dtype).eps
    optimizer = torch.optim.LBFGS(
        [free],
        max_iter=MAX_STEPS,
        tolerance_grad=tolerance,
        tolerance_change=tolerance,
        line_search_fn="strong_wolfe",
    )
    optimizer.step(objective)
    weights, biases = weights_and_biases()
    return weights.detach(), biases.detach()


def _preconditioner(features: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """Return the centred features' principal axes [w, k], and a step size [k] along each.

    A tower's features vary thousands of times more along a few axes than along the rest, which
    costs L-BFGS many steps. These sizes make the loss about equally curved along all.
    """
    sample = features[:: -(-len(features) // SAMPLE)]
    _, singular_values, axes = torch.svd_lowrank(sample, min(PRINCIPAL_AXES, *sample.shape), 1)
    return axes, (penalty + CURVATURE * singular_values**2 / len(sample)).rsqrt()
