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
    inputs: Mapping[str, Tensor] = {}  # the method's own, such as CoFAD's clusters


class Prototypes(NamedTuple):
    """All that scoring some candidate pairs needs and that no image changes."""

    pairs: np.ndarray  # [P, 2]
    text: Text
    score: Scorer


class Model(nn.Module):
    """A method with its text prototypes and any adapters. Its state is all that is trained.

    The frozen towers are no part of that state. `build_model` makes an untrained one.
    """

    def __init__(
        self,
        description: Description,
        fixed: FixedArrays,
        runtime: Runtime,
        backbone: ImageBackbone | None = None,
        text: FrozenText | SavedText | None = None,
    ) -> None:
        """Build the method's head, its text prototypes and any adapters, all untrained.

        `backbone` must already be on the device. If the encoded `text` features are given, a
        backbone is needed only by a model that runs its image or text tower.
        """
        super().__init__()
        self.description = description
        self.fixed = fixed
        self.runtime = runtime
        self.backbone = backbone
        self.vocabulary = vocabulary = description.vocabulary
        self.settings = settings = description.settings
        record, tuned = description.backbone, settings.tuned
        method = methods.get(settings.method)
        text = text or FrozenText.encode(self.text_tower, vocabulary, runtime)
        method.check(settings.params, vocabulary, text.words.shape[1])
        arrays = {name: array.to(runtime.device) for name, array in fixed.alignment.items()}
        self.alignment = FeatureProjection(arrays, record.parts or {}, "layers" in method.features)
        runtime.seed(settings.seed)
        self.frozen_text = text
        task = methods.Task(
            vocabulary,
            record.logit_scale,
            text.words,
            self.alignment.widths,
            dict(fixed.inputs),
            not record.fitted_map,
            text.pairs,
            self._word_lengths,
            lambda blocks=1: tokens.describe_image_tokens(
                self.towers.image, runtime, record.name, blocks
            ),
            lambda: tokens.describe_prompt_tokens(self.text_tower, runtime, record.name),
        )
        self.method = method(settings.params, task)
        if not set(self.method.branches) <= {"attributes", "objects", "pairs"}:
            raise CzslError(f"{settings.method}'s branches can be attributes, objects and pairs.")
        self.text: nn.Module
        if isinstance(text, SavedText):
            self.text = text
        elif tuned.prompts and self.method.branches:
            self.text = SoftPrompts(
                self.text_tower,
                vocabulary,
                runtime,
                self.method.branches,
                (settings.prompts or Prompts()).dropout,
                tuned,
                self.method.one_token_names,
            )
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
        """Return the pretrained backbone, for code that runs its image encoder.

        It fails an assertion if the model was built from cached features, with no backbone.
        """
        assert self.backbone, "This model was built from cached features alone."
        return self.backbone

    @property
    def text_tower(self) -> TextTower:
        """Return the text tower of the backbone."""
        assert isinstance(self.backbone, Backbone), "This model was built without its text tower."
        return self.backbone.text

    def _word_lengths(self) -> Tensor:
        """Return the norm [A+O] of each attribute and object name's text feature.

        These are the norms before scaling to unit length. Raise if the cache lacks them.
        """
        if self.frozen_text.lengths is None:
            raise CzslError(
                "The cached text features lack their lengths. Compute them again: "
                "`dvc repro --force --single-item text_features`."
            )
        return self.frozen_text.lengths

    @property
    def token_blocks(self) -> int:
        """Return how many of the image tower's last blocks the method reads tokens from.

        It is 0 for a method that reads no patch tokens.
        """
        if "patches" not in self.method.features:
            return 0
        return min(self.method.token_blocks, len(self.towers.image.blocks))

    @torch.no_grad()
    def prototypes(
        self,
        names: Sequence[tuple[str, str]] | np.ndarray,
        reuse: Prototypes | None = None,
        scoring: Scoring | None = None,
    ) -> Prototypes:
        """Return the text embeddings and the scoring function for some candidate pairs.

        `names` has the attribute-object pairs, as names or as indices [P, 2]. `reuse` is an earlier
        result that covers them, whose text embeddings are taken to save encoding them again.
        `scoring` says how the method's outputs combine into a score, and defaults to the rule used
        to pick the best epoch.
        """
        pairs = names if isinstance(names, np.ndarray) else self.vocabulary.find(names)
        on_device = torch.from_numpy(pairs).to(self.runtime.device)
        same = reuse and np.array_equal(pairs, reuse.pairs)
        if self.method.reads_states and not same:  # its text may depend on all of the candidates
            reuse = None
        text = reuse.text if reuse else self.eval().prompts(on_device)
        if reuse and "pairs" in text and not same:
            rows = self.vocabulary.positions_in(pairs, reuse.pairs)
            text = text | {"pairs": text["pairs"][rows]}
        method = copy.copy(self.eval().method)  # with the same weights, and a rule of its own
        method.scoring = scoring or method.scoring
        return Prototypes(pairs, text, method.scorer(text, on_device))

    def prompts(self, pairs: Tensor) -> Text:
        """Return the text embeddings that the method compares images with, by kind.

        The usual keys are whichever the method asks for of "attributes" [A, d], "objects" [O, d]
        and "pairs" [P, d], the last for the attribute-object `pairs` [P, 2].
        """
        if isinstance(self.text, SoftPrompts) and self.method.reads_states:
            return self.method.read_states(starmap(PromptStates, self.text.states(pairs)), pairs)
        return self.text(pairs)

    def forward(self, features: Parts, prototypes: Prototypes) -> Tensor:
        """Score a batch of B images against the P candidate pairs in `prototypes`: [B, P].

        `features` holds either the image tower's features or pixels.
        """
        logits = prototypes.score(self.images(features))
        if logits.shape != (features.count, len(prototypes.pairs)):
            raise CzslError(f"{self.settings.method}'s scorer should give [images, pairs] scores.")
        return logits

    def losses(self, features: Parts, labels: Tensor) -> dict[str, Tensor]:
        """Return the method's training losses, by name, for a batch of features or pixels.

        `labels` [B, 3] has each image's attribute index, object index and index among the training
        pairs.
        """
        return self.method(
            self.images(features), self.prompts(self.seen), Labels(*labels.unbind(1))
        )

    def images(self, features: Parts) -> Images:
        """Turn a batch of image features or pixels into the input of the method's head.

        That is the embedding in the text space, and any standardised layer features and tokens that
        the method reads.
        """
        return self.alignment(self.encode(features))

    def encode(self, features: Parts) -> Parts:
        """Return a batch's image features, running the image tower if given pixels.

        Features that are already computed pass through, split into the named tensors that the model
        was trained on.
        """
        if PIXELS in features:
            with self.runtime.autocast():
                features = self.towers.image(features[PIXELS], self.token_blocks)
        return self.alignment.regroup(features)

    def frozen(self, features: Parts) -> Parts:
        """Return a batch's image features, computed with any trained adapters switched off.

        The image tower runs only if `features` holds pixels.
        """
        with adapters.switched_off(self.towers.image) if self.adapters else nullcontext():
            return self.encode(features.to(self.runtime.device))

    def frozen_output(self, features: Parts) -> Tensor:
        """Return the image tower's final embeddings [B, e], with any adapters switched off."""
        return self.frozen(features)[OUTPUT]
