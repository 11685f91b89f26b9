"""The params of CoFAD's clusters. A method whose params derive from these is given clusters."""

from collections.abc import Collection
from typing import Annotated, ClassVar, Self

from pydantic import Field, StrictBool

from czsl.errors import CzslError
from czsl.schema import Auto, Block, Count, Number
from czsl.vocabulary import Vocabulary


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


def check_eta(eta: int, shape: tuple[int, ...]) -> None:
    if eta > min(shape):
        raise CzslError(
            f"cofad.eta is {eta}, but {shape[0]} attributes and {shape[1]} objects "
            f"allow at most {min(shape)} clusters. Set it to {min(shape)} or less."
        )
