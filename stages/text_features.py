"""Encode the prompts of every primitive and of all A×O pairs with the frozen text tower."""

import numpy as np
import torch

from czsl import artifacts, params, paths, runtime
from czsl.backbones import loading, text_features
from czsl.pipeline import current, outside, preflight, scratch
from czsl.vocabulary import Vocabulary


def main() -> None:
    with current.inputs("text_features", outside.text_features) as p:
        _run(p)


def _run(p: params.Params) -> None:
    vocabulary, run = Vocabulary.read(paths.VOCABULARY), runtime.local(p.compute)
    backbone = loading.load(p.backbone_name)
    preflight.check(vocabulary, backbone, run)
    text_features.note_namesakes(alike := text_features.namesakes(backbone.text, vocabulary))
    tower = backbone.text.to(run.device)
    pairs = torch.from_numpy(np.argwhere(np.ones(vocabulary.shape)))
    weights, own = backbone.record.weights, artifacts.read_json(paths.settings("text_features"))
    inputs = paths.VOCABULARY, p.backbone_name, weights, run.precision, own["code"]
    with scratch.resumable("text_features", *inputs) as kept:
        features = {
            "pairs": text_features.pairs(tower, vocabulary, pairs, run, kept),
            **text_features.primitives(tower, vocabulary, run),
        }
        on_cpu = {name: tensor.cpu() for name, tensor in features.items()}
        facts = {"weights": weights, "files": own["outside"].get(outside.WEIGHTS)}
        artifacts.write_arrays(paths.TEXT_FEATURES, on_cpu, **facts, namesakes=alike)


if __name__ == "__main__":
    main()
