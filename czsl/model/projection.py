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
        """Store the fitted arrays that standardise image features and map them to text space.

        `arrays` has the means, standard deviations and any linear map from `alignment.fit`.
        `widths` has the width of each named feature array. `layers` says whether the method reads
        those standardised arrays, besides the embedding.
        """
        self.arrays = arrays
        self.widths = widths
        self.layers = layers
        self.mapped = [name for name in widths if f"weight/{name}" in arrays]
        if self.mapped:
            self.weight = torch.cat([arrays[f"weight/{name}"] for name in self.mapped], 1)
        self.reads: Collection[str] = list(widths) if layers else self.mapped or [OUTPUT]

    def __call__(self, parts: Parts) -> Images:
        """Turn a batch of the image tower's named features into a method's input.

        The result has the embedding in the text space, the standardised layer features if the
        method reads them, and any patch tokens.
        """
        layers = self._standardise(parts, self.widths if self.layers else ())
        embedding = parts.get(EMBEDDING if self.mapped else OUTPUT)
        if embedding is None:
            scaled = layers or self._standardise(parts, self.mapped)
            mapped = torch.cat([scaled[name] for name in self.mapped], 1)
            embedding = F.linear(mapped, self.weight, self.arrays["bias"])
        tokens = tuple(part for name, part in parts.items() if name.startswith(TOKENS))
        return Images(embedding, layers, parts.get(PATCHES), tokens)

    def output(self, parts: Parts) -> Tensor:
        """Return the image tower's final embedding [B, e] from `parts`, with no map applied."""
        return parts[OUTPUT]

    def mean_output(self, width: int) -> Tensor:
        """Return the mean [width] of the image tower's embedding over the training images."""
        return torch.cat([self.arrays[f"mean/{name}"] for name in self.widths])[:width]

    def regroup(self, parts: Parts) -> Parts:
        """Re-split a batch's feature vectors into the named pieces the model was trained on.

        This serves models saved in format 1, which cut the joined features into nine pieces of
        equal width. Features that already match, or whose total width differs, are returned
        unchanged.
        """
        vectors = Parts((name, part) for name, part in parts.items() if part.ndim == 2)
        whole = sum(vectors.widths.values()) == sum(self.widths.values()) and OUTPUT in parts
        if not whole or vectors.widths == self.widths:
            return parts
        pieces = vectors.joined().split(list(self.widths.values()), 1)
        return Parts(parts | dict(zip(self.widths, pieces, strict=True)))

    def _standardise(self, parts: Parts, names: Collection[str]) -> Parts:
        """Return the feature arrays in `names` as (x - training mean) / training std."""
        return Parts(
            (n, (parts[n] - self.arrays[f"mean/{n}"]) / self.arrays[f"std/{n}"]) for n in names
        )

    def with_embedding(self, parts: Parts) -> Parts:
        """Precompute the images' embedding in the text space, so that no epoch repeats it.

        Return it with the feature arrays of `parts`, or alone if the method does not read those. If
        the backbone needs no fitted map into the text space, `parts` is returned as it is.
        """
        if not self.mapped:
            return parts
        embeddings = [self(chunk).embedding for chunk in parts.split(CHUNK)]
        return Parts({**(parts if self.layers else {}), EMBEDDING: torch.cat(embeddings)})
