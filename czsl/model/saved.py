"""A finished model and its folder: all that predicting needs but the backbone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from czsl import methods
from czsl.backbones import loading
from czsl.compute.runtime import Runtime
from czsl.config.schema import Block, validate
from czsl.errors import CzslError
from czsl.formats import model_folder
from czsl.model import text_prototypes
from czsl.model.classifier import DecisionRule
from czsl.model.description import Description
from czsl.model.model import FixedArrays, Model, Prototypes
from czsl.model.text_prototypes import FrozenText, SavedText
from czsl.trust.trust import Calibration

OTHER_WEIGHTS_ADVICE = (
    "The model works only with the weights that it was trained on; restore them. For a model on "
    "the hub, set backbone.name in its model.json to NAME@REVISION."
)


class TrainedModel(NamedTuple):
    model: Model
    policy: DecisionRule
    # The hashes of the files and products in train and val. A refitted model also has the
    # cross-validated `answers` for the files `answered`.
    photos: Mapping[str, np.ndarray] = {}
    identity: str = ""  # changes with anything in the folder that it was loaded from
    figures: Mapping[str, Any] = {}  # of the cross-validation, for each of the KINDS
    tags: Mapping[str, Any] = {}  # each a Saved, whose attributes are the tag's names

    def all_figures(self) -> dict[str, Any]:
        return {
            **self.figures,
            **{name: tag.figures["attribute"] for name, tag in self.tags.items()},
        }


class _Chosen(Block):
    scoring: dict[str, Any] | None
    threshold: float | None
    bias: dict[str, float]
    figures: dict[str, dict[str, float]]
    tags: dict[str, str]  # the identity of each one's model, which lies in a folder of its own


def save(saved: TrainedModel, folder: Path, known: Prototypes | None = None) -> str:
    """Returns its identity. A finished one keeps its prototypes, where `load` can use them."""
    model, policy = saved.model, saved.policy
    fixed = {**model.given._asdict(), "photos": saved.photos}
    if policy.feasibility is not None:
        fixed["graph"] = {"feasibility": policy.feasibility}
    if policy.trust:
        fixed["trust"] = {name: x.cpu() for name, x in vars(policy.trust).items() if x is not None}
    is_finished = known or policy.trust
    if is_finished and model.description.backbone.image_tower and not model.method.reads_states:
        everything = known or model.prototypes(policy.open_world(model.vocabulary).pairs)
        own = everything.text, everything.pairs, model.frozen_text, model.vocabulary
        fixed["prototypes"] = text_prototypes.prototype_arrays(*own)
    weights = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
    described = model.description.model_dump(mode="json") | policy.described()
    tags = {name: save(tag, _of_tag(folder, i)) for i, (name, tag) in enumerate(saved.tags.items())}
    return model_folder.write(
        folder, described | {"figures": saved.all_figures(), "tags": tags}, weights, fixed
    )


def _of_tag(folder: Path, index: int) -> Path:
    return folder / "tags" / str(index)


def describe(folder: Path) -> tuple[Description, DecisionRule, model_folder.Stored]:
    """All that can be checked without a backbone."""
    stored, path = model_folder.read(folder), folder / model_folder.DESCRIPTION
    content, fixed = dict(stored.description), stored.fixed
    chosen = validate(_Chosen, {key: content.pop(key, None) for key in _Chosen.model_fields}, path)
    if isinstance(settings := content.get("settings"), dict) and "method" in settings:
        own = methods.get(settings["method"], folder).version  # its lack is no fault of the file
        if settings.get("version") != own:
            raise CzslError(
                f"{folder} was trained with version {settings.get('version')} of "
                f"{settings['method']}, which now has version {own}. Train it again."
            )
    description = validate(Description, content, path)
    rule = methods.get(description.settings.method).ScoringParams
    scoring = (
        rule().logarithmic() if chosen.scoring is None else validate(rule, chosen.scoring, path)
    )
    trust = Calibration(**_tensors(fixed["trust"])) if "softmax" in fixed.get("trust", ()) else None
    feasibility = fixed.get("graph", {}).get("feasibility")
    return (
        description,
        DecisionRule(scoring, chosen.bias, chosen.threshold, feasibility, trust),
        stored,
    )


def load(folder: Path, runtime: Runtime, text: FrozenText | None = None) -> TrainedModel:
    """With the cached `text`, the backbone is loaded only for a model whose towers run.

    Without it, a model that has saved its prototypes gets the image tower alone.
    """
    description, _, stored = own = describe(folder)
    tags = {name: describe(_of_tag(folder, i)) for i, name in enumerate(stored.description["tags"])}
    if {name: tag[2].identity for name, tag in tags.items()} != stored.description["tags"]:
        raise CzslError(f"{folder / 'tags'} is of another model. {model_folder.RESTORE_ADVICE}")
    record, runtime = description.backbone, runtime.as_trained(description.precision)
    backbone = None
    if text is None and all("prototypes" in each[2].fixed for each in (own, *tags.values())):
        backbone = loading.restore_image(record, runtime, OTHER_WEIGHTS_ADVICE)
    elif text is None or description.settings.runs_towers:
        backbone = loading.restore(record, runtime, OTHER_WEIGHTS_ADVICE)
    built = {name: _built(*tag, runtime, backbone, None) for name, tag in tags.items()}
    return _built(*own, runtime, backbone, text)._replace(tags=built)


def _built(
    description: Description,
    policy: DecisionRule,
    stored: model_folder.Stored,
    runtime: Runtime,
    backbone: loading.ImageBackbone | None,
    cached: FrozenText | None,
) -> TrainedModel:
    content, arrays, fixed, identity = stored
    text: FrozenText | SavedText | None = cached
    if cached is None and "prototypes" in fixed:
        text = SavedText(_tensors(fixed["prototypes"]), description.vocabulary, runtime.device)
        arrays = {key: array for key, array in arrays.items() if not key.startswith("text.")}
    given = FixedArrays.of(*(fixed.get(group, {}) for group in FixedArrays._fields))
    model = Model(description, given, runtime, backbone, text)
    try:
        model.load_state_dict(_tensors(arrays))
    except RuntimeError:
        raise CzslError(
            f"The model was trained with other layers than {description.settings.method} has now. "
            "Restore the method's file, or train the model again."
        ) from None
    return TrainedModel(model.eval(), policy, fixed.get("photos", {}), identity, content["figures"])


def _tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
