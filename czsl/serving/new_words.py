"""This module adds attributes and objects to a trained model, by their names alone.

The backbone's zero-shot answer says how likely each new name is. The trained model divides the rest
of the probability among the names that it knows, so it stays the judge of those.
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

# Both constants were chosen on validation photos.
# This share of the training images' mean embedding is subtracted from each embedding. It is not
# all, since a name's mean score over those images is partly a bias and partly earned.
CENTRING = 0.5
# This is subtracted from the logits of new names, since a known name has a trained model behind it.
NEW_NAME_PENALTY = 0.75


def extend_vocabulary(
    vocabulary: Vocabulary, attributes: Iterable[str], objects: Iterable[str]
) -> Vocabulary:
    """Return the vocabulary with new names at its end, so that the old ones keep their indices."""
    return Vocabulary(
        _append_names("attribute", vocabulary.attributes, attributes),
        _append_names("object", vocabulary.objects, objects),
        vocabulary.pairs,
    )


def _append_names(kind: str, old_names: list[str], new_names: Iterable[str]) -> list[str]:
    """Return `old_names` followed by `new_names`, skipping with a warning any repeated name.

    `kind` is "attribute" or "object", for messages. Raise if a new name contains no word.
    """
    names = list(old_names)
    taken = set(map(identity, old_names))
    for name in new_names:
        if not isinstance(name, str) or not words(name):
            raise CzslError(f"The new {kind} {name!r} should be one or more words.")
        if identity(name) in taken:
            warn(f"The model has the {kind} {name!r} already.")
            continue
        if "," in name:
            warn(f"{name!r} is taken as one {kind}. To add several, give each apart.")
        names.append(" ".join(name.split()))
        taken.add(identity(name))
    return names


def text_tower(model: Model) -> TextTower:
    """Return the text tower of a model's backbone, and load it if need be.

    Raise if the backbone's towers share no embedding space, since new words then cannot be scored.
    """
    record = model.description.backbone
    if record.fitted_map:
        raise CzslError(
            f"This model cannot take new words, because the towers of {record.name} share no "
            "space. Label some photos of them, or train on a backbone such as siglip2-b-16."
        )
    if isinstance(model.backbone, loading.Backbone):
        return model.backbone.text
    return loading.restore(record, model.runtime, OTHER_WEIGHTS_ADVICE).text


def encode_name(tower: TextTower, name: str, runtime: Runtime) -> Tensor:
    """Return the text features [1, d] of the prompt for a name, such as "a photo of red".

    Raise if the prompt is too long for the text encoder `tower`, or if it reads no word in the
    name.
    """
    tower.check_length(prompt(name))
    if not len(tower.pieces(words(name), PREFIX)):
        raise CzslError(f"The backbone reads no word in {name!r}. Give another name.")
    return text_features.encode_texts(tower, [prompt(name)], runtime)


class NewWordScorer:
    """Extends a trained model's scores to the pairs of a vocabulary that has further names."""

    def __init__(self, model: Model, tower: TextTower, vocabulary: Vocabulary) -> None:
        """Prepare to score attributes and objects that `model` was not trained on.

        `vocabulary` has the model's own names followed by the new ones, as `extend_vocabulary`
        returns it. The new names' prompts are encoded with the text encoder `tower`.
        """
        self._model = model
        self.vocabulary = vocabulary
        text_features.warn_of_token_collisions(text_features.token_collisions(tower, vocabulary))
        # For attributes and then objects: all prompts' features, and how many of them are old.
        self._sides: list[tuple[Tensor, int]] = []
        old_sides = model.frozen_text.prompts.split(list(model.vocabulary.shape))
        for old, names in zip(old_sides, (vocabulary.attributes, vocabulary.objects), strict=True):
            new = [encode_name(tower, name, model.runtime) for name in names[len(old) :]]
            self._sides.append((torch.cat([old, *new]), len(old)))

    @torch.no_grad()
    def log_probabilities(self, inputs: Parts, logits: Tensor, pairs: np.ndarray) -> Tensor:
        """Return log-probabilities [B, A', O'] of all attribute-object pairs, new names included.

        `logits` [B, P] are the trained model's for its own `pairs` [P, 2], on the images `inputs`.
        A name that was added after training gets its probability from the backbone's zero-shot
        prediction, and the trained model divides the rest among the names that it knows.
        """
        model = self._model
        attribute_count, object_count = model.vocabulary.shape
        grid = logits.new_full((len(logits), attribute_count * object_count), -torch.inf)
        columns = torch.from_numpy(model.vocabulary.index(pairs)).to(grid.device)
        grid[:, columns] = logits.log_softmax(1)
        grid = grid.unflatten(1, model.vocabulary.shape)

        embedding = model.frozen_output(inputs)
        centred = embedding - CENTRING * model.alignment.mean_output(embedding.shape[1])
        scaled = model.method.scale * centred / embedding.norm(dim=1, keepdim=True)
        for axis, (prompts, old_count) in enumerate(self._sides, start=1):
            zero_shot_logits = scaled @ prompts.T
            zero_shot_logits[:, old_count:] -= NEW_NAME_PENALTY
            other_axis = 3 - axis
            log_shares = F.log_softmax(zero_shot_logits, 1).unsqueeze(other_axis)
            old_shares, new_shares = log_shares.split([old_count, len(prompts) - old_count], axis)
            # A new name takes its share from the old ones, whatever the other axis says.
            old_names = grid + old_shares.logsumexp(axis, keepdim=True)
            new_names = grid.logsumexp(axis, keepdim=True) + new_shares
            grid = torch.cat([old_names, new_names], axis)
        return grid
