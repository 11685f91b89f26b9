"""Linear discriminant analysis in which a pair's mean is an attribute's effect plus an object's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.errors import CzslError
from czsl.layers.similarity import pair_sum
from czsl.parts import Parts

HELD_OUT = 5  # one training image in so many sets the temperature


class AdditiveGaussian(nn.Module):
    """x ~ N(m_a + m_o, Σ), which gives an unseen pair a mean too. It is fitted in closed form."""

    def __init__(self, shape: tuple[int, int], width: int) -> None:
        super().__init__()
        self.sizes = list(shape)
        self.weight = nn.Buffer(torch.zeros(sum(shape), width))  # the rows are Σ⁻¹ m
        self.offsets = nn.Buffer(torch.zeros(shape))  # -½ (m_a + m_o)ᵀ Σ⁻¹ (m_a + m_o)

    def rescale(self, features: Parts) -> Tensor:
        """[B, D], with each part at a mean square of 1: the tails are not Gaussian."""
        return features.map(lambda x: F.normalize(x, dim=1) * x.shape[1] ** 0.5).joined()

    def forward(self, features: Parts, pairs: Tensor) -> Tensor:
        """[B, P]: log-likelihoods, up to a constant for each image."""
        a, o = F.linear(self.rescale(features), self.weight).split(self.sizes, dim=1)
        return pair_sum(a, o, pairs) + self.offsets[pairs[:, 0], pairs[:, 1]]

    def fit(self, features: Parts, labels: Tensor, shrinkage: float) -> None:
        """From standardised features of N images and their pairs [N, 2].

        Gaussian likelihoods in thousands of dimensions are far too sure of themselves. So a fit
        on most of the images is tried on the rest, and the best temperature there is kept.
        """
        seen, targets = labels.unique(dim=0, return_inverse=True)
        held = torch.arange(len(labels), device=labels.device) % HELD_OUT == 0
        self.solve(features.map(lambda x: x[~held]), labels[~held], shrinkage)
        logits = self(features.map(lambda x: x[held]), seen)
        scales = torch.logspace(-3, 0, 31).tolist()
        scale = min(scales, key=lambda s: F.cross_entropy(s * logits, targets[held]).item())
        self.solve(features, labels, shrinkage)
        self.weight.mul_(scale)
        self.offsets.mul_(scale)

    def solve(self, parts: Parts, labels: Tensor, shrinkage: float) -> None:
        features = self.rescale(parts)
        design = torch.cat([F.one_hot(labels[:, i], n) for i, n in enumerate(self.sizes)], 1).to(
            features
        )
        # A ridge of one image settles what attributes and objects could trade between them.
        means = _solve(design.T @ design, 1.0, design.T @ features)  # [A+O, D]
        residuals = features - design @ means
        weight = _solve(residuals.T @ residuals / len(features), shrinkage, means.T).T
        products, a = means @ weight.T, self.sizes[0]
        squares = products.diagonal()
        self.weight.copy_(weight)
        self.offsets.copy_(-(squares[:a, None] + squares[a:]) / 2 - products[:a, a:])


def _solve(gram: Tensor, ridge: float, right: Tensor) -> Tensor:
    gram.diagonal().add_(ridge)
    factor, failed = torch.linalg.cholesky_ex(gram)
    if failed:
        raise CzslError("The features' covariance cannot be inverted. Raise fusion.shrinkage.")
    return torch.cholesky_solve(right, factor)
