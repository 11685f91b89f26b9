"""Linear discriminant analysis in which a pair's mean is an attribute's effect plus an object's."""

from collections.abc import Callable, Iterable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.parts import Parts
from czsl.errors import CzslError
from czsl.layers.similarity import pair_sum

HELD_OUT = 5  # one training image in so many sets the temperature
MOST_TRIED = 20_000  # of those

Batch = tuple[Parts, Tensor]  # standardised features, and their pairs [B, 2]


class Moments:
    """All that the fit needs of any number of images."""

    def __init__(self, shape: list[int], like: Tensor) -> None:
        self.counts = like.new_zeros(shape)  # [A, O]
        self.sums = torch.zeros_like(like)  # [A+O, D]: of each primitive's images
        self.products = like.new_zeros(like.shape[1], like.shape[1])  # XᵀX

    def add(self, x: Tensor, labels: Tensor) -> None:
        a, o = labels.T
        self.counts.index_put_((a, o), x.new_ones(len(x)), accumulate=True)
        self.sums.index_add_(0, a, x).index_add_(0, o + len(self.counts), x)
        self.products.addmm_(x.T, x)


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
        return self._logits(self.rescale(features), pairs)

    def _logits(self, x: Tensor, pairs: Tensor) -> Tensor:
        a, o = F.linear(x, self.weight).split(self.sizes, dim=1)
        return pair_sum(a, o, pairs) + self.offsets[pairs[:, 0], pairs[:, 1]]

    def fit(self, batches: Callable[[], Iterable[Batch]], shrinkage: float) -> None:
        """In two passes over the training images.

        Gaussian likelihoods in thousands of dimensions are far too sure of themselves. So a fit
        on most of the images is tried on the rest, and the best temperature there is kept.
        """
        moments, seen = Moments(self.sizes, self.weight), torch.zeros_like(self.offsets)
        for x, labels, held in self._marked(batches()):
            moments.add(x[~held], labels[~held])
            seen[labels[:, 0], labels[:, 1]] = 1
        self.solve(moments, shrinkage)

        pairs, places = seen.nonzero(), (seen.flatten().long().cumsum(0) - 1).view_as(seen)
        stride = 1 + int(moments.counts.sum()) // ((HELD_OUT - 1) * MOST_TRIED)
        scales = torch.logspace(-3, 0, 31).tolist()
        losses = seen.new_zeros(len(scales))
        for x, labels, held in self._marked(batches()):
            moments.add(x[held], labels[held])
            logits, (a, o) = self._logits(x[held][::stride], pairs), labels[held][::stride].T
            losses += torch.stack(
                [F.cross_entropy(s * logits, places[a, o], reduction="sum") for s in scales]
            )
        self.solve(moments, shrinkage)
        for buffer in (self.weight, self.offsets):
            buffer.mul_(scales[int(losses.argmin())])

    def _marked(self, batches: Iterable[Batch]) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Rescaled features, their pairs, and which of them are held out."""
        start = 0
        for features, labels in batches:
            place = torch.arange(start, start := start + len(labels), device=labels.device)
            yield self.rescale(features), labels, place % HELD_OUT == 0

    def solve(self, moments: Moments, shrinkage: float) -> None:
        counts, a = moments.counts, self.sizes[0]
        together = torch.cat([counts.sum(1), counts.sum(0)]).diag()  # [A+O, A+O]
        together[:a, a:], together[a:, :a] = counts, counts.T
        # A ridge of one image settles what attributes and objects could trade between them.
        means = _solve(together, 1.0, moments.sums)  # [A+O, D]
        # The residuals' products, since (together + 1) means = sums.
        scatter = moments.products.addmm((moments.sums + means).T, means, alpha=-1)
        weight = _solve(scatter.div_(counts.sum().clamp(min=1)), shrinkage, means.T).T
        products = means @ weight.T
        squares = products.diagonal()
        self.weight.copy_(weight)
        self.offsets.copy_(-(squares[:a, None] + squares[a:]) / 2 - products[:a, a:])


def _solve(gram: Tensor, ridge: float, right: Tensor) -> Tensor:
    gram.diagonal().add_(ridge)
    factor, failed = torch.linalg.cholesky_ex(gram)
    if failed:
        raise CzslError("The features' covariance cannot be inverted. Raise fusion.shrinkage.")
    return torch.cholesky_solve(right, factor)
