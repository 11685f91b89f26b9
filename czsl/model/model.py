"""A method joined to its sources of image features and text prototypes."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from itertools import starmap
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from czsl import methods
from czsl.backbones.loading import Backbone, ImageBackbone
from czsl.backbones.part_names import OUTPUT, PIXELS
from czsl.backbones.parts import Parts
from czsl.backbones.text import TextTower
from czsl.compute.runtime import Runtime
from czsl.config.params import Prompts
from czsl.errors import CzslError
from czsl.methods import Images, Labels, PromptStates, Scorer, Scoring, Text
from czsl.model import adapters, tokens
from czsl.model.description import Description
from czsl.model.projection import FeatureProjection
from czsl.model.prompts import SoftPrompts
from czsl.model.text_prototypes import CachedText, FrozenText, SavedText


class FixedArrays(NamedTuple):
    """The arrays that a model is built from, and does not train."""

    alignment: Mapping[str, Tensor] = {}
    inputs: Mapping[str, Tensor] = {}  # the method's own

    @classmethod
    def of(cls, *groups: Mapping[str, np.ndarray]) -> "FixedArrays":
        return cls(*({name: torch.from_numpy(x) for name, x in own.items()} for own in groups))


class Prototypes(NamedTuple):
    """All that scoring some candidate pairs needs and that no image changes."""

    pairs: np.ndarray  # [P, 2]
    text: Text
    score: Scorer


class Model(nn.Module):
    """Its state is what is trained. The frozen towers are no part of it."""

    def __init__(
        self,
        description: Description,
        given: FixedArrays,
        runtime: Runtime,
        backbone: ImageBackbone | None = None,
        text: FrozenText | SavedText | None = None,
    ) -> None:
        """The backbone is on the device. With `text`, only a model whose towers run needs one."""
        super().__init__()
        self.description, self.given, self.runtime = description, given, runtime
        self.backbone, self.vocabulary = backbone, description.vocabulary
        settings, record, vocabulary = description.settings, description.backbone, self.vocabulary
        self.settings, method, tuned = settings, methods.get(settings.method), settings.tuned
        text = text or FrozenText.encode(self.text_tower, vocabulary, runtime)
        method.check(settings.params, vocabulary, text.words.shape[1])
        arrays = {name: array.to(runtime.device) for name, array in given.alignment.items()}
        self.alignment = FeatureProjection(arrays, record.parts or {}, "layers" in method.features)
        runtime.seed(settings.seed)
        widths, self.frozen_text = self.alignment.widths, text
        task = methods.Task(
            vocabulary,
            record.logit_scale,
            text.words,
            widths,
            dict(given.inputs),
            not record.fitted_map,
            text.pairs,
            self._word_lengths,
            lambda blocks=1: tokens.of_images(self.towers.image, runtime, record.name, blocks),
            lambda: tokens.of_prompts(self.text_tower, runtime, record.name),
        )
        self.method = method(settings.params, task)
        if not set(self.method.branches) <= {"attributes", "objects", "pairs"}:
            raise CzslError(f"{settings.method}'s branches can be attributes, objects and pairs.")
        self.text: nn.Module
        if isinstance(text, SavedText):
            self.text = text
        elif tuned.prompts and (branches := self.method.branches):
            dropout = (settings.prompts or Prompts()).dropout
            self.text = SoftPrompts(self.text_tower, vocabulary, runtime, branches, dropout, tuned)
        else:
            self.text = CachedText(text, vocabulary.shape, self.method.branches, tuned.residuals)
        self.adapters = None
        if tuned.adapters:
            wanted = settings.adapters_for(len(self.towers.image.blocks))
            self.adapters = adapters.insert(self.towers.image, wanted, record.name)
        self.seen = nn.Buffer(torch.from_numpy(vocabulary.seen), persistent=False)
        self.to(runtime.device)

    @property
    def towers(self) -> ImageBackbone:
        assert self.backbone, "This model was built from cached features alone."
        return self.backbone

    @property
    def text_tower(self) -> TextTower:
        assert isinstance(self.backbone, Backbone), "This model was built without its text tower."
        return self.backbone.text

    def _word_lengths(self) -> Tensor:
        if self.frozen_text.lengths is None:
            raise CzslError(
                "The cached text features lack their lengths. Compute them again: "
                "`dvc repro --force --single-item text_features`."
            )
        return self.frozen_text.lengths

    @property
    def token_blocks(self) -> int:
        if "patches" not in self.method.features:
            return 0
        return min(self.method.token_blocks, len(self.towers.image.blocks))

    @torch.no_grad()
    def prototypes(
        self,
        names: Sequence[tuple[str, str]] | np.ndarray,
        known: Prototypes | None = None,
        scoring: Scoring | None = None,
    ) -> Prototypes:
        """For pairs of names, or of their indices [P, 2]. It takes its prompts from any `known`.

        Without `scoring`, the rule is the one that chooses the epoch.
        """
        pairs = names if isinstance(names, np.ndarray) else self.vocabulary.find(names)
        on_device = torch.from_numpy(pairs).to(self.runtime.device)
        same = known and np.array_equal(pairs, known.pairs)
        if self.method.reads_states and not same:  # its text may depend on all of the candidates
            known = None
        text = known.text if known else self.eval().prompts(on_device)
        if known and "pairs" in text and not same:
            rows = self.vocabulary.positions_in(pairs, known.pairs)
            text = text | {"pairs": text["pairs"][rows]}
        method = copy.copy(self.eval().method)  # with the same weights, and a rule of its own
        method.scoring = scoring or method.scoring
        return Prototypes(pairs, text, method.scorer(text, on_device))

    def prompts(self, pairs: Tensor) -> Text:
        if isinstance(self.text, SoftPrompts) and self.method.reads_states:
            return self.method.read_states(starmap(PromptStates, self.text.states(pairs)), pairs)
        return self.text(pairs)

    def forward(self, features: Parts, prototypes: Prototypes) -> Tensor:
        """Logits [B, P], from the image tower's parts or from pixels."""
        logits = prototypes.score(self.images(features))
        if logits.shape != (features.count, len(prototypes.pairs)):
            raise CzslError(f"{self.settings.method}'s scorer should give [images, pairs] scores.")
        return logits

    def losses(self, features: Parts, labels: Tensor) -> dict[str, Tensor]:
        """Named losses, for `labels` [B, 3]: attribute, object and seen pair."""
        return self.method(
            self.images(features), self.prompts(self.seen), Labels(*labels.unbind(1))
        )

    def images(self, features: Parts) -> Images:
        return self.alignment(self.encode(features))

    def encode(self, features: Parts) -> Parts:
        """The image tower's parts, from pixels or from themselves."""
        if PIXELS in features:
            with self.runtime.autocast():
                features = self.towers.image(features[PIXELS], self.token_blocks)
        return self.alignment.divided(features)

    def frozen(self, features: Parts) -> Parts:
        """The tower's parts, as they are without adapters."""
        with adapters.switched_off(self.towers.image) if self.adapters else nullcontext():
            return self.encode(features.to(self.runtime.device))

    def frozen_output(self, features: Parts) -> Tensor:
        return self.frozen(features)[OUTPUT]
