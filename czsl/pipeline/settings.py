"""A method's block of params.yaml, divided between training and scoring, with `auto` resolved."""

from pathlib import Path
from typing import Any

from pydantic import create_model

from czsl import methods
from czsl.config import method_files, params, paths
from czsl.config.params import OptimizerPreset, Params
from czsl.config.schema import validate
from czsl.config.tuning import MODES
from czsl.errors import CzslError
from czsl.formats.artifacts import read_json
from czsl.methods import Scoring
from czsl.model.description import Settings
from czsl.pipeline.stage_config import require_current


def resolve_all(path: Path = paths.PARAMS) -> dict[str, tuple[Settings, Scoring]]:
    """Return (training settings, scoring params) for each method that a params.yaml lists."""
    config = params.load(path)
    check_presets(config)
    return {name: resolve(config, name, params.method_block(name, path)) for name in config.methods}


def check_presets(config: Params) -> None:
    """Raise if a section `datasets.<name>` of params.yaml has a key that nothing reads.

    Methods may declare keys of their own there, so the check is skipped if one fails to import.
    """
    try:
        classes = map(methods.get, method_files.names())
        of_methods = [key for method in classes for key in method.Params.Preset.model_fields]
    except Exception:  # a draft that is not in `methods` must stop nothing, and may read any key
        return
    for dataset, preset in config.datasets:
        allowed = [*type(preset).model_fields, *of_methods]
        for key in preset.model_extra.keys() - allowed:
            name = f"datasets.{dataset.replace('_', '-')}.{key}"
            raise CzslError(f"{name} is not a known key; use one of: {', '.join(allowed)}")


def resolve(
    config: Params, name: str, block: dict[str, Any] | None = None
) -> tuple[Settings, Scoring]:
    """Return the named method's validated training settings and scoring params.

    Each value `auto` is replaced by the method's own choice, or else by the default for the data
    set or backbone. `block` has the method's own keys, by default its section of params.yaml.
    """
    method = methods.get(name)
    block = params.method_block(name) if block is None else block
    if "train" in block and "train" not in method.Params.model_fields:
        raise CzslError(
            f"{name} has a `train` block, but takes no steps. {methods.ADD_TRAIN_ADVICE}"
        )
    mode = method.mode or config.tuning
    all_keys = create_model(name, __base__=(method.ScoringParams, method.Params))
    values = dict(validate(all_keys, block, paths.PARAMS, name))

    # `auto` is first the method's to decide, and then the presets'.
    for key, value in method.Params.automatic(values | {"tuning": mode}, config.dataset).items():
        if values.get(key) == "auto":
            values[key] = value
        elif getattr(values.get("train"), key, None) == "auto":
            values["train"] = values["train"].model_copy(update={key: value})
    scoring = {key: values.pop(key) for key in method.ScoringParams.model_fields}
    in_preset = config.preset.model_dump(include=set(method.Params.Preset.model_fields))
    preset = validate(method.Params.Preset, in_preset, paths.PARAMS, "datasets", config.dataset)
    from_preset = {key: value for key, value in preset if values[key] == "auto"}
    values |= from_preset
    if "train" in values:
        values["train"] = values["train"].filled(
            config.preset.heads if mode == "heads" else OptimizerPreset(),
            config.backbones.get(config.backbone_name, OptimizerPreset()),
            config.preset,
        )

    training = validate(method.Params, values, paths.PARAMS, name)
    tuned = MODES[mode]
    adapters = config.adapters.model_copy(update=training.adapter_overrides())
    runs_towers = tuned.prompts or "patches" in method.features
    settings = Settings(
        method=name,
        tuning=mode,
        seed=config.seed,
        photos_per_pair=None if config.photos_per_pair == "all" else config.photos_per_pair,
        params=training,
        prompts=config.prompts if tuned.tokens else None,
        adapters=adapters if tuned.adapters else None,
        precision=config.compute.precision if runs_towers else None,
        deterministic=config.compute.deterministic,
        automatic=list(from_preset),
    )
    return settings, validate(method.ScoringParams, scoring, paths.PARAMS, name)


def training_keys(settings: Settings) -> dict[str, Any]:
    """Return, as JSON data, the method's own params that affect training.

    "params" has their values, and "automatic" names those whose `auto` the data set's defaults
    filled in.
    """
    return {"params": settings.params.model_dump(mode="json"), "automatic": settings.automatic}


def check_configured(settings: Settings) -> None:
    """Raise if the `configure` stage wrote other training keys than the settings have."""
    configured = read_json(paths.config(settings.method, "train"))
    require_current(configured == training_keys(settings), "params", "configure")
