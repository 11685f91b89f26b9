"""From a tower's parts to the `Images` that a method is handed, through the fitted alignment."""

from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.part_names import EMBEDDING, OUTPUT, PATCHES, TOKENS
from czsl.backbones.parts import Parts
from czsl.methods import Images

CHUNK = 4096  # images


def _tokens(parts: Parts) -> tuple[Tensor, ...]:
    return tuple(part for name, part in parts.items() if name.startswith(TOKENS))


class FeatureProjection:
    def __init__(self, arrays: dict[str, Tensor], widths: dict[str, int], layers: bool) -> None:
        """`arrays` are those of `alignment.fit`. `layers` says whether the method reads them."""
        self.arrays, self.widths, self.layers = arrays, widths, layers
        self.mapped = [name for name in widths if f"weight/{name}" in arrays]
        if self.mapped:
            self.weight = torch.cat([arrays[f"weight/{name}"] for name in self.mapped], 1)
        self.reads: Collection[str] = list(widths) if layers else self.mapped or [OUTPUT]

    def __call__(self, parts: Parts) -> Images:
        layers = self._scaled(parts, self.widths if self.layers else ())
        embedding = parts.get(EMBEDDING if self.mapped else OUTPUT)
        if embedding is None:
            scaled = layers or self._scaled(parts, self.mapped)
            mapped = torch.cat([scaled[name] for name in self.mapped], 1)
            embedding = F.linear(mapped, self.weight, self.arrays["bias"])
        return Images(embedding, layers, parts.get(PATCHES), _tokens(parts))

    def output(self, parts: Parts) -> Tensor:
        return parts[OUTPUT]

    def mean_output(self, width: int) -> Tensor:
        return torch.cat([self.arrays[f"mean/{name}"] for name in self.widths])[:width]

    def divided(self, parts: Parts) -> Parts:
        """With all of a tower's features in the model's own parts, where those are others."""
        vectors = Parts((name, part) for name, part in parts.items() if part.ndim == 2)
        whole = sum(vectors.widths.values()) == sum(self.widths.values()) and OUTPUT in parts
        if not whole or vectors.widths == self.widths:
            return parts
        own = vectors.joined().split(list(self.widths.values()), 1)
        return Parts(parts | dict(zip(self.widths, own, strict=True)))

    def _scaled(self, parts: Parts, names: Collection[str]) -> Parts:
        return Parts(
            (n, (parts[n] - self.arrays[f"mean/{n}"]) / self.arrays[f"std/{n}"]) for n in names
        )

    def condense(self, parts: Parts) -> Parts:
        """With the embedding made once, for images that every epoch reads."""
        if not self.mapped:
            return parts
        embeddings = [self(chunk).embedding for chunk in parts.split(CHUNK)]
        return Parts({**(parts if self.layers else {}), EMBEDDING: torch.cat(embeddings)})
