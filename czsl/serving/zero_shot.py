"""This module makes a model of a backbone and some names, with no labels and no training."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import yaml
from pydantic import BeforeValidator, Field, field_validator
from torch import Tensor

from czsl.backbones import acceleration, loading
from czsl.backbones.loading import Backbone
from czsl.compute.runtime import Runtime
from czsl.config.params import Columns
from czsl.config.schema import Block, read_yaml, validate
from czsl.data.labels import table
from czsl.data.vocabulary import SPLITS, Vocabulary, identity
from czsl.errors import CzslError
from czsl.features import text_features
from czsl.features.prompt_store import cached_prompt_encoder
from czsl.formats.artifacts import fingerprint
from czsl.layers.zero_shot import contrast_directions, mean_prompts
from czsl.methods import MethodParams, Scoring
from czsl.model.builder import TrainingData, build_model
from czsl.model.classifier import DecisionRule
from czsl.model.description import Settings
from czsl.model.model import Model
from czsl.model.saved import TrainedModel
from czsl.model.text_prototypes import FrozenText

# An attribute's prototype is the mean of its prompts with at most this many objects, and an
# object's likewise with attributes.
PARTNERS = 40
EXAMPLE_YAML = "{attribute: [red, blue], object: [shoe, hat], tags: {gender: [men, women]}}"


def _clean_names(names: Any) -> Any:
    """Return a list's names with single spaces, keeping only the first spelling of each.

    Raise if it is no list of valid names.
    """
    if isinstance(names, str):
        raise ValueError("should be a list in brackets, such as [red, blue]")
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ValueError("should be a list of names. Put any with a colon or a bracket in quotes")
    if not all(map(identity, names)):
        raise ValueError("should have a word in every name")
    first_spellings: dict[str, str] = {}
    for name in names:
        spelling = " ".join(name.split())
        table.check_name(spelling)
        first_spellings.setdefault(identity(name), spelling)
    return list(first_spellings.values())


NameList = Annotated[list[str], BeforeValidator(_clean_names)]


class _LiteralYamlLoader(yaml.BaseLoader):
    """Reads every YAML value as text, so that no, 007 and null stay names."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """Build a dict, but raise on a repeated key, whose second list would replace the first."""
        keys = [str(key.value) for key, _ in node.value]
        repeated = {key for key in keys if keys.count(key) > 1}
        if repeated:
            raise ValueError(f"it has {min(repeated)} twice")
        return super().construct_mapping(node, deep)


class ZeroShotNames(Block):
    """Lists the attributes, objects and tag values among which a zero-shot model chooses."""

    attribute: NameList = Field(default_factory=list)
    object: NameList = Field(default_factory=list)
    tags: Annotated[dict[str, NameList], BeforeValidator(lambda tags: tags or {})] = Field(
        default_factory=dict
    )

    @field_validator("tags")
    @classmethod
    def _check_tags(cls, tags: dict[str, list[str]]) -> dict[str, list[str]]:
        """Validate and return `tags`, which maps extra label columns such as gender to values.

        Raise if a column's title clashes with another column's, or if it has fewer than two values.
        """
        Columns.distinct(list(tags))
        if any(len(names) < 2 for names in tags.values()):
            raise ValueError("should give each column at least two names")
        return tags

    @classmethod
    def read(cls, source: str | os.PathLike[str] | Mapping[str, Any]) -> "ZeroShotNames":
        """Read and validate the candidate labels of a zero-shot model, from a YAML file or a dict.

        The keys are `attribute`, `object` and `tags` (extra label columns, such as gender).
        """
        if isinstance(source, Mapping):
            return validate(cls, dict(source), "names")
        path = Path(source)
        if not path.is_file():
            raise CzslError(f"There is no file {path}. It should hold names, as in {EXAMPLE_YAML}")
        content = read_yaml(path, _LiteralYamlLoader)
        if not isinstance(content, dict):
            raise CzslError(f"{path} should be YAML, as in {EXAMPLE_YAML}")
        return validate(cls, content, path)

    def with_added(self, attributes: Iterable[str], objects: Iterable[str]) -> "ZeroShotNames":
        """Return a validated copy with further attributes and objects."""
        content = {
            "attribute": [*self.attribute, *attributes],
            "object": [*self.object, *objects],
            "tags": self.tags,
        }
        return validate(ZeroShotNames, content, "The list of names")

    def check_complete(self) -> None:
        """Raise unless there is at least one attribute and one object."""
        if not (self.attribute and self.object):
            raise CzslError(
                "A backbone needs attributes and objects to choose among. Give --add-attribute and "
                f"--add-object, or --names with a YAML file such as {EXAMPLE_YAML}"
            )


class ZeroShotBackbone:
    """Holds a loaded backbone, and builds zero-shot models on it for any names."""

    def __init__(
        self, name: str, image_size: int | None, runtime: Runtime, store: Path | None
    ) -> None:
        """Load the named backbone, and raise if its towers share no embedding space.

        The towers are its image and text encoders, which zero-shot prediction must compare. `store`
        is the folder in which to cache the prompts' features, if any.
        """
        self.name = name
        self.runtime = runtime
        self.backbone: Backbone = loading.load(name, image_size, crop=False)
        if self.backbone.record.fitted_map:
            raise CzslError(
                f"The towers of {name} share no space, so it cannot answer without training. "
                "Use a backbone such as siglip2-b-16."
            )
        self.prompts = cached_prompt_encoder(self.backbone, runtime, store)
        acceleration.move_to_device(self.backbone.image, runtime)

    def zero_shot_model(self, names: ZeroShotNames, partners: int = PARTNERS) -> TrainedModel:
        """Return an untrained `TrainedModel` that chooses zero-shot among the labels in `names`.

        It includes a model for each tag (an extra label column, such as gender). Each attribute is
        embedded as the mean of its prompts with at most `partners` objects, and vice versa.
        """
        decision_rule = DecisionRule(Scoring())
        tags = {}
        if names.object:  # A tag's names take the place of attributes, so its prompts need objects.
            for column, tag_names in names.tags.items():
                tag_model = self._model(tag_names, names.object, partners)
                tags[column] = TrainedModel(tag_model, decision_rule)
        model_hash = fingerprint(
            self.backbone.image_weights,
            self.backbone.record.model_dump(),
            names.model_dump(),
            partners,
        )
        model = self._model(names.attribute, names.object, partners)
        return TrainedModel(model, decision_rule, {}, model_hash, {}, tags)

    def _model(self, attributes: list[str], objects: list[str], partners: int) -> Model:
        """Return a zero-shot model (the `baseline` method) over these attributes and objects.

        A pair's text embedding is the sum of its attribute's and its object's. Each of those is
        averaged over prompts with at most `partners` names of the other kind.
        """
        vocabulary = Vocabulary(attributes, objects, dict.fromkeys(SPLITS, np.empty((0, 2), int)))
        if attributes and objects:
            collisions = text_features.token_collisions(self.backbone.text, vocabulary)
            text_features.warn_of_token_collisions(collisions)
            attribute_prototypes, object_prototypes = self._prototypes(vocabulary, partners)
        else:  # A search needs no names.
            attribute_prototypes = torch.empty(0, self.prompts.width, device=self.runtime.device)
            object_prototypes = attribute_prototypes

        def pair_prototypes(pairs: Tensor) -> Tensor:
            """Return each pair's attribute embedding plus its object embedding, as [P, d].

            `pairs` [P, 2] holds the indices of the attributes and the objects.
            """
            return attribute_prototypes[pairs[:, 0]] + object_prototypes[pairs[:, 1]]

        primitives = torch.cat([attribute_prototypes, object_prototypes])
        text = FrozenText(primitives, primitives, pair_prototypes)
        settings = Settings(method="baseline", tuning="frozen", params=MethodParams())
        data = TrainingData(vocabulary=vocabulary, backbone=self.backbone.record, text=text)
        return build_model(settings, data, self.runtime, backbone=self.backbone).eval()

    def _prototypes(self, vocabulary: Vocabulary, partners: int) -> tuple[Tensor, Tensor]:
        """Return the text embeddings that stand for the attributes [A, d] and the objects [O, d].

        An attribute's is the mean over its prompts with at most `partners` objects, and an object's
        likewise with attributes. What all the embeddings have in common is removed.
        """

        def pair_prompts(pairs: Tensor) -> Tensor:
            """Return the text features [P, d] of the prompts of the pairs [P, 2]."""
            return self.prompts.pairs(vocabulary, pairs)

        attributes, objects = map(torch.arange, vocabulary.shape)
        some_attributes = _evenly_spaced(attributes, partners)
        some_objects = _evenly_spaced(objects, partners)
        attribute_means, _ = mean_prompts(pair_prompts, attributes, some_objects)
        _, object_means = mean_prompts(pair_prompts, some_attributes, objects)
        return (
            contrast_directions(attribute_means, object_means).to(self.runtime.device),
            contrast_directions(object_means, attribute_means).to(self.runtime.device),
        )


def _evenly_spaced(indices: Tensor, most: int) -> Tensor:
    """Return at most `most` of the indices, one from the middle of each equal stretch."""
    count = min(most, len(indices))
    return indices[(2 * torch.arange(count) + 1) * len(indices) // (2 * count)]
