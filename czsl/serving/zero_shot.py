"""A model made of a backbone and some names, with no labels and no training."""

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
from czsl.features.prompt_store import PromptStore
from czsl.formats.artifacts import fingerprint
from czsl.layers.zero_shot import contrasts, mean_prompts
from czsl.methods import MethodParams, Scoring
from czsl.model.classifier import DecisionRule
from czsl.model.description import Description, Settings
from czsl.model.model import FixedArrays, Model
from czsl.model.saved import TrainedModel
from czsl.model.text_prototypes import FrozenText

PARTNERS = 40  # names of the other side, over whose pairs a name's prompts are averaged
FORM = "{attribute: [red, blue], object: [shoe, hat], tags: {gender: [men, women]}}"


def _distinct(names: Any) -> Any:
    if isinstance(names, str):
        raise ValueError("should be a list in brackets, such as [red, blue]")
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ValueError("should be a list of names. Put any with a colon or a bracket in quotes")
    if not all(map(identity, names)):
        raise ValueError("should have a word in every name")
    for name in names:
        table.check_name(" ".join(name.split()))
    first = {identity(name): " ".join(name.split()) for name in reversed(names)}
    return [first[key] for key in dict.fromkeys(map(identity, names))]


List = Annotated[list[str], BeforeValidator(_distinct)]


class _AsTyped(yaml.BaseLoader):
    """Under it no, 007 and null stay names, and a second list does not replace the first."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [str(key.value) for key, _ in node.value]
        if twice := {key for key in keys if keys.count(key) > 1}:
            raise ValueError(f"it has {min(twice)} twice")
        return super().construct_mapping(node, deep)


class Names(Block):
    attribute: List = Field(default_factory=list)
    object: List = Field(default_factory=list)
    tags: Annotated[dict[str, List], BeforeValidator(lambda tags: tags or {})] = Field(
        default_factory=dict
    )

    @field_validator("tags")
    @classmethod
    def _learnable(cls, tags: dict[str, list[str]]) -> dict[str, list[str]]:
        Columns.distinct(list(tags))
        if any(len(names) < 2 for names in tags.values()):
            raise ValueError("should give each column at least two names")
        return tags

    @classmethod
    def read(cls, source: str | os.PathLike[str] | Mapping[str, Any]) -> "Names":
        if isinstance(source, Mapping):
            return validate(cls, dict(source), "names")
        if not (path := Path(source)).is_file():
            raise CzslError(f"There is no file {path}. It should hold names, as in {FORM}")
        content = read_yaml(path, _AsTyped)
        if not isinstance(content, dict):
            raise CzslError(f"{path} should be YAML, as in {FORM}")
        return validate(cls, content, path)

    def adding(self, attributes: Iterable[str], objects: Iterable[str]) -> "Names":
        sides = {"attribute": [*self.attribute, *attributes], "object": [*self.object, *objects]}
        return validate(Names, sides | {"tags": self.tags}, "The list of names")

    def check_whole(self) -> None:
        if not (self.attribute and self.object):
            raise CzslError(
                "A backbone needs attributes and objects to choose among. Give --add-attribute and "
                f"--add-object, or --names with a YAML file such as {FORM}"
            )


class Untrained:
    def __init__(self, name: str, size: int | None, runtime: Runtime, store: Path | None) -> None:
        self.name, self.runtime = name, runtime
        self.backbone: Backbone = loading.load(name, size, crop=False)
        if self.backbone.record.fitted_map:
            raise CzslError(
                f"The towers of {name} share no space, so it cannot answer without training. "
                "Use a backbone such as siglip2-b-16."
            )
        self.prompts = PromptStore(self.backbone, runtime, store)
        acceleration.move_to_device(self.backbone.image, runtime)

    def saved(self, names: Names, partners: int = PARTNERS) -> TrainedModel:
        """It is `baseline`, with a pair's prototype the sum of its two names'."""
        policy, tags = DecisionRule(Scoring()), {}
        for column, own in names.tags.items() if names.object else ():
            tags[column] = TrainedModel(self._model(own, names.object, partners), policy)
        known = fingerprint(
            self.backbone.image_weights,
            self.backbone.record.model_dump(),
            names.model_dump(),
            partners,
        )
        return TrainedModel(
            self._model(names.attribute, names.object, partners), policy, {}, known, {}, tags
        )

    def _model(self, attributes: list[str], objects: list[str], partners: int) -> Model:
        vocabulary = Vocabulary(attributes, objects, dict.fromkeys(SPLITS, np.empty((0, 2), int)))
        a = o = torch.empty(0, self.prompts.width, device=self.runtime.device)
        if attributes and objects:
            text_features.warn_of_token_collisions(
                text_features.token_collisions(self.backbone.text, vocabulary)
            )
            a, o = self._prototypes(vocabulary, partners)
        both = torch.cat([a, o])
        text = FrozenText(both, both, lambda pairs: a[pairs[:, 0]] + o[pairs[:, 1]])
        settings = Settings(method="baseline", tuning="frozen", params=MethodParams())
        description = Description(
            backbone=self.backbone.record, settings=settings, vocabulary=vocabulary
        )
        return Model(description, FixedArrays(), self.runtime, self.backbone, text).eval()

    def _prototypes(self, vocabulary: Vocabulary, partners: int) -> tuple[Tensor, Tensor]:
        def prompts(pairs: Tensor) -> Tensor:
            return self.prompts.pairs(vocabulary, pairs)

        def spaced(names: Tensor) -> Tensor:
            count = min(partners, len(names))
            return names[(2 * torch.arange(count) + 1) * len(names) // (2 * count)]

        attributes, objects = map(torch.arange, vocabulary.shape)
        a = mean_prompts(prompts, attributes, spaced(objects))[0]
        o = mean_prompts(prompts, spaced(attributes), objects)[1]
        return contrasts(a, o).to(self.runtime.device), contrasts(o, a).to(self.runtime.device)
