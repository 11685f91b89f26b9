"""A trained model's text prototypes, kept in its folder so that predicting needs no text tower."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from czsl.data.vocabulary import Vocabulary
from czsl.errors import CzslError
from czsl.model.cached_text import FrozenText

MOST_BYTES = 2**27  # of pair prototypes: MIT-States' on ViT-L/14 fit, and C-GQA's do not


def arrays(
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
