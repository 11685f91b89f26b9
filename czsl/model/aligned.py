"""From a tower's parts to the `Images` that a method is handed, through the fitted alignment."""

from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.part_names import OUTPUT, PATCHES
from czsl.methods import Images
from czsl.parts import Parts


class Alignment:
    def __init__(self, arrays: dict[str, Tensor], widths: dict[str, int], layers: bool) -> None:
        """`arrays` are those of `alignment.fit`. `layers` says whether the method reads them."""
        self.arrays, self.widths, self.layers = arrays, widths, layers
        self.mapped = [name for name in widths if f"weight/{name}" in arrays]
        if self.mapped:
            self.weight = torch.cat([arrays[f"weight/{name}"] for name in self.mapped], 1)
        self.reads: Collection[str] = list(widths) if layers else self.mapped or [OUTPUT]

    def __call__(self, parts: Parts) -> Images:
        scaled = Parts(
            (name, (parts[name] - self.arrays[f"mean/{name}"]) / self.arrays[f"std/{name}"])
            for name in (self.widths if self.layers else self.mapped)
        )
        embedding = parts[OUTPUT]
        if self.mapped:
            mapped = torch.cat([scaled[name] for name in self.mapped], 1)
            embedding = F.linear(mapped, self.weight, self.arrays["bias"])
        return Images(embedding, scaled if self.layers else Parts(), parts.get(PATCHES))


class FlatAlignment:
    """Format 1's, on one vector. Its models know that as nine equal cuts, whatever the parts."""

    reads = None  # every part

    def __init__(self, arrays: dict[str, Tensor], dim: int) -> None:
        self.arrays, self.dim = arrays, dim
        self.widths = self._cuts(arrays["mean"][None]).widths

    def __call__(self, parts: Parts) -> Images:
        flat = torch.cat([part for name, part in parts.items() if name != PATCHES], 1)
        scaled = (flat - self.arrays["mean"]) / self.arrays["std"]
        embedding = flat[:, : self.dim]
        if (weight := self.arrays.get("weight")) is not None:
            embedding = F.linear(scaled[:, : weight.shape[1]], weight, self.arrays["bias"])
        return Images(embedding, self._cuts(scaled), parts.get(PATCHES))

    @staticmethod
    def _cuts(flat: Tensor) -> Parts:
        return Parts((f"cut_{i}", cut) for i, cut in enumerate(flat.tensor_split(9, 1)))
