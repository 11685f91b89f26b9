"""Fits linear discriminant analysis in which a pair's mean is the sum of its primitives' effects.

D is the width of an image's features, with all of their parts joined.
"""

from collections.abc import Callable, Iterable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.parts import Parts
from czsl.errors import CzslError
from czsl.layers.similarity import pair_sum

HELD_OUT = 5  # every fifth training image is held out, to choose the temperature
MAX_TEMPERATURE_IMAGES = 20_000  # if more than these are held out, only a sample is scored
BLOCK = 1024  # columns of XᵀX that are computed at once

Batch = tuple[Parts, Tensor]  # standardised features, and their pairs [B, 2]


class Moments:
    """Accumulates the counts, sums and products that the fit needs from any number of images."""

    def __init__(self, shape: list[int], like: Tensor) -> None:
        """Create zeroed pair counts [A, O], feature sums [A+O, D] and products XᵀX [D, D].

        `shape` has the numbers of attributes and objects. `like` [A+O, D] gives the width, type and
        device.
        """
        self.counts = like.new_zeros(shape)  # [A, O]
        self.sums = torch.zeros_like(like)  # [A+O, D]: the sum over each primitive's images
        self.products = like.new_zeros(like.shape[1], like.shape[1])  # XᵀX

    def add(self, x: Tensor, labels: Tensor) -> None:
        """Add features `x` [B, D] to the running pair counts, per-label sums and XᵀX.

        `labels` [B, 2] has each image's attribute and object index. XᵀX is symmetric, and only its
        lower triangle is complete.
        """
        a, o = labels.T
        self.counts.index_put_((a, o), x.new_ones(len(x)), accumulate=True)
        self.sums.index_add_(0, a, x).index_add_(0, o + len(self.counts), x)
        columns = x.T.contiguous()
        for start in range(0, len(columns), BLOCK):
            block = slice(start, start + BLOCK)
            self.products[start:, block] += F.linear(columns[start:], columns[block])


class AdditiveGaussian(nn.Module):
    """Models features as x ~ N(m_a + m_o, Σ), which gives an unseen pair a mean too.

    It is fitted in closed form.
    """

    def __init__(self, shape: tuple[int, int], width: int) -> None:
        super().__init__()
        self.sizes = list(shape)
        self.weight = nn.Buffer(torch.zeros(sum(shape), width))  # the rows are Σ⁻¹ m
        self.offsets = nn.Buffer(torch.zeros(shape))  # -½ (m_a + m_o)ᵀ Σ⁻¹ (m_a + m_o)

    def rescale(self, features: Parts) -> Tensor:
        """Scale each image's feature vectors to a mean square of 1, and concatenate them: [B, D].

        Each named array of `features` is scaled separately. Without that, the features' tails are
        not Gaussian.
        """
        return features.map(lambda x: F.normalize(x, dim=1) * x.shape[1] ** 0.5).joined()

    def forward(self, features: Parts, pairs: Tensor) -> Tensor:
        """Return the log-likelihoods [B, P] of `pairs` [P, 2], up to a constant for each image."""
        return self._logits(self.rescale(features), pairs)

    def _logits(self, x: Tensor, pairs: Tensor) -> Tensor:
        """Return the Gaussian log-likelihoods [B, P] of features `x` [B, D] under `pairs` [P, 2].

        `x` must already have been through `rescale`. A constant for each image is left out.
        """
        a, o = F.linear(x, self.weight).split(self.sizes, dim=1)
        return pair_sum(a, o, pairs) + self.offsets[pairs[:, 0], pairs[:, 1]]

    def fit(self, batches: Callable[[], Iterable[Batch]], shrinkage: float) -> None:
        """Fit the Gaussian classifier's means, covariance and temperature, in place.

        It makes two passes over `batches()`. Gaussian likelihoods in thousands of dimensions are
        overconfident, so a first fit leaves out every fifth image, and the temperature with the
        lowest cross-entropy on those is applied to the final fit on all images. `shrinkage` is
        added to the covariance's diagonal.
        """
        moments = Moments(self.sizes, self.weight)
        seen = torch.zeros_like(self.offsets)  # [A, O]
        for x, labels, held_out in self._with_held_out_mask(batches()):
            moments.add(x[~held_out], labels[~held_out])
            seen[labels[:, 0], labels[:, 1]] = 1
        self.solve(moments, shrinkage)

        seen_pairs = seen.nonzero()
        column_of_pair = (seen.flatten().long().cumsum(0) - 1).view_as(seen)
        stride = 1 + int(moments.counts.sum()) // ((HELD_OUT - 1) * MAX_TEMPERATURE_IMAGES)
        scales = torch.logspace(-3, 0, 31).tolist()  # inverse temperatures
        losses = seen.new_zeros(len(scales))
        for x, labels, held_out in self._with_held_out_mask(batches()):
            moments.add(x[held_out], labels[held_out])
            logits = self._logits(x[held_out][::stride], seen_pairs)
            a, o = labels[held_out][::stride].T
            targets = column_of_pair[a, o]
            losses += torch.stack(
                [F.cross_entropy(scale * logits, targets, reduction="sum") for scale in scales]
            )
        self.solve(moments, shrinkage)
        best_scale = scales[int(losses.argmin())]
        self.weight.mul_(best_scale)
        self.offsets.mul_(best_scale)

    def _with_held_out_mask(
        self, batches: Iterable[Batch]
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield each batch's rescaled features [B, D], pairs [B, 2] and held-out mask [B].

        The mask marks every fifth image, counted across batches, for choosing the temperature.
        """
        start = 0
        for features, labels in batches:
            stop = start + len(labels)
            image_numbers = torch.arange(start, stop, device=labels.device)
            yield self.rescale(features), labels, image_numbers % HELD_OUT == 0
            start = stop

    def solve(self, moments: Moments, shrinkage: float) -> None:
        """Set the Gaussian classifier's `weight` and `offsets` from accumulated statistics.

        A pair's mean is an attribute vector plus an object vector, fitted by least squares to the
        counts and sums in `moments`. All pairs share one covariance, with `shrinkage` added to its
        diagonal. No temperature is applied.
        """
        counts = moments.counts
        a = self.sizes[0]  # the number of attributes, whose rows come first
        cooccurrences = torch.cat([counts.sum(1), counts.sum(0)]).diag()  # [A+O, A+O]
        cooccurrences[:a, a:] = counts
        cooccurrences[a:, :a] = counts.T
        # A vector could be added to all attributes and taken from all objects without changing any
        # pair's mean. A ridge worth one image makes the solution unique.
        means = _solve_ridge(cooccurrences, 1.0, moments.sums)  # [A+O, D]
        # This equals the residuals' products, since (cooccurrences + I) means = sums.
        scatter = moments.products.addmm((moments.sums + means).T, means, alpha=-1)
        covariance = scatter.div_(counts.sum().clamp(min=1))
        weight = _solve_ridge(covariance, shrinkage, means.T).T
        products = means @ weight.T  # [A+O, A+O]: mᵀ Σ⁻¹ m for any two primitives
        squares = products.diagonal()
        self.weight.copy_(weight)
        self.offsets.copy_(-(squares[:a, None] + squares[a:]) / 2 - products[:a, a:])


def _solve_ridge(gram: Tensor, ridge: float, right: Tensor) -> Tensor:
    """Return (gram + ridge I)⁻¹ right. Only `gram`'s lower triangle counts, and it is altered."""
    gram.diagonal().add_(ridge)
    factor, failed = torch.linalg.cholesky_ex(gram)
    if failed:
        raise CzslError("The features' covariance cannot be inverted. Raise fusion.shrinkage.")
    return torch.cholesky_solve(right, factor)
