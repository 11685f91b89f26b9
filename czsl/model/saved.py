"""Saving and loading a trained model: all that predicting needs but the backbone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from czsl import methods
from czsl.backbones import loading
from czsl.compute.runtime import Runtime
from czsl.config.schema import Block, validate
from czsl.errors import CzslError
from czsl.formats import model_folder
from czsl.model.classifier import DecisionRule
from czsl.model.description import Description
from czsl.model.disk_features import as_tensors
from czsl.model.model import FixedArrays, Model, Prototypes
from czsl.model.text_prototypes import FrozenText, SavedText, prototype_arrays
from czsl.trust.uncertainty import Calibration

STORED_OOD_REFERENCES = "decoys"  # the name of that array in a model's folder
OTHER_WEIGHTS_ADVICE = (
    "The model works only with the weights that it was trained on; restore them. For a model on "
    "the hub, set backbone.name in its model.json to NAME@REVISION."
)


class TrainedModel(NamedTuple):
    """A model with its decision rule, and what it records of the photos that it has seen."""

    model: Model
    rule: DecisionRule
    # The hashes of the files and products in train and val. A refitted model also has the
    # cross-validated `answers` for the files `answered`.
    photos: Mapping[str, np.ndarray] = {}
    identity: str = ""  # changes with anything in the folder that it was loaded from
    figures: Mapping[str, Any] = {}  # of the cross-validation, for each of the KINDS
    tags: Mapping[str, Any] = {}  # each a TrainedModel, whose attributes are the tag's names

    def all_figures(self) -> dict[str, Any]:
        """Return the cross-validated accuracy metrics, by the kind of label.

        The keys are "attribute", "object", "pair" and the name of each tag (an extra label column,
        such as gender).
        """
        of_tags = {name: tag.figures["attribute"] for name, tag in self.tags.items()}
        return {**self.figures, **of_tags}


class ModelFiles(NamedTuple):
    """The checked content of a model's folder, before any module is built from it."""

    description: Description
    rule: DecisionRule
    stored: model_folder.StoredModel


class _HeldOutChoices(Block):
    """The keys of model.json that come from held-out photos."""

    scoring: dict[str, Any] | None
    threshold: float | None
    bias: dict[str, float]
    figures: dict[str, dict[str, float]]
    tags: dict[str, str]  # the identity of each one's model, which lies in a folder of its own


def save(trained: TrainedModel, folder: Path, prototypes: Prototypes | None = None) -> str:
    """Write the model into the folder, and return a hash of all that was written.

    Each tag (an extra label column, such as gender) has its own model, saved in a sub-folder. A
    model that is calibrated, or given `prototypes`, also saves the text embeddings of all
    attribute-object pairs where it can, so that `load` can skip the text tower. Passing them as
    `prototypes` spares encoding them again.
    """
    model, rule = trained.model, trained.rule
    fixed = {**model.fixed._asdict(), "photos": trained.photos}
    if rule.feasibility is not None:
        fixed["graph"] = {"feasibility": rule.feasibility}
    if rule.calibration:
        arrays = {name: x.cpu() for name, x in vars(rule.calibration).items() if x is not None}
        arrays[STORED_OOD_REFERENCES] = arrays.pop("ood_references")
        fixed["trust"] = arrays
    is_finished = prototypes or rule.calibration
    if is_finished and model.description.backbone.image_tower and not model.method.reads_states:
        prototypes = prototypes or model.prototypes(rule.open_world(model.vocabulary).pairs)
        fixed["prototypes"] = prototype_arrays(
            prototypes.text, prototypes.pairs, model.frozen_text, model.vocabulary
        )
    weights = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
    if isinstance(model.text, SavedText):
        weights |= model.text.weights
    tags = {
        name: save(tag, _tag_folder(folder, index))
        for index, (name, tag) in enumerate(trained.tags.items())
    }
    content = model.description.model_dump(mode="json") | rule.to_json()
    content |= {"figures": trained.all_figures(), "tags": tags}
    return model_folder.write(folder, content, weights, fixed)


def _tag_folder(folder: Path, index: int) -> Path:
    """Return `folder`/tags/`index`, where the model of one extra label column is saved."""
    return folder / "tags" / str(index)


def describe(folder: Path) -> ModelFiles:
    """Read a saved model's description, decision rule and arrays, without building it.

    No backbone is loaded. Raise if the files are invalid, or if the model was trained with another
    version of its method.
    """
    stored = model_folder.read(folder)
    path = folder / model_folder.DESCRIPTION
    content = dict(stored.description)
    held_out = {key: content.pop(key, None) for key in _HeldOutChoices.model_fields}
    choices = validate(_HeldOutChoices, held_out, path)
    settings = content.get("settings")
    if isinstance(settings, dict) and "method" in settings:
        # Before the validation, since a missing method is no fault of the file.
        version = methods.get(settings["method"], folder).version
        if settings.get("version") != version:
            raise CzslError(
                f"{folder} was trained with version {settings.get('version')} of "
                f"{settings['method']}, which now has version {version}. Train it again."
            )
    description = validate(Description, content, path)
    scoring_class = methods.get(description.settings.method).ScoringParams
    if choices.scoring is None:
        scoring = scoring_class().logarithmic()
    else:
        scoring = validate(scoring_class, choices.scoring, path)
    calibration = None
    if "softmax" in stored.fixed.get("trust", ()):
        arrays = as_tensors(stored.fixed["trust"])
        calibration = Calibration(ood_references=arrays.pop(STORED_OOD_REFERENCES), **arrays)
    feasibility = stored.fixed.get("graph", {}).get("feasibility")
    rule = DecisionRule(scoring, choices.bias, choices.threshold, feasibility, calibration)
    return ModelFiles(description, rule, stored)


def load(folder: Path, runtime: Runtime, text: FrozenText | None = None) -> TrainedModel:
    """Load a saved model, and the model of each of its tags (extra label columns).

    As little of the backbone is loaded as they need. With the cached `text` features, it is loaded
    only for a model that runs its image or text tower. Without them, only the image tower is loaded
    if the models have saved their text embeddings, and otherwise both towers are.
    """
    files = describe(folder)
    tag_identities = files.stored.description["tags"]
    tags = {name: describe(_tag_folder(folder, i)) for i, name in enumerate(tag_identities)}
    if {name: tag.stored.identity for name, tag in tags.items()} != tag_identities:
        raise CzslError(f"{folder / 'tags'} is of another model. {model_folder.RESTORE_ADVICE}")
    record = files.description.backbone
    runtime = runtime.as_trained(files.description.precision)
    has_prototypes = all("prototypes" in each.stored.fixed for each in (files, *tags.values()))
    backbone = None
    if text is None and has_prototypes:
        backbone = loading.restore_image(record, runtime, OTHER_WEIGHTS_ADVICE)
    elif text is None or files.description.settings.runs_towers:
        backbone = loading.restore(record, runtime, OTHER_WEIGHTS_ADVICE)
    tag_models = {name: _restore(tag, runtime, backbone, None) for name, tag in tags.items()}
    return _restore(files, runtime, backbone, text)._replace(tags=tag_models)


def _restore(
    files: ModelFiles,
    runtime: Runtime,
    backbone: loading.ImageBackbone | None,
    cached_text: FrozenText | None,
) -> TrainedModel:
    """Build one model from its already-read `files`, and load its trained weights.

    Its text features come from `cached_text`, or else from the saved text embeddings, or else from
    the backbone. Raise if the weights do not fit the method's current layers.
    """
    description, rule, (content, arrays, groups, identity) = files
    weights = as_tensors(arrays)
    text: FrozenText | SavedText | None = cached_text and cached_text.to(runtime.device)
    if cached_text is None and "prototypes" in groups:
        of_text = {key: weights.pop(key) for key in arrays if key.startswith("text.")}
        prototypes = as_tensors(groups["prototypes"])
        text = SavedText(prototypes, of_text, description.vocabulary, runtime.device)
    fixed = FixedArrays(*(as_tensors(groups.get(name, {})) for name in FixedArrays._fields))
    model = Model(description, fixed, runtime, backbone, text)
    try:
        model.load_state_dict(weights)
    except RuntimeError:
        raise CzslError(
            f"The model was trained with other layers than {description.settings.method} has now. "
            "Restore the method's file, or train the model again."
        ) from None
    return TrainedModel(model.eval(), rule, groups.get("photos", {}), identity, content["figures"])
