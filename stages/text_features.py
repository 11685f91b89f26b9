"""Encode the prompts of every primitive and of all A×O pairs with the frozen text tower."""

from typing import Any

import numpy as np
import torch

from czsl.backbones import loading
from czsl.compute import runtime
from czsl.config import params, paths
from czsl.data.vocabulary import Vocabulary
from czsl.features import text_features
from czsl.formats import artifacts
from czsl.pipeline import current, preflight, scratch


def main() -> None:
    with current.with_backbone("text_features") as (own, compute):
        _run(own, compute)


def _run(own: dict[str, Any], compute: params.Compute) -> None:
    vocabulary, run = Vocabulary.read(paths.VOCABULARY), runtime.local(compute)
    backbone = loading.load(own["backbone"])
    preflight.check(vocabulary, backbone, run)
    text_features.note_namesakes(alike := text_features.namesakes(backbone.text, vocabulary))
    tower = backbone.text.to(run.device)
    pairs = torch.from_numpy(np.argwhere(np.ones(vocabulary.shape)))
    weights = backbone.record.weights
    inputs = paths.VOCABULARY, own["backbone"], weights, run.precision, own["code"]
    with scratch.resumable("text_features", *inputs) as kept:
        features = {
            "pairs": text_features.pairs(tower, vocabulary, pairs, run, kept),
            **text_features.primitives(tower, vocabulary, run),
        }
        on_cpu = {name: tensor.cpu() for name, tensor in features.items()}
        artifacts.write_arrays(paths.TEXT_FEATURES, on_cpu, weights=weights, namesakes=alike)


if __name__ == "__main__":
    main()
