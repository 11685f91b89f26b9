"""Settings that the backbone or the data rule out, found before the slow work starts."""

import torch

from czsl import methods
from czsl.backbones.loading import Backbone
from czsl.compute.runtime import Runtime
from czsl.data.vocabulary import PREFIX, Vocabulary
from czsl.errors import CzslError
from czsl.features.text_features import NameTokens, describe_token_collisions, token_collisions
from czsl.model import adapters
from czsl.pipeline.settings import resolve_all


@torch.no_grad()
def check(vocabulary: Vocabulary, backbone: Backbone, runtime: Runtime) -> None:
    """Raise if any method listed in params.yaml cannot run with this backbone and these labels.

    It is called before the slow work, so that no method fails after others have trained.
    """
    with runtime.autocast():
        width = backbone.text.encode([PREFIX]).shape[1]
    name = backbone.record.name
    blocks = len(backbone.image.blocks)
    planned = [settings.fitted(vocabulary) for settings, _ in resolve_all().values()]
    collisions = token_collisions(backbone.text, vocabulary)
    check_names(collisions, vocabulary, [settings.method for settings in planned])
    for settings in planned:
        methods.get(settings.method).check(settings.params, vocabulary, width)
        if settings.adapters:
            adapters.adapted_blocks(backbone.image, settings.adapters_for(blocks), name)
        if settings.reads_patches and not blocks:
            raise CzslError(
                f"{settings.method} needs patch tokens, and {name} gives none. "
                "Use another backbone."
            )
    if any(settings.prompts for settings in planned):
        NameTokens(backbone.text, vocabulary).check_tokens()


def check_names(
    collisions: list[list[list[str]]], vocabulary: Vocabulary, method_names: list[str]
) -> None:
    """Raise if a method relies on text, but most attribute or object names tokenise alike.

    `collisions` has, for attributes and then objects, the groups of names with identical tokens. A
    method can learn to tell a few such names apart, but not more than half of them.
    """
    readers = [name for name in method_names if methods.get(name).reads_text]
    sides = zip(collisions, vocabulary.shape, strict=False)
    if readers and any(2 * sum(map(len, groups)) > count for groups, count in sides):
        raise CzslError(
            f"{describe_token_collisions(collisions)}\nOr set methods=[probe], which reads no "
            f"text, in place of {', '.join(readers)}."
        )
