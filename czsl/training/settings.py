"""A method's params with every `auto` resolved, divided between training and evaluation.

The division is what lets DVC rerun an evaluation without the training before it.
"""

from pathlib import Path
from typing import Any, Self

from czsl import artifacts, methods, paths
from czsl.errors import CzslError
from czsl.params import Adapters, Evaluation, Params, Precision, Prompts, Tuned
from czsl.schema import Block, validate


class Stored(Block):
    def write(self, path: Path) -> None:
        artifacts.write_json(path, self.model_dump())

    @classmethod
    def read(cls, path: Path) -> Self:
        return validate(cls, artifacts.read_json(path), path)


class TrainingSettings(Stored):
    method: str
    code: str  # hash of the method's file
    tuning: methods.Mode
    seed: int
    params: dict[str, Any]
    # These are None where the mode does not use them, so that changing them reruns nothing.
    prompts: Prompts | None = None
    adapters: Adapters | None = None
    precision: Precision | None = None
    processes: int | None = None
    deterministic: bool = False

    @property
    def learns_prompts(self) -> bool:
        return self.tuning not in ("frozen", "heads")

    @property
    def reads_pixels(self) -> bool:
        """Whether the image tower runs at every step, in place of cached features."""
        return self.tuning == "adapters" or "patches" in methods.get(self.method).features

    @property
    def runs_towers(self) -> bool:
        return self.learns_prompts or self.reads_pixels

    def method_params(self, scoring: dict[str, Any] | None = None) -> Any:
        """With the evaluation-only keys from `scoring`, or else those that choose the epoch."""
        block = methods.get(self.method).Params
        merged = self.params | (block.selection if scoring is None else scoring)
        return validate(block, merged, "The saved model", self.method)


class ScoringSettings(Stored):
    params: dict[str, Any]
    evaluation: Evaluation


def method_code(name: str) -> str:
    return artifacts.fingerprint(*artifacts.source_files(f"methods/{name}.py"))


def resolve(
    p: Params, name: str, block: dict[str, Any]
) -> tuple[TrainingSettings, ScoringSettings]:
    method = methods.get(name)
    values = validate(method.Params, block, paths.PARAMS, name).model_dump()
    if values.get("eta") == "auto":
        values["eta"] = p.preset.eta
    tuning = method.mode or p.tuning
    if train := values.get("train"):
        for key, tuned in p.backbones.get(p.backbone_name, Tuned()):
            if train[key] == "auto":
                train[key] = getattr(p.preset, key) if tuned == "auto" else tuned
        least = 2 * (p.compute.processes if tuning == "adapters" else 1)
        if train["batch_size"] < least:
            raise CzslError(
                f"Each process needs two images a step. Raise {name}.train.batch_size to {least}."
            )
        if train["micro_batch"] == "auto":
            train["micro_batch"] = train["batch_size"]
    scoring = {key: values.pop(key) for key in method.Params.selection}
    training = TrainingSettings(
        method=name,
        code=method_code(name),
        tuning=tuning,
        seed=p.seed,
        params=values,
        prompts=p.prompts if tuning in ("tokens", "prompts", "adapters") else None,
        adapters=p.adapters if tuning == "adapters" else None,
        precision=None if tuning in ("frozen", "heads") else p.compute.precision,
        processes=p.compute.processes if tuning == "adapters" else None,
        deterministic=p.compute.deterministic,
    )
    return training, ScoringSettings(params=scoring, evaluation=p.evaluation)
