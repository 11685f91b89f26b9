"""How far a run has come, in a form that survives a kill."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.optim import Adam

from czsl.formats.artifacts import read_arrays, read_metadata, write_arrays


@dataclass
class TrainState:
    epoch: int = 0  # whole epochs done
    step: int = 0  # steps done in the next
    losses: dict[str, float] = field(default_factory=dict)  # summed over those steps
    curve: list[dict[str, Any]] = field(default_factory=list)  # one entry an epoch
    best: dict[str, Tensor] = field(default_factory=dict)  # weights of the best epoch

    def save(self, path: Path, model: nn.Module, optimizer: Adam) -> None:
        groups = {"model": model.state_dict(), "best": self.best, **optimizer.state_dict()["state"]}
        arrays = {
            f"{g}/{name}": t.cpu() for g, group in groups.items() for name, t in group.items()
        }
        write_arrays(
            path, arrays, epoch=self.epoch, step=self.step, losses=self.losses, curve=self.curve
        )

    @classmethod
    def restore(cls, path: Path, model: nn.Module, optimizer: Adam) -> "TrainState":
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in read_arrays(path, framework="pt").items():
            group, _, name = key.partition("/")
            groups[group][name] = tensor.clone()
        model.load_state_dict(groups.pop("model"))
        best = groups.pop("best", {})
        state = {int(index): moments for index, moments in groups.items()}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        return cls(**read_metadata(path), best=best)
