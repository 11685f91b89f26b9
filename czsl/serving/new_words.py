"""Attributes and objects that a model was never trained on, added by their names alone.

Zero-shot says how likely each new name is. The trained model divides the rest among the names that
it knows, so it stays the judge of those.
"""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones import loading
from czsl.backbones.parts import Parts
from czsl.backbones.text import TextTower
from czsl.compute.runtime import Runtime
from czsl.data.vocabulary import PREFIX, Vocabulary, identity, prompt, words
from czsl.errors import CzslError, warn
from czsl.features import text_features
from czsl.model.model import Model
from czsl.model.saved import OTHER_WEIGHTS_ADVICE

# Both were chosen on validation photos. A name's mean score over the training images is partly a
# bias and partly earned, and a known name has a trained model behind it.
CENTRING = 0.5
HANDICAP = 0.75  # on the logits of new names


def extended(known: Vocabulary, attributes: Iterable[str], objects: Iterable[str]) -> Vocabulary:
    """With the new names after the known ones, whose indices so stay as they are."""
    sides = []
    for kind, own, new in (
        ("attribute", known.attributes, attributes),
        ("object", known.objects, objects),
    ):
        names, taken = list(own), set(map(identity, own))
        for name in new:
            if not isinstance(name, str) or not words(name):
                raise CzslError(f"The new {kind} {name!r} should be one or more words.")
            if identity(name) in taken:
                warn(f"The model has the {kind} {name!r} already.")
            else:
                if "," in name:
                    warn(f"{name!r} is taken as one {kind}. To add several, give each apart.")
                names.append(" ".join(name.split()))
                taken.add(identity(name))
        sides.append(names)
    return Vocabulary(sides[0], sides[1], known.pairs)


def text_tower(model: Model) -> TextTower:
    record = model.description.backbone
    if record.fitted_map:
        raise CzslError(
            f"This model cannot take new words, because the towers of {record.name} share no "
            "space. Label some photos of them, or train on a backbone such as siglip2-b-16."
        )
    if isinstance(model.backbone, loading.Backbone):
        return model.backbone.text
    return loading.restore(record, model.runtime, OTHER_WEIGHTS_ADVICE).text


def encode(tower: TextTower, name: str, runtime: Runtime) -> Tensor:
    """[1, d]"""
    tower.check_length(prompt(name))
    if not len(tower.pieces(words(name), PREFIX)):
        raise CzslError(f"The backbone reads no word in {name!r}. Give another name.")
    return text_features.of_texts(tower, [prompt(name)], runtime)


class NewWords:
    def __init__(self, model: Model, tower: TextTower, vocabulary: Vocabulary) -> None:
        """`vocabulary` is the model's, `extended`."""
        self._model, self.vocabulary = model, vocabulary
        text_features.warn_of_token_collisions(text_features.token_collisions(tower, vocabulary))
        self._sides: list[tuple[Tensor, int]] = []  # all prompts' features, and how many are known
        known = model.frozen_text.prompts.split(list(model.vocabulary.shape))
        for own, names in zip(known, (vocabulary.attributes, vocabulary.objects), strict=True):
            new = [encode(tower, name, model.runtime) for name in names[len(own) :]]
            self._sides.append((torch.cat([own, *new]), len(own)))

    @torch.no_grad()
    def scores(self, inputs: Parts, logits: Tensor, pairs: np.ndarray) -> Tensor:
        """Log-probabilities [B, A', O'], from the model's log-scores [B, P] of its `pairs`."""
        known = self._model.vocabulary
        grid = logits.new_full((len(logits), known.shape[0] * known.shape[1]), -torch.inf)
        grid[:, torch.from_numpy(known.index(pairs)).to(grid.device)] = logits.log_softmax(1)
        grid = grid.unflatten(1, known.shape)
        embedding = self._model.frozen_output(inputs)
        centred = embedding - CENTRING * self._model.alignment.mean_output(embedding.shape[1])
        scaled = self._model.method.scale * centred / embedding.norm(dim=1, keepdim=True)
        for axis, (prompts, count) in enumerate(self._sides, 1):
            own = scaled @ prompts.T
            own[:, count:] -= HANDICAP
            shares = F.log_softmax(own, 1).unsqueeze(3 - axis)
            old, new = shares.split([count, len(prompts) - count], axis)
            # A new name takes its share from the known ones, whatever the other axis says.
            grid = torch.cat(
                [grid + old.logsumexp(axis, True), grid.logsumexp(axis, True) + new], axis
            )
        return grid
