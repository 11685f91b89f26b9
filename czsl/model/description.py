"""What a model is, besides its tensors and its decision rule. It is stored in model.json."""

from typing import Annotated, Any

import pydantic
from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator

from czsl import methods
from czsl.backbones.record import BackboneRecord
from czsl.config.params import Adapters, Precision, Prompts
from czsl.config.schema import Block, validate
from czsl.config.tuning import MODES, Mode, Tuning
from czsl.data.vocabulary import Vocabulary
from czsl.methods import MethodParams, Training


class Settings(Block):
    """What decides a model's training, besides the data and the backbone."""

    method: str
    version: int = Field(default_factory=lambda known: methods.get(known["method"]).version)
    tuning: Mode = "heads"
    seed: int = 0
    photos_per_pair: int | None = None  # None: all
    params: SerializeAsAny[MethodParams]
    # These are None where the mode does not use them, so that changing them changes no model.
    prompts: Prompts | None = None
    adapters: Adapters | None = None
    precision: Precision | None = None
    deterministic: bool = False
    # The keys of `params` that hold the preset's value, until `fitted` has seen the data.
    automatic: list[str] = Field(default_factory=list, exclude=True)

    @field_validator("params", mode="before")
    @classmethod
    def _validate_params(cls, params: Any, info: ValidationInfo) -> Any:
        """Check `params` against the class that the named method declares for them."""
        name = info.data.get("method", "")
        return validate(methods.get(name).Params, params, "The model", name)

    def fitted(self, vocabulary: Vocabulary) -> "Settings":
        """Return a copy of the settings with automatic values capped to suit the data.

        Only params that the data set's preset filled in can change. For example, the number of
        clusters is capped at the number of attributes or of objects in `vocabulary`.
        """
        params = self.params.fitted(vocabulary, self.automatic)
        return self.model_copy(update={"params": params, "automatic": []})

    @property
    def tuned(self) -> Tuning:
        """Return flags for what is trained besides the head, such as prompts or adapters."""
        return MODES[self.tuning]

    @property
    def train(self) -> Training | None:
        """Return the optimiser's settings, or None for a method that takes no gradient steps."""
        return getattr(self.params, "train", None)

    def adapters_for(self, blocks: int) -> Adapters:
        """Return the adapters' settings for an image tower with `blocks` transformer blocks.

        If the method itself asks to adapt more blocks than the tower has, all are adapted.
        """
        wanted = self.adapters or Adapters()
        if self.params.adapter_overrides().get("blocks", 0) > blocks:
            return wanted.model_copy(update={"blocks": "all"})
        return wanted

    @property
    def reads_patches(self) -> bool:
        """Return whether the method reads the image tower's tokens, which are never cached."""
        return "patches" in methods.get(self.method).features

    @property
    def reads_pixels(self) -> bool:
        """Return whether the image tower runs in training, in place of cached features."""
        return self.tuned.adapters or self.reads_patches

    @property
    def runs_towers(self) -> bool:
        """Return whether training runs the image or text encoder, and so needs the backbone."""
        return self.tuned.prompts or self.reads_pixels


class Description(Block):
    """The data, backbone and settings that a model was made with."""

    dataset: str = ""
    dataset_fingerprint: str = ""
    backbone: BackboneRecord
    precision: str | None = None  # of the towers in training
    settings: Settings
    refitted: bool = False  # trained on all photos, and judged by cross-validation
    vocabulary: Annotated[
        pydantic.InstanceOf[Vocabulary],
        pydantic.BeforeValidator(lambda v: Vocabulary.from_json(v) if isinstance(v, dict) else v),
        pydantic.PlainSerializer(Vocabulary.to_json),
    ]
