"""How far a training run has come, in a form that survives a kill."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Adam

from czsl.errors import CzslError
from czsl.evaluation.metrics import best_epoch
from czsl.formats.artifacts import read_arrays, read_metadata, write_arrays


class Optimization(NamedTuple):
    """The objects that turn a loss into a step, and have a state of their own."""

    optimizer: Adam
    scaler: GradScaler  # which does nothing unless the towers run in float16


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
                f"Lower {method}.train.lr, or the weights of its losses. On a GPU that uses "
                "float16, also try compute.precision=float32."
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

    def save(self, path: Path, model: nn.Module, optimization: Optimization) -> None:
        """Write the training progress, current and best weights and Adam's state to `path`."""
        optimizer, scaler = optimization
        groups = {"model": model.state_dict(), "best": self.best, **optimizer.state_dict()["state"]}
        arrays = {
            f"{group}/{name}": tensor.cpu()
            for group, tensors in groups.items()
            for name, tensor in tensors.items()
        }
        progress = {name: getattr(self, name) for name in ("epoch", "step", "losses", "curve")}
        write_arrays(path, arrays, scaler=scaler.state_dict(), **progress)

    @classmethod
    def restore(cls, path: Path, model: nn.Module, optimization: Optimization) -> "TrainState":
        """Load a training checkpoint into `model` and `optimization`, to resume a run.

        Return the saved progress: the epoch, step, metrics so far and best epoch's weights.
        """
        optimizer, scaler = optimization
        progress = read_metadata(path)
        scaler.load_state_dict(progress.pop("scaler"))
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in read_arrays(path, framework="pt").items():
            group, _, name = key.partition("/")
            groups[group][name] = tensor.clone()
        model.load_state_dict(groups.pop("model"))
        best = groups.pop("best", {})
        moments = {int(index): tensors for index, tensors in groups.items()}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        return cls(**progress, best=best)
