"""Encode the prompts of every primitive and of all A×O pairs with the frozen text tower."""

from functools import partial

import numpy as np
import torch

from czsl.backbones import loading
from czsl.compute import runtime, slurm
from czsl.config import params, paths
from czsl.data import tags
from czsl.data.vocabulary import Vocabulary
from czsl.features import text_features
from czsl.features.prompt_store import cached_prompt_encoder
from czsl.formats import artifacts
from czsl.pipeline import external_inputs, preflight, stage_config


def main() -> None:
    """Encode the prompts of all attributes, objects and pairs, and write the text feature files.

    The work is submitted as a SLURM job if the `compute` params ask for that.
    """
    with stage_config.running("text_features") as stage:
        config = stage.params
        hash_backbone = partial(external_inputs.hash_backbone, config.backbone_name)
        with stage_config.watching("backbone's files", stage.files, hash_backbone):
            if not slurm.run_as_job(config.compute, paths.job_logs(), "stages.text_features"):
                _write_features(config)


def _write_features(config: params.Params) -> None:
    """Encode the prompts of all attributes, objects and pairs, and write their features.

    A second file gets the same for each tag (an extra label column, such as gender), whose values
    take the place of the attributes. Prompts already cached on disk are not encoded again.
    """
    vocabulary = Vocabulary.read(paths.VOCABULARY)
    run = runtime.local(config.compute)
    backbone = loading.load(config.backbone_name)
    preflight.check(vocabulary, backbone, run)
    collisions = text_features.token_collisions(backbone.text, vocabulary)
    text_features.warn_of_token_collisions(collisions)
    store = cached_prompt_encoder(backbone, run, paths.store())

    def encode(names: Vocabulary) -> dict[str, torch.Tensor]:
        """Return the text features of every attribute, object and attribute-object pair."""
        pairs = torch.from_numpy(np.argwhere(np.ones(names.shape)))
        return {"pairs": store.pairs(names, pairs), **store.primitives(names)}

    artifacts.write_arrays(
        paths.TEXT_FEATURES,
        encode(vocabulary),
        weights=backbone.record.weights,
        namesakes=collisions,
    )
    of_tags = {
        f"{index}/{name}": array
        for index, names in enumerate(tags.read_names(paths.TAG_NAMES).values())
        for name, array in encode(Vocabulary(names, vocabulary.objects, {})).items()
    }
    artifacts.write_arrays(paths.TAG_FEATURES, of_tags)
    print(f"Prompts: {store.encoded:,} encoded, and the rest reused from the store.")


if __name__ == "__main__":
    main()
