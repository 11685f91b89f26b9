"""Settings that the backbone or the data rule out, found before the slow work starts."""

from typing import TYPE_CHECKING

import torch

from czsl import methods, params
from czsl.backbones import adapters
from czsl.backbones.text_features import Spelling
from czsl.errors import CzslError
from czsl.runtime import Runtime
from czsl.training.settings import resolve
from czsl.vocabulary import PREFIX, Vocabulary

if TYPE_CHECKING:
    from czsl.backbones.loading import Backbone


@torch.no_grad()
def check(p: params.Params, vocabulary: Vocabulary, backbone: "Backbone", runtime: Runtime) -> None:
    """For every method in `methods`, so that the last cannot fail after the first has trained."""
    with runtime.autocast():
        name, width = backbone.record.name, backbone.text.encode([PREFIX]).shape[1]
    every = [resolve(p, method, params.method_block(method))[0] for method in p.methods]
    for settings in every:
        method = methods.get(settings.method)
        method.check(settings.method_params(), vocabulary, width)
        if settings.adapters:
            adapters.depths(backbone.image, settings.adapters, name)
        if "patches" in method.features and not len(backbone.image.blocks):
            raise CzslError(
                f"{settings.method} needs patch tokens, and {name} gives none. "
                "Use another backbone."
            )
    if any(settings.prompts for settings in every):
        Spelling(backbone.text, vocabulary).check_tokens()
