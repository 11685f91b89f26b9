"""Text prototypes that need no text tower: frozen ones, with residuals, and saved ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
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

CHUNK = 16_384  # pairs
MAX_SAVED_BYTES = 2**27  # of pair prototypes: MIT-States' on ViT-L/14 fit, and C-GQA's do not


@dataclass(frozen=True)
class FrozenText:
    """The frozen text tower's features of a vocabulary, at unit length."""

    prompts: Tensor  # [A+O, d]: of "a photo of <name>", attributes first
    words: Tensor  # [A+O, d]: of the bare names
    pairs: Callable[[Tensor], Tensor]  # [P, 2] → a new tensor [P, d], on the same device
    lengths: Tensor | None = None  # [A+O]: of `words` before they were scaled, if known

    @classmethod
    def encode(cls, tower: TextTower, vocabulary: Vocabulary, runtime: Runtime) -> Self:
        """Encode the attribute and object names with the text tower, and return the features.

        The prompts of pairs are encoded later, each time that they are asked for, with no cache.
        """
        encoder = text_features.PromptEncoder(tower, runtime)
        return cls(**encoder.primitives(vocabulary), pairs=partial(encoder.pairs, vocabulary))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Tensor], vocabulary: Vocabulary) -> Self:
        """Build a `FrozenText` from text features that are already encoded.

        `arrays` has "prompts" and "words" for the attributes and objects, optionally "lengths", and
        "pairs" with a row for each of all A×O attribute-object pairs.
        """

        @cache  # not every method reads the pairs, which can be near a gigabyte
        def all_pairs(device: torch.device) -> Tensor:
            return arrays["pairs"].to(device)

        def pairs(wanted: Tensor) -> Tensor:
            return all_pairs(wanted.device).index_select(0, vocabulary.index(wanted))

        return cls(arrays["prompts"], arrays["words"], pairs, arrays.get("lengths"))

    def to(self, device: torch.device) -> Self:
        """Return a copy with the attributes' and objects' text features moved to `device`."""
        lengths = None if self.lengths is None else self.lengths.to(device)
        return replace(
            self, prompts=self.prompts.to(device), words=self.words.to(device), lengths=lengths
        )


class CachedText(nn.Module):
    """Prototypes that are the frozen features plus, in `heads` tuning, learned residuals."""

    def __init__(
        self, frozen: FrozenText, sizes: tuple[int, int], branches: tuple[str, ...], learn: bool
    ) -> None:
        super().__init__()
        self.frozen = frozen
        self.sizes = list(sizes)
        self.branches = branches
        attributes, objects = frozen.prompts.split(self.sizes)
        self.primitives = {"attributes": attributes, "objects": objects}
        # A pair's residual is a term for its attribute plus one for its object.
        like = {**self.primitives, "pairs": frozen.prompts}
        self.residuals = nn.ParameterDict({b: torch.zeros_like(like[b]) for b in branches if learn})

    def forward(self, pairs: Tensor) -> dict[str, Tensor]:
        """Return the frozen text embeddings plus any learned residuals, at unit length.

        The result has whichever the method uses of "attributes" [A, d], "objects" [O, d] and
        "pairs" [P, d], the last for the attribute-object `pairs` [P, 2].
        """
        return {
            branch: self._pairs(pairs) if branch == "pairs" else self._primitives(branch)
            for branch in self.branches
        }

    def _primitives(self, branch: str) -> Tensor:
        """Return the unit-length text embeddings of all "attributes" or all "objects".

        `branch` says which. Each is the frozen prompt feature plus any learned residual.
        """
        return F.normalize(self.primitives[branch] + self.residuals.get(branch, 0), dim=1)

    def _pairs(self, pairs: Tensor) -> Tensor:
        """Return the unit-length text embeddings [P, d] of attribute-object `pairs` [P, 2].

        Each is the frozen prompt feature, plus any learned residuals for its attribute and object.
        """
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


class SavedText(nn.Module):
    """A trained model's finished prototypes, with which predicting needs no text tower."""

    def __init__(
        self,
        arrays: dict[str, Tensor],
        weights: dict[str, Tensor],
        vocabulary: Vocabulary,
        device: torch.device,
    ) -> None:
        """Hold a trained model's saved text embeddings, `arrays`, on the device.

        `weights` are the learned prompts or residuals that produced those embeddings. They are kept
        only so that the model can be saved again.
        """
        super().__init__()
        self.prototypes = {name: array.to(device) for name, array in arrays.items()}
        self.words = self.prototypes.pop("words")
        self.prompts = self.prototypes.pop("prompts")
        self.lengths = self.prototypes.pop("lengths", None)
        self.weights = weights
        self.index = vocabulary.index

    def pairs(self, _pairs: Tensor) -> Tensor:
        """Raise, because the frozen features of the pair prompts are not saved."""
        raise CzslError("A saved model has no frozen pair prompts. Read them in `prepare`.")

    def forward(self, pairs: Tensor) -> dict[str, Tensor]:
        """Look up the text embeddings that were saved with the model, by kind.

        The result has whichever were saved of "attributes" [A, d], "objects" [O, d] and "pairs"
        [P, d], the last for the attribute-object `pairs` [P, 2].
        """
        return {
            branch: saved.index_select(0, self.index(pairs)) if branch == "pairs" else saved
            for branch, saved in self.prototypes.items()
        }


def prototype_arrays(
    text: Mapping[str, Tensor],
    pairs: np.ndarray,
    frozen: FrozenText | SavedText,
    vocabulary: Vocabulary,
) -> dict[str, Tensor]:
    """Return the text embeddings to save with a model, so that it needs no text tower.

    They are the trained embeddings in `text`, and the frozen features of the attribute and object
    names. `pairs` lists all A×O pairs in the order of `text["pairs"]`, whose rows are saved in the
    vocabulary's order. The result is empty if those rows exceed `MAX_SAVED_BYTES`.
    """
    arrays = {**text, "words": frozen.words, "prompts": frozen.prompts}
    if frozen.lengths is not None:
        arrays["lengths"] = frozen.lengths
    if "pairs" in text:
        if text["pairs"].nbytes > MAX_SAVED_BYTES:
            return {}
        arrays["pairs"] = text["pairs"].cpu()[np.argsort(vocabulary.index(pairs))]
    return {name: tensor.cpu() for name, tensor in arrays.items()}
