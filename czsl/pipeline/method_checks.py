"""`czsl check-method`: what must hold for every method, tried on a tiny, random CLIP."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import open_clip
import torch
from safetensors.torch import save_file
from torch import Tensor

from czsl import methods
from czsl.backbones import loading
from czsl.backbones.part_names import PIXELS
from czsl.backbones.parts import Parts
from czsl.compute import devices
from czsl.compute.runtime import Runtime
from czsl.config import params
from czsl.data.sources import shapes
from czsl.data.vocabulary import Vocabulary
from czsl.errors import CzslError, bullets, join_words
from czsl.features import alignment, pixels
from czsl.graph.clustering import Clustering
from czsl.model import saved
from czsl.model.classifier import Classifier, DecisionRule
from czsl.model.dataset import Dataset
from czsl.model.description import Description
from czsl.model.model import FixedArrays, Model
from czsl.pipeline import settings
from czsl.training import loop
from czsl.training.step import Step

TUNINGS = ("heads", "prompts", "adapters")
TINY = {
    "embed_dim": 64,
    "vision_cfg": {"image_size": 32, "patch_size": 8, "layers": 2, "width": 64},
    "text_cfg": {"context_length": 16, "layers": 1, "width": 64, "heads": 1},
}
CPU = Runtime(params.Compute(precision="float32"), devices.CPU)


def run(name: str) -> None:
    p, found = params.load(), []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "open_clip_config.json").write_text(json.dumps({"model_cfg": TINY}))
        save_file(open_clip.CLIP(**TINY).state_dict(), Path(folder, "open_clip_model.safetensors"))
        for tuning in TUNINGS[: 1 if methods.get(name).mode else None]:
            own = p.model_copy(update={"tuning": tuning, "adapters": params.Adapters()})
            model, policy, batch = _untrained(own, name, f"local-dir:{folder}")
            mode = model.settings.tuning
            faults = [
                *of_training(model, batch),
                *of_scores(model, policy, batch[0], Path(folder, mode)),
            ]
            print(f"{name} with `{mode}` tuning: {'FAILED' if faults else 'passed'}")
            found += [f"{mode}: {fault}" for fault in faults]
    if found:
        raise CzslError(f"{name} has failed:{bullets(found)}")


def of_training(model: Model, batch: tuple[Parts, Tensor]) -> Iterator[str]:
    """The faults that two steps show. An adapter's first layer has no gradient in the first."""
    if model.settings.train:
        step = Step(model.train(), 0.01, 0)
        for _ in range(2):
            step([batch], 1, len(batch[1]))
    weights = model.named_parameters()
    if idle := [name for name, p in weights if p.grad is None or p.grad.abs().max() < 1e-6]:
        yield f"no gradient reaches {join_words(idle)}."


@torch.no_grad()
def of_scores(model: Model, policy: DecisionRule, images: Parts, folder: Path) -> Iterator[str]:
    answerer = Classifier(model, policy)
    alone = torch.cat([answerer(image).scores for image in images.split(1)])
    if not torch.allclose(answerer(images).scores, alone, 1e-4, 1e-4):
        yield "an image's scores depend on the other images of its batch."
    if not alone.std(0).max() > 0:
        yield "the scores are the same for every image, or are not numbers."
    saved.save(saved.TrainedModel(model, policy), folder, answerer.prototypes)
    copy = Classifier(*saved.load(folder, model.runtime)[:2])
    if not torch.allclose(copy(images).scores, alone, 1e-3, 1e-3):
        yield "a saved copy gives other scores. Keep all that is fitted in parameters or buffers."


def _untrained(
    p: params.Params, name: str, tiny: str
) -> tuple[Model, DecisionRule, tuple[Parts, Tensor]]:
    pairs, rng = np.argwhere(np.ones((8, 8))), np.random.default_rng(0)
    splits = {"train": pairs[(pairs.sum(1) % 4) > 0], "val": pairs[:9], "test": pairs[-9:]}
    vocabulary = Vocabulary(list(shapes.ATTRIBUTES[:8]), list(shapes.OUTLINES)[:8], splits)
    backbone, labels = loading.load(tiny), vocabulary.seen
    pictures = (shapes.draw(*vocabulary.names(label), rng) for label in labels)
    drawn = torch.stack([pixels.to_pixels(picture, backbone.image.resize) for picture in pictures])
    features = backbone.image(drawn)
    chosen, scoring = settings.resolve(p, name, params.method_block(name))
    chosen, inputs = chosen.fitted(vocabulary), {}
    if isinstance(chosen.params, Clustering):
        inputs = chosen.params.inputs(vocabulary, vocabulary.grid("train"), 0)
    arrays = alignment.fit(lambda: [{n: part.numpy() for n, part in features.items()}], None)
    given = FixedArrays.of(arrays, inputs)
    record = backbone.record.model_copy(update={"parts": features.widths})
    description = Description(backbone=record, settings=chosen, vocabulary=vocabulary)
    model = Model(description, given, CPU, backbone)
    loop.fit_closed_forms(model, Dataset(labels, features))
    images = Parts({PIXELS: drawn}) if chosen.reads_pixels else features
    batch = images.map(lambda part: part[::4]), loop.training_labels(vocabulary, labels)[::4]
    return model, DecisionRule(scoring), batch
