"""A method's block of params.yaml, divided between training and scoring, with `auto` resolved."""

from pathlib import Path

from pydantic import create_model

from czsl import methods, params, paths
from czsl.errors import CzslError
from czsl.methods import Scoring
from czsl.model.description import Settings
from czsl.params import Params, Tuned
from czsl.schema import validate
from czsl.tuning import MODES


def resolve_all(path: Path = paths.PARAMS) -> dict[str, tuple[Settings, Scoring]]:
    """For each method in `methods`. The blocks of the others are not read."""
    p = params.load(path)
    for dataset, preset in p.datasets:
        for key in preset.model_extra:
            names = [*p.methods, *params.method_names()]
            if not any(key in methods.get(name).Params.presets for name in names):
                known = [*type(preset).model_fields]
                known += [own for name in p.methods for own in methods.get(name).Params.presets]
                raise CzslError(
                    f"datasets.{dataset.replace('_', '-')}.{key} is not a known key; "
                    f"use one of: {', '.join(known)}"
                )
    return {name: resolve(p, name, params.method_block(name, path)) for name in p.methods}


def resolve(p: Params, name: str, block: dict[str, object]) -> tuple[Settings, Scoring]:
    method = methods.get(name)
    whole = create_model(name, __base__=(method.ScoringParams, method.Params))
    values = dict(validate(whole, block, paths.PARAMS, name))
    scoring = {key: values.pop(key) for key in method.ScoringParams.model_fields}
    for key, default in method.Params.presets.items():
        if values[key] == "auto":
            values[key] = getattr(p.preset, key, default)
    mode = method.mode or p.tuning
    tuned = MODES[mode]
    if train := values.get("train"):
        values["train"] = train = train.filled(p.backbones.get(p.backbone_name, Tuned()), p.preset)
        least = 2 * (p.compute.processes if tuned.adapters else 1)
        if train.batch_size < least:
            raise CzslError(
                f"Each process needs two images a step. Raise {name}.train.batch_size to {least}."
            )
    settings = Settings(
        method=name,
        tuning=mode,
        seed=p.seed,
        params=validate(method.Params, values, paths.PARAMS, name),
        prompts=p.prompts if tuned.tokens else None,
        adapters=p.adapters if tuned.adapters else None,
        precision=p.compute.precision if tuned.prompts or "patches" in method.features else None,
        processes=p.compute.processes if tuned.adapters else None,
        deterministic=p.compute.deterministic,
    )
    return settings, method.ScoringParams(**scoring)
