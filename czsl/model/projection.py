"""Applying the fitted alignment, which standardises features and maps them into the text space."""

from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.part_names import EMBEDDING, OUTPUT, PATCHES, TOKENS
from czsl.backbones.parts import Parts
from czsl.methods import Images

CHUNK = 4096  # images


class FeatureProjection:
    """Turns an image tower's features into the `Images` that a method is handed."""

    def __init__(self, arrays: dict[str, Tensor], widths: dict[str, int], layers: bool) -> None:
        """`arrays` are those of `alignment.fit`. `layers` says whether the method reads them."""
        self.arrays = arrays
        self.widths = widths
        self.layers = layers
        self.mapped = [name for name in widths if f"weight/{name}" in arrays]
        if self.mapped:
            self.weight = torch.cat([arrays[f"weight/{name}"] for name in self.mapped], 1)
        self.reads: Collection[str] = list(widths) if layers else self.mapped or [OUTPUT]

    def __call__(self, parts: Parts) -> Images:
        """Return the embedding in the text space, with any standardised parts and tokens."""
        layers = self._standardise(parts, self.widths if self.layers else ())
        embedding = parts.get(EMBEDDING if self.mapped else OUTPUT)
        if embedding is None:
            scaled = layers or self._standardise(parts, self.mapped)
            mapped = torch.cat([scaled[name] for name in self.mapped], 1)
            embedding = F.linear(mapped, self.weight, self.arrays["bias"])
        tokens = tuple(part for name, part in parts.items() if name.startswith(TOKENS))
        return Images(embedding, layers, parts.get(PATCHES), tokens)

    def output(self, parts: Parts) -> Tensor:
        """Return the image tower's own embedding [B, e]."""
        return parts[OUTPUT]

    def mean_output(self, width: int) -> Tensor:
        """Return the mean [width] of the image tower's embedding over the training images."""
        return torch.cat([self.arrays[f"mean/{name}"] for name in self.widths])[:width]

    def regroup(self, parts: Parts) -> Parts:
        """Cut the tower's features into the parts that the model was trained on, if those differ.

        Models of format 1 took the features for nine parts of equal width.
        """
        vectors = Parts((name, part) for name, part in parts.items() if part.ndim == 2)
        whole = sum(vectors.widths.values()) == sum(self.widths.values()) and OUTPUT in parts
        if not whole or vectors.widths == self.widths:
            return parts
        pieces = vectors.joined().split(list(self.widths.values()), 1)
        return Parts(parts | dict(zip(self.widths, pieces, strict=True)))

    def _standardise(self, parts: Parts, names: Collection[str]) -> Parts:
        """Return the named parts, less their training mean and over their standard deviation."""
        return Parts(
            (n, (parts[n] - self.arrays[f"mean/{n}"]) / self.arrays[f"std/{n}"]) for n in names
        )

    def with_embedding(self, parts: Parts) -> Parts:
        """Return the features with their mapped embedding, so that no epoch computes it again."""
        if not self.mapped:
            return parts
        embeddings = [self(chunk).embedding for chunk in parts.split(CHUNK)]
        return Parts({**(parts if self.layers else {}), EMBEDDING: torch.cat(embeddings)})
