"""Composes a pair's prototype as a linear map of its attribute's and its object's prototypes."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn

from czsl.layers.similarity import pair_sum


class Composition(nn.Linear):
    """Maps an attribute's and an object's prototypes to their pair's prototype (DPJL's Eq. 18).

    The map is linear, so its result is a term for the attribute plus a term for the object.
    """

    def __init__(self, dim: int) -> None:
        super().__init__(2 * dim, dim)

    def cosines(
        self, attributes: Tensor, objects: Tensor, pairs: Tensor
    ) -> Callable[[Tensor], Tensor]:
        """Return a function from image features [B, d] to their cosines [B, P] with each pair.

        A pair's vector is this layer's linear map of its attribute's row of `attributes` [A, d] and
        its object's row of `objects` [O, d], which `pairs` [P, 2] indexes. Those vectors [P, d] are
        never built.
        """
        attribute_weight, object_weight = self.weight.chunk(2, dim=1)
        a = F.linear(attributes, attribute_weight, self.bias)
        o = F.linear(objects, object_weight)
        squared_norms = a.square().sum(1)[:, None] + o.square().sum(1) + 2 * a @ o.T  # [A, O]
        pair_indices = pairs[:, 0] * len(o) + pairs[:, 1]
        inverse_norms = (
            squared_norms.flatten().index_select(0, pair_indices).clamp(min=1e-12).rsqrt()
        )

        def cosine(features: Tensor) -> Tensor:
            """Return the cosines [B, P] of `features` [B, d] with the pairs' prototypes."""
            unit = F.normalize(features, dim=1)
            return pair_sum(unit @ a.T, unit @ o.T, pairs) * inverse_norms

        return cosine
