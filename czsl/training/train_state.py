"""How far a training run has come, in a form that survives a kill."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Adam

from czsl.errors import CzslError
from czsl.evaluation.metrics import best_epoch
from czsl.formats.artifacts import read_arrays, read_metadata, write_arrays


@dataclass
class TrainState:
    """A run's position, its curve so far, and the weights of its best epoch."""

    epoch: int = 0  # whole epochs done
    step: int = 0  # steps done in the next
    losses: dict[str, float] = field(default_factory=dict)  # summed over those steps
    curve: list[dict[str, Any]] = field(default_factory=list)  # one entry an epoch
    best: dict[str, Tensor] = field(default_factory=dict)  # weights of the best epoch

    def add_steps(self, steps: list[dict[str, Tensor]], method: str) -> None:
        """Advance the step counter, and add the steps' named losses to this epoch's totals.

        `steps` has the losses of each optimiser step. Raise, naming `method`, if one is not finite.
        """
        totals = torch.stack([torch.stack(list(losses.values())) for losses in steps]).sum(0)
        if not totals.isfinite().all():
            raise CzslError(
                f"The loss of {method} is not finite in epoch {self.epoch + 1}. "
                f"Lower {method}.train.lr, or the weights of its losses."
            )
        self.step += len(steps)
        for name, total in zip(steps[-1], totals.tolist(), strict=True):
            self.losses[name] = self.losses.get(name, 0) + total

    def end_epoch(self, model: nn.Module, on_val: dict[str, Any], keep: bool) -> None:
        """Record the epoch's mean losses and validation metrics, and reset the step count.

        A copy of the model's weights is kept if the metrics `on_val` are the best so far, or are
        empty because there is no validation set. With `keep`, it is kept whatever they are.
        """
        means = {name: total / self.step for name, total in self.losses.items()}
        self.epoch += 1
        self.step = 0
        self.losses = {}
        self.curve.append({"epoch": self.epoch, "losses": means, **on_val})
        if keep:
            self.curve[-1]["kept"] = True
        if not on_val or best_epoch(self.curve) is self.curve[-1]:
            self.best = {name: t.detach().cpu().clone() for name, t in model.state_dict().items()}

    def save(self, path: Path, model: nn.Module, optimizer: Adam) -> None:
        """Write the training progress, current and best weights and Adam's state to `path`."""
        groups = {"model": model.state_dict(), "best": self.best, **optimizer.state_dict()["state"]}
        arrays = {
            f"{group}/{name}": tensor.cpu()
            for group, tensors in groups.items()
            for name, tensor in tensors.items()
        }
        write_arrays(
            path, arrays, epoch=self.epoch, step=self.step, losses=self.losses, curve=self.curve
        )

    @classmethod
    def restore(cls, path: Path, model: nn.Module, optimizer: Adam) -> "TrainState":
        """Load a training checkpoint into `model` and `optimizer`, to resume a run.

        Return the saved progress: the epoch, step, metrics so far and best epoch's weights.
        """
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in read_arrays(path, framework="pt").items():
            group, _, name = key.partition("/")
            groups[group][name] = tensor.clone()
        model.load_state_dict(groups.pop("model"))
        best = groups.pop("best", {})
        moments = {int(index): tensors for index, tensors in groups.items()}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        return cls(**read_metadata(path), best=best)
