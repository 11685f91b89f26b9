"""Encode the prompts of every primitive and of all A×O pairs with the frozen text tower."""

from typing import Any

import numpy as np
import torch

from czsl.backbones import loading
from czsl.compute import runtime, slurm
from czsl.config import params, paths
from czsl.data import tags
from czsl.data.vocabulary import Vocabulary
from czsl.features import text_features
from czsl.features.prompt_store import PromptStore
from czsl.formats import artifacts
from czsl.pipeline import preflight, stage_config


def main() -> None:
    with stage_config.with_backbone("text_features") as (own, compute):
        if not slurm.run_as_job(compute, paths.job_logs(), "stages.text_features"):
            _run(own, compute)


def _run(own: dict[str, Any], compute: params.Compute) -> None:
    vocabulary, run = Vocabulary.read(paths.VOCABULARY), runtime.local(compute)
    backbone = loading.load(own["backbone"])
    preflight.check(vocabulary, backbone, run)
    text_features.warn_of_token_collisions(
        alike := text_features.token_collisions(backbone.text, vocabulary)
    )
    store, weights = PromptStore(backbone, run, paths.store()), backbone.record.weights

    def encode(names: Vocabulary) -> dict[str, torch.Tensor]:
        pairs = torch.from_numpy(np.argwhere(np.ones(names.shape)))
        return {"pairs": store.pairs(names, pairs), **store.primitives(names)}

    features, of_tags = encode(vocabulary), dict[str, torch.Tensor]()
    for index, names in enumerate(tags.read_names(paths.TAG_NAMES).values()):
        found = encode(Vocabulary(names, vocabulary.objects, {}))
        of_tags |= {f"{index}/{name}": array for name, array in found.items()}
    artifacts.write_arrays(paths.TEXT_FEATURES, features, weights=weights, namesakes=alike)
    artifacts.write_arrays(paths.TAG_FEATURES, of_tags)
    print(f"Prompts: {store.encoded:,} encoded, and the rest reused from the store.")


if __name__ == "__main__":
    main()
