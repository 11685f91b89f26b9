"""This module connects a backbone's text tower to its folder in the feature store."""

from pathlib import Path

from czsl.backbones.loading import Backbone
from czsl.compute.runtime import Runtime
from czsl.features.store import TOLERANCE, PromptCache, Store
from czsl.features.text_features import PromptEncoder


def cached_prompt_encoder(
    backbone: Backbone, runtime: Runtime, store: Path | None
) -> PromptEncoder:
    """Move the text tower to the device, and return an encoder that encodes no prompt twice.

    Features are cached on disk under the folder `store`. If that is None, they are cached in memory
    for as long as the encoder lives. Either way, the encoder's results are on the CPU.
    """
    encoder = PromptEncoder(backbone.text.to(runtime.device), runtime)
    on_disk = None
    if store:
        folder = store / "features" / f"{backbone.record.weights}-text-{runtime.precision}"
        on_disk = Store(folder, {"output": encoder.probe}, TOLERANCE[runtime.precision])
    encoder.cache = PromptCache(on_disk)
    return encoder
