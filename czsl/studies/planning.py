"""This module expands a study into DVC experiments, each with a name and its changed params."""

import io
import itertools
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from functools import cache
from pathlib import Path
from typing import Any

from czsl.config import params, paths
from czsl.config.schema import flatten, read_yaml
from czsl.data.labels import custom
from czsl.data.sources import shapes
from czsl.data.sources.benchmarks import COUNTS
from czsl.errors import CzslError, bullets, warn
from czsl.formats import artifacts
from czsl.graph.clustering import Clustering, TooManyClusters, check_eta
from czsl.pipeline import external_inputs, feasibility_file, settings
from czsl.pipeline.code_hashes import CodeHasher
from czsl.projects import scaffold
from czsl.studies.definition import Study

# The keys that `defaults: true` leaves as the project has them: its data, and how the work runs.
PROJECT_KEYS = re.compile(
    r"(format_version|needs_czsl|dataset|compute|report|datasets\.(custom|[\w-]+\.source))(\.|$)"
)
# The values of one backbone, which are the user's own where the defaults lack them.
BACKBONE_KEYS = re.compile(r"backbones\.[\w-]+\.\w+")


def plan(study: Study, extra: list[str]) -> dict[str, list[str]]:
    """Return {experiment name: `dvc exp run -S` overrides} for each data set, variant and seed.

    `extra` has the user's own KEY=VALUE overrides. They win over the params that the study sets for
    all variants, but not over a variant's own. Raise if any experiment has invalid params.
    """
    hash_inputs = cache(_hash_inputs)  # since the same photos and code serve many experiments
    resets = _resets() if study.defaults else []
    chosen = [setting for setting in extra if setting.lstrip("+").startswith("dataset=")]
    datasets = [setting.partition("=")[2] for setting in chosen[-1:]] or study.datasets
    variants = study.all_variants()
    planned = {}
    for dataset in datasets or [params.load().dataset]:
        shared = study.params | study.dataset_params.get(dataset, {})
        if study.datasets and not chosen:
            shared["dataset"] = dataset
        for seed, (variant, changes) in itertools.product(study.seeds, variants.items()):
            # A study's table is of the papers' protocol, in which a refitted model has no part.
            last = _overrides({**changes, "seed": seed, "refit": []})
            overrides = [*resets, *_overrides(shared), *extra, *last]
            name = study.experiment(variant, seed, _fingerprint(overrides, hash_inputs))
            planned[name] = overrides
    return planned


def without_misfits(planned: dict[str, list[str]]) -> dict[str, list[str]]:
    """Return the experiments without those that ask for more clusters than their data allows.

    A note names each variant that is left out. Raise if none is left.
    """
    sizes: dict[str, tuple[int, int]] = {}
    fitting = {}
    reasons: dict[str, None] = {}
    for name, overrides in planned.items():
        with overridden_copy(overrides) as path:
            config, resolved = params.load(path), settings.resolve_all(path)
        try:
            for training, _ in resolved.values():
                if isinstance(training.params, Clustering) and "eta" not in training.automatic:
                    key = artifacts.fingerprint(config.dataset, config.split_params)
                    sizes[key] = sizes.get(key) or _vocabulary_shape(config)
                    check_eta(int(training.params.eta), sizes[key])
            fitting[name] = overrides
        except TooManyClusters as error:
            reasons[f"{name.split('.')[1]} on {config.dataset}: {error}"] = None
    if not fitting:
        raise CzslError(f"No variant fits the data:{bullets(reasons)}")
    if reasons:
        warn(f"These variants do not fit the data, and are skipped:{bullets(reasons, None)}")
    return fitting


def _vocabulary_shape(config: params.Params) -> tuple[int, int]:
    """Return the numbers of attributes and objects in the data set, without opening an image."""
    if config.dataset in COUNTS:
        return COUNTS[config.dataset].attributes, COUNTS[config.dataset].objects
    if not isinstance(config.preset, params.Custom):
        return len(shapes.ATTRIBUTES), len(shapes.OUTLINES)
    folder = paths.project_root() / config.preset.source
    with redirect_stderr(io.StringIO()):  # The split stage gives these notes.
        rows = custom.read(folder, config.preset.columns, skip_unlabelled=True).rows
    return len({row.label[0] for row in rows}), len({row.label[1] for row in rows})


def params_with(overrides: list[str]) -> params.Params:
    """Return params.yaml's params with KEY=VALUE overrides applied, leaving the file as it is."""
    with overridden_copy(overrides) as path:
        return params.load(path)


def _resets() -> list[str]:
    """Return the `dvc exp run -S` overrides that put params.yaml back to czsl's defaults.

    The keys for the project's data, compute, report and versions are left as they are.
    """
    current = flatten(read_yaml(paths.PARAMS))
    defaults = {key: "auto" for key in current if BACKBONE_KEYS.fullmatch(key)}
    defaults |= flatten(read_yaml(scaffold.DEFAULT_PARAMS))
    changed = {
        key: value
        for key, value in defaults.items()
        if not PROJECT_KEYS.match(key) and (key not in current or current[key] != value)
    }
    return [f"++{override}" for override in _overrides(changed)]


def _overrides(values: dict[str, Any]) -> list[str]:
    """Return KEY=VALUE in the syntax of `dvc exp run -S`, for dotted or nested keys."""
    flat = flatten(values).items()
    return [f"{key}={json.dumps(value, ensure_ascii=False, default=str)}" for key, value in flat]


@contextmanager
def overridden_copy(overrides: list[str]) -> Iterator[Path]:
    """Yield the path of a checked copy of params.yaml, with the overrides applied."""
    from dvc.utils.hydra import apply_overrides

    with tempfile.TemporaryDirectory() as folder:
        path = Path(shutil.copy(paths.PARAMS, folder))
        try:
            apply_overrides(path, overrides)
            settings.resolve_all(path)
        except Exception as error:  # DVC wraps the errors of Hydra, which name the key
            cause = str(error.__cause__ or error).replace(str(path), str(paths.PARAMS))
            raise CzslError(f"With {' '.join(overrides)}: {cause}") from None
        yield path


def _fingerprint(overrides: list[str], hash_inputs: Callable[..., str]) -> str:
    """Return a hash of what decides an experiment: its params, the code and the user's files."""
    with overridden_copy(overrides) as path:
        config = params.load(path)
        content = read_yaml(path)
    content["compute"] = config.compute.model_dump(include={"device", "precision", "deterministic"})
    folder = external_inputs.photo_folder(config)
    inputs = hash_inputs(folder, config.backbone_name, tuple(config.methods))
    feasibility = feasibility_file.identity(feasibility_file.local_file(config))
    return artifacts.fingerprint(content, inputs, feasibility)


def _hash_inputs(photos: Path | None, backbone: str, methods: tuple[str, ...]) -> str:
    """Return one hash of the photo folder, any local backbone files, the code and dvc.yaml."""
    files = external_inputs.hash_photos(photos), external_inputs.hash_backbone(backbone)
    code = list(CodeHasher().of_pipeline(list(methods), []).values())
    contents = [hashes and hashes.content for hashes in files]
    return artifacts.fingerprint(contents, code, read_yaml(paths.PIPELINE))
