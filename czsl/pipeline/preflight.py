"""Settings that the backbone or the data rule out, found before the slow work starts."""

import torch

from czsl import methods
from czsl.backbones.loading import Backbone
from czsl.compute.runtime import Runtime
from czsl.config import params
from czsl.data.vocabulary import PREFIX, Vocabulary
from czsl.errors import CzslError
from czsl.features.text_features import NameTokens, describe_token_collisions, token_collisions
from czsl.graph import feasibility_file
from czsl.model import adapters
from czsl.pipeline.settings import resolve_all


@torch.no_grad()
def check(vocabulary: Vocabulary, backbone: Backbone, runtime: Runtime) -> None:
    """For every method in `methods`, so that the last cannot fail after the first has trained."""
    with runtime.autocast():
        name, width = backbone.record.name, backbone.text.encode([PREFIX]).shape[1]
    blocks = len(backbone.image.blocks)
    every = [settings.fitted(vocabulary) for settings, _ in resolve_all().values()]
    check_names(token_collisions(backbone.text, vocabulary), vocabulary, [s.method for s in every])
    for settings in every:
        methods.get(settings.method).check(settings.params, vocabulary, width)
        if settings.adapters:
            adapters.depths(backbone.image, settings.adapters_for(blocks), name)
        if settings.reads_patches and not blocks:
            raise CzslError(
                f"{settings.method} needs patch tokens, and {name} gives none. "
                "Use another backbone."
            )
    if any(settings.prompts for settings in every):
        NameTokens(backbone.text, vocabulary).check_tokens()
    if given := feasibility_file.locate(params.load()):
        feasibility_file.read(given, vocabulary)


def check_names(alike: list[list[list[str]]], vocabulary: Vocabulary, listed: list[str]) -> None:
    """A method can learn to tell a few names apart, but not most."""
    readers = [name for name in listed if methods.get(name).reads_text]
    sides = zip(alike, vocabulary.shape, strict=False)
    if readers and any(2 * sum(map(len, groups)) > count for groups, count in sides):
        raise CzslError(
            f"{describe_token_collisions(alike)}\nOr set methods=[probe], which reads no text, "
            f"in place of {', '.join(readers)}."
        )
