"""A method's block of params.yaml, divided between training and scoring, with `auto` resolved."""

from pathlib import Path

from pydantic import create_model

from czsl import methods
from czsl.config import method_files, params, paths
from czsl.config.params import Params, Tuned
from czsl.config.schema import validate
from czsl.config.tuning import MODES
from czsl.errors import CzslError
from czsl.methods import Scoring
from czsl.model.description import Settings


def resolve_all(path: Path = paths.PARAMS) -> dict[str, tuple[Settings, Scoring]]:
    """For each method in `methods`. The blocks of the others are not read."""
    p = params.load(path)
    try:
        every = map(methods.get, method_files.names())
        owned = [key for method in every for key in method.Params.Preset.model_fields]
    except Exception:  # a draft that is not in `methods` must stop nothing, and may own any key
        owned = [key for _, preset in p.datasets for key in preset.model_extra]
    for dataset, preset in p.datasets:
        known = [*type(preset).model_fields, *owned]
        for key in preset.model_extra.keys() - known:
            name = f"datasets.{dataset.replace('_', '-')}.{key}"
            raise CzslError(f"{name} is not a known key; use one of: {', '.join(known)}")
    return {name: resolve(p, name, params.method_block(name, path)) for name in p.methods}


def resolve(p: Params, name: str, block: dict[str, object]) -> tuple[Settings, Scoring]:
    method = methods.get(name)
    if "train" in block and "train" not in method.Params.model_fields:
        raise CzslError(
            f"{name} has a `train` block, but takes no steps. {methods.ADD_TRAIN_ADVICE}"
        )
    whole = create_model(name, __base__=(method.ScoringParams, method.Params))
    values = dict(validate(whole, block, paths.PARAMS, name))
    for key, value in method.Params.automatic(values, p.dataset).items():
        if values.get(key) == "auto":
            values[key] = value
        elif getattr(values.get("train"), key, None) == "auto":
            values["train"] = values["train"].model_copy(update={key: value})
    scoring = {key: values.pop(key) for key in method.ScoringParams.model_fields}
    own = p.preset.model_dump(include=set(method.Params.Preset.model_fields))
    preset = validate(method.Params.Preset, own, paths.PARAMS, "datasets", p.dataset)
    automatic = {key: value for key, value in preset if values[key] == "auto"}
    values |= automatic
    mode = method.mode or p.tuning
    tuned = MODES[mode]
    if train := values.get("train"):
        values["train"] = train.filled(p.backbones.get(p.backbone_name, Tuned()), p.preset)
    own_params = validate(method.Params, values, paths.PARAMS, name)
    settings = Settings(
        method=name,
        tuning=mode,
        seed=p.seed,
        photos_per_pair=None if p.photos_per_pair == "all" else p.photos_per_pair,
        params=own_params,
        prompts=p.prompts if tuned.tokens else None,
        adapters=p.adapters.model_copy(update=own_params.own_adapters())
        if tuned.adapters
        else None,
        precision=p.compute.precision if tuned.prompts or "patches" in method.features else None,
        deterministic=p.compute.deterministic,
        automatic=list(automatic),
    )
    return settings, validate(method.ScoringParams, scoring, paths.PARAMS, name)
