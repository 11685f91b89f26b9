"""A pair's prototype as a linear map of its two primitives' prototypes."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn

from czsl.layers.similarity import pair_sum


class Composition(nn.Linear):
    """DPJL's Eq. 18. It is a term for each attribute plus one for each object."""

    def __init__(self, dim: int) -> None:
        super().__init__(2 * dim, dim)

    def cosines(
        self, attributes: Tensor, objects: Tensor, pairs: Tensor
    ) -> Callable[[Tensor], Tensor]:
        """A function from features [B, d] to cosines [B, P], which never builds the [P, d]."""
        left, right = self.weight.chunk(2, dim=1)
        a, o = F.linear(attributes, left, self.bias), F.linear(objects, right)
        squares = a.square().sum(1)[:, None] + o.square().sum(1) + 2 * a @ o.T  # [A, O]
        picked = squares.flatten().index_select(0, pairs[:, 0] * len(o) + pairs[:, 1])
        inverse_norms = picked.clamp(min=1e-12).rsqrt()

        def cosine(features: Tensor) -> Tensor:
            unit = F.normalize(features, dim=1)
            return pair_sum(unit @ a.T, unit @ o.T, pairs) * inverse_norms

        return cosine
