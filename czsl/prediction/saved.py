"""The model folder: what was trained, and all else that predicting needs but the backbone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from czsl import artifacts
from czsl.backbones.record import Record
from czsl.errors import CzslError
from czsl.schema import Block, validate
from czsl.training.settings import TrainingSettings

GROUPS = ("alignment", "inputs", "graph")


class Description(Block):
    """model.json"""

    dataset: str
    dataset_fingerprint: str
    backbone: Record
    precision: str | None = None  # of the towers in training; format 1 did not record it
    settings: TrainingSettings
    scoring: dict[str, Any]  # the method's evaluation-only params
    threshold: float | None  # of the open-world filter
    bias: dict[str, float]  # by world: the one with the best validation HM
    vocabulary: dict[str, Any]


@dataclass(frozen=True)
class Saved:
    description: Description
    weights: dict[str, Tensor]
    fixed: dict[str, dict[str, Tensor]]  # by group

    def write(self, folder: Path) -> None:
        fixed = {f"{group}/{name}": t for group in GROUPS for name, t in self.fixed[group].items()}
        artifacts.write_arrays(folder / "weights.safetensors", self.weights)
        artifacts.write_arrays(folder / "fixed.safetensors", fixed)
        artifacts.write_json(folder / "model.json", self.description.model_dump(), indent=None)

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / "model.json"
        if not path.is_file():
            raise CzslError(f"{folder} has no model.json. Give a folder such as data/models/cofad.")
        description = validate(Description, artifacts.read_json(path), path)
        fixed: dict[str, dict[str, Tensor]] = {group: {} for group in GROUPS}
        for key, tensor in artifacts.read_arrays(
            folder / "fixed.safetensors", framework="pt"
        ).items():
            group, _, name = key.partition("/")
            fixed[group][name] = tensor
        return cls(
            description,
            artifacts.read_arrays(folder / "weights.safetensors", framework="pt"),
            fixed,
        )
