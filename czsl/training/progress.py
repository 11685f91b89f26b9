"""How far a run has come, in a form that survives a kill."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from czsl.artifacts import read_arrays, read_facts, write_arrays
from czsl.training.adam import Adam


@dataclass
class Progress:
    epoch: int = 0  # whole epochs done
    step: int = 0  # steps done in the next
    losses: dict[str, float] = field(default_factory=dict)  # summed over those steps
    curve: list[dict[str, Any]] = field(default_factory=list)  # one entry an epoch
    best: dict[str, Tensor] = field(default_factory=dict)  # weights of the best epoch

    def save(self, path: Path, model: nn.Module, optimizer: Adam) -> None:
        groups = {"model": model.state_dict(), "best": self.best, "adam": optimizer.state}
        arrays = {
            f"{g}/{name}": t.cpu() for g, group in groups.items() for name, t in group.items()
        }
        write_arrays(
            path, arrays, epoch=self.epoch, step=self.step, losses=self.losses, curve=self.curve
        )

    @classmethod
    def restore(cls, path: Path, model: nn.Module, optimizer: Adam) -> "Progress":
        groups: dict[str, dict[str, Tensor]] = {"model": {}, "best": {}, "adam": {}}
        for key, tensor in read_arrays(path, framework="pt").items():
            group, _, name = key.partition("/")
            groups[group][name] = tensor.clone()
        model.load_state_dict(groups["model"])
        for name, tensor in optimizer.state.items():
            tensor.copy_(groups["adam"][name])
        return cls(**read_facts(path), best=groups["best"])
