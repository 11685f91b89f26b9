"""From a tower's parts to the `Images` that a method is handed, through the fitted alignment."""

from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.part_names import EMBEDDING, OUTPUT, PATCHES, TOKENS
from czsl.methods import Images
from czsl.parts import Parts

CHUNK = 4096  # images


def _tokens(parts: Parts) -> tuple[Tensor, ...]:
    return tuple(part for name, part in parts.items() if name.startswith(TOKENS))


class Alignment:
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

    @property
    def mean_output(self) -> Tensor:
        return self.arrays[f"mean/{OUTPUT}"]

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


class FlatAlignment:
    """Format 1's, on one vector. Its models know that as nine equal cuts, whatever the parts."""

    reads = None  # every part

    def __init__(self, arrays: dict[str, Tensor], dim: int) -> None:
        self.arrays, self.dim = arrays, dim
        self.widths = self._cuts(arrays["mean"][None]).widths

    def __call__(self, parts: Parts) -> Images:
        flat = self._flat(parts)
        scaled = (flat - self.arrays["mean"]) / self.arrays["std"]
        embedding = flat[:, : self.dim]
        if (weight := self.arrays.get("weight")) is not None:
            embedding = F.linear(scaled[:, : weight.shape[1]], weight, self.arrays["bias"])
        return Images(embedding, self._cuts(scaled), parts.get(PATCHES), _tokens(parts))

    def output(self, parts: Parts) -> Tensor:
        return self._flat(parts)[:, : self.dim]

    @property
    def mean_output(self) -> Tensor:
        return self.arrays["mean"][: self.dim]

    def condense(self, parts: Parts) -> Parts:
        return parts

    @staticmethod
    def _flat(parts: Parts) -> Tensor:
        return torch.cat([part for part in parts.values() if part.ndim == 2], 1)

    @staticmethod
    def _cuts(flat: Tensor) -> Parts:
        return Parts((f"cut_{i}", cut) for i, cut in enumerate(flat.tensor_split(9, 1)))
