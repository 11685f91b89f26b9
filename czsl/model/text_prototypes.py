"""Text prototypes from frozen features: as they are, or with the residuals of `heads` tuning."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.text import TextTower
from czsl.compute.runtime import Runtime
from czsl.data.vocabulary import Vocabulary
from czsl.errors import CzslError
from czsl.features import text_features

CHUNK = 16_384


@dataclass(frozen=True)
class FrozenText:
    """Unit-length features, on the device."""

    prompts: Tensor  # [A+O, d]
    words: Tensor  # [A+O, d]
    pairs: Callable[[Tensor], Tensor]  # [P, 2] → a new tensor [P, d]
    lengths: Tensor | None = None  # [A+O]: of the words, before scaling, if known

    @classmethod
    def encode(cls, tower: TextTower, vocabulary: Vocabulary, runtime: Runtime) -> Self:
        """Encode the primitives now, and pairs whenever they are asked for, with no cache."""
        encoder = text_features.PromptEncoder(tower, runtime)
        return cls(**encoder.primitives(vocabulary), pairs=partial(encoder.pairs, vocabulary))


class CachedText(nn.Module):
    def __init__(
        self, frozen: FrozenText, sizes: tuple[int, int], branches: tuple[str, ...], learn: bool
    ) -> None:
        super().__init__()
        self.frozen, self.sizes, self.branches = frozen, list(sizes), branches
        attributes, objects = frozen.prompts.split(self.sizes)
        self.primitives = {"attributes": attributes, "objects": objects}
        # A pair's residual is a term for its attribute plus one for its object.
        like = {**self.primitives, "pairs": frozen.prompts}
        self.residuals = nn.ParameterDict({b: torch.zeros_like(like[b]) for b in branches if learn})

    def forward(self, pairs: Tensor) -> dict[str, Tensor]:
        return {
            b: self._pairs(pairs) if b == "pairs" else self._primitives(b) for b in self.branches
        }

    def _primitives(self, branch: str) -> Tensor:
        return F.normalize(self.primitives[branch] + self.residuals.get(branch, 0), dim=1)

    def _pairs(self, pairs: Tensor) -> Tensor:
        features = self.frozen.pairs(pairs)
        if "pairs" not in self.residuals:
            return features
        a, o = self.residuals["pairs"].split(self.sizes)

        def shifted(rows: slice) -> Tensor:
            terms = a.index_select(0, pairs[rows, 0]) + o.index_select(0, pairs[rows, 1])
            return F.normalize(features[rows] + terms, dim=1)

        if torch.is_grad_enabled():
            return shifted(slice(None))
        for start in range(0, len(pairs), CHUNK):  # in place: the open world is near a gigabyte
            features[start : start + CHUNK] = shifted(slice(start, start + CHUNK))
        return features


MOST_BYTES = 2**27  # of pair prototypes: MIT-States' on ViT-L/14 fit, and C-GQA's do not


def prototype_arrays(
    text: Mapping[str, Tensor],
    pairs: np.ndarray,
    frozen: "FrozenText | SavedText",
    vocabulary: Vocabulary,
) -> dict[str, Tensor]:
    """From the prototypes of all A×O `pairs`, in any order. Empty if they are too large to keep."""
    kept = {**text, "words": frozen.words, "prompts": frozen.prompts}
    if frozen.lengths is not None:
        kept["lengths"] = frozen.lengths
    if "pairs" in text:
        if text["pairs"].nbytes > MOST_BYTES:
            return {}
        kept["pairs"] = text["pairs"].cpu()[np.argsort(vocabulary.index(pairs))]
    return {name: tensor.cpu() for name, tensor in kept.items()}


class SavedText(nn.Module):
    def __init__(self, arrays: dict[str, Tensor], vocabulary: Vocabulary, device: torch.device):
        super().__init__()
        self.prototypes = {name: array.to(device) for name, array in arrays.items()}
        self.words, self.prompts = self.prototypes.pop("words"), self.prototypes.pop("prompts")
        self.lengths = self.prototypes.pop("lengths", None)
        self.index = vocabulary.index

    def pairs(self, _pairs: Tensor) -> Tensor:
        raise CzslError("A saved model has no frozen pair prompts. Read them in `prepare`.")

    def forward(self, pairs: Tensor) -> dict[str, Tensor]:
        return {
            branch: kept.index_select(0, self.index(pairs)) if branch == "pairs" else kept
            for branch, kept in self.prototypes.items()
        }
