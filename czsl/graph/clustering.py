"""The params of CoFAD's clusters. A method whose params derive from these is given clusters."""

from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, StrictBool

from czsl.config.schema import Auto, Block, Count, Number
from czsl.data.vocabulary import Vocabulary
from czsl.errors import CzslError


class ClusteringPreset(Block):
    eta: Count = 4


class Clustering(Block):
    Preset: ClassVar[type[Block]] = ClusteringPreset
    eta: Auto | Count = "auto"
    fuzziness: Annotated[Number, Field(gt=1)] = 2.0
    feasibility: StrictBool = True

    def fitted(self, vocabulary: Vocabulary, automatic: Collection[str]) -> Self:
        if "eta" not in automatic:
            return self
        return self.model_copy(update={"eta": min(int(self.eta), *vocabulary.shape)})

    def inputs(self, vocabulary: Vocabulary, feasibility: np.ndarray, seed: int) -> dict[str, Any]:
        from czsl.graph.clusters import cluster  # with scikit-learn, which is slow to import

        weights = feasibility if self.feasibility else vocabulary.grid("train")
        return vars(cluster(weights, int(self.eta), self.fuzziness, seed))


def check_eta(eta: int, shape: tuple[int, ...]) -> None:
    if eta > min(shape):
        raise CzslError(
            f"cofad.eta is {eta}, but {shape[0]} attributes and {shape[1]} objects "
            f"allow at most {min(shape)} clusters. Set it to {min(shape)} or less."
        )


def eigen_gap(arrays: dict[str, np.ndarray]) -> float:
    """Eq. 6, from the fields of `Clusters`."""
    eta = arrays["memberships"].shape[1]
    return float(arrays["eigenvalues"][eta] - arrays["eigenvalues"][eta - 1])
