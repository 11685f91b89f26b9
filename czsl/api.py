"""`czsl.load_data`, `czsl.train` and `czsl.evaluate`: the pipeline's steps, for a script.

They call the functions that the stages call, so the same params give the same figures.
"""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from czsl import methods
from czsl.compute import runtime
from czsl.config import params, paths, schema
from czsl.config.params import Params
from czsl.errors import CzslError, join_words
from czsl.model.dataset import CPU_BYTES
from czsl.model.saved import TrainedModel
from czsl.pipeline import external_inputs, project_data
from czsl.pipeline.project_data import Data
from czsl.pipeline.settings import resolve
from czsl.serving.loaded import LoadedModel
from czsl.training.evaluate import FilterScores, calibrate_rule, choose_rule, evaluate_on_test
from czsl.training.train import train_model

# The keys outside a method's block that a training reads. The others decide the data.
TRAINING_KEYS = ("seed", "tuning", "photos_per_pair", "prompts", "adapters", "compute")


def load_data(project: str | os.PathLike[str] = ".") -> Data:
    """Return a czsl project's train, val and test sets, with their cached features.

    `project` is the project's folder or one inside it. Raise if the photos or params have changed
    since the pipeline made the split and the features.
    """
    root = paths.project_of(Path(project).expanduser())
    if not root or not Path(project).expanduser().is_dir():
        raise CzslError(f"{Path(project).absolute()} is no folder of a project with a params.yaml.")
    with contextlib.chdir(root):
        config = params.load()
        data = project_data.load()
        project_data.check_current(data, config)
        external_inputs.check_split(config)
    splits = {"train": data.train, "val": data.val, "test": data.test}
    if sum(split.nbytes for split in splits.values()) > CPU_BYTES:
        return data
    # In memory, they stay as they are when the pipeline runs again meanwhile.
    train, val, test = (replace(split, parts=split.parts.to("cpu")) for split in splits.values())
    return replace(data, train=train, val=val, test=test)


def train(
    method: str | type[methods.Method], data: Data, params: Mapping[str, Any] | None = None
) -> LoadedModel:
    """Train a method on `data.train`, and return the model, ready to predict.

    The epoch, the bias added to unseen pairs' scores and the confidence calibration are chosen on
    `data.val`. `method` is a name or a subclass of `Method`. `params` overrides keys of the
    method's section of params.yaml, as in `{"train.epochs": 2}`, or general ones such as `seed`.
    """
    with contextlib.chdir(data.project):
        name = method if isinstance(method, str) else methods.register(method)
        config, block = _configure(name, params or {})
        settings, scoring = resolve(config, name, block)
        feasibility = _read_feasibility(data)
        data = project_data.for_training(data, settings)
        run = runtime.local(config.compute)
        # Training seeds torch's generators, which are the caller's.
        with torch.random.fork_rng([run.device] if run.on_gpu else []):
            model, references, _ = train_model(settings, data, data.val, run)
            validated = choose_rule(model, scoring, data.val, feasibility, config.evaluation)
            rule = calibrate_rule(validated, references)
    photos = project_data.photo_hashes(data.manifest, settings)
    return LoadedModel.from_training(TrainedModel(model, rule, photos), data.project)


def evaluate(model: LoadedModel, data: Data) -> dict[str, Any]:
    """Return the model's metrics on val and test, laid out as in metrics/<method>.json.

    Raise if the model was trained on another split, or on all photos including those of test.
    """
    description = model.module.description
    if description.refitted:
        raise CzslError(
            "A refitted model has learned from the test photos too, so they cannot measure it. "
            "Its cross-validated figures are in metrics/final/."
        )
    if description.dataset_fingerprint != data.fingerprint:
        raise CzslError(
            "The model was not trained on this split of the data. To measure it on other labelled "
            "photos, use the command `czsl evaluate`."
        )
    with contextlib.chdir(data.project):
        options = params.load().evaluation
        scoring = model.trained.rule.scoring
        validated = choose_rule(model.module, scoring, data.val, _read_feasibility(data), options)
        return evaluate_on_test(validated, data.test, options).metrics()


def _read_feasibility(data: Data) -> FilterScores:
    """Read the project's scores of how plausible each attribute-object pair is.

    Raise if the project's split or backbone has changed since `data` was loaded.
    """
    current = project_data.load()
    if (current.fingerprint, current.backbone) != (data.fingerprint, data.backbone):
        raise CzslError(
            "The project's split or features have changed since the data was loaded. "
            "Call czsl.load_data() again."
        )
    return FilterScores.read(paths.FEASIBILITY)


def _configure(method: str, changes: Mapping[str, Any]) -> tuple[Params, dict[str, Any]]:
    """Return params.yaml's general params and the method's own section, with `changes` applied.

    `changes` has dotted or nested keys. Raise for a key that training does not read. The file
    itself is not changed.
    """
    method_class = methods.get(method)
    method_keys = [*method_class.Params.model_fields, *method_class.ScoringParams.model_fields]
    general = params.load().model_dump(by_alias=True)
    file = methods.nearest_file(method_class)
    block = params.method_block(file or method)
    if file != method:  # a subclass need not have all of its base's keys
        block = {key: value for key, value in block.items() if key in method_keys}
    for key, value in schema.flatten(changes).items():
        *parents, last = key.removeprefix(f"{method}.").split(".")
        first = [*parents, last][0]
        if first not in (*method_keys, *TRAINING_KEYS):
            raise CzslError(
                f"{key} is not a param of training {method}. Use one of: "
                f"{join_words([*method_keys, *TRAINING_KEYS], 'or')}."
            )
        target = block if first in method_keys else general
        for parent in parents:
            if not isinstance(target.get(parent), dict):
                target[parent] = {}
            target = target[parent]
        target[last] = value.item() if isinstance(value, np.generic) else value
    return schema.validate(Params, general, "params"), block
