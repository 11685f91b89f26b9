"""`czsl check-method`: what must hold for every method, tried on a tiny, random CLIP."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import open_clip
import torch
from safetensors.torch import save_file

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
from czsl.features import pixels
from czsl.model import saved
from czsl.model.builder import TrainingData, build_model
from czsl.model.classifier import Classifier, DecisionRule
from czsl.model.dataset import Dataset
from czsl.model.description import Settings
from czsl.model.model import Model
from czsl.model.text_prototypes import FrozenText
from czsl.pipeline.settings import resolve
from czsl.training import loop
from czsl.training.acceleration import MicroBatch

TUNINGS = ("heads", "prompts", "adapters")
TINY = {
    "embed_dim": 64,
    "vision_cfg": {"image_size": 32, "patch_size": 8, "layers": 2, "width": 64},
    "text_cfg": {"context_length": 16, "layers": 1, "width": 64, "heads": 1},
}
CPU = Runtime(params.Compute(precision="float32"), devices.CPU)


def run(name: str) -> None:
    """Smoke-test the named method on a tiny random CLIP, in each tuning mode that it supports.

    The checks cover gradients, scores, and saving and loading. Print a verdict for each mode, and
    raise if any check fails.
    """
    config = params.load().model_copy(update={"adapters": params.Adapters()})
    all_faults = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "open_clip_config.json").write_text(json.dumps({"model_cfg": TINY}))
        save_file(open_clip.CLIP(**TINY).state_dict(), Path(folder, "open_clip_model.safetensors"))
        for tuning in TUNINGS[:1] if methods.get(name).mode else TUNINGS:
            settings, scoring = resolve(config.model_copy(update={"tuning": tuning}), name)
            model, batch = _tiny_model(settings, f"local-dir:{folder}")
            mode = settings.tuning
            faults = [
                *training_faults(model, batch),
                *scoring_faults(model, DecisionRule(scoring), batch[0], Path(folder, mode)),
            ]
            print(f"{name} with `{mode}` tuning: {'FAILED' if faults else 'passed'}")
            all_faults += [f"{mode}: {fault}" for fault in faults]
    if all_faults:
        raise CzslError(f"{name} has failed:{bullets(all_faults)}")


def training_faults(model: Model, batch: MicroBatch) -> Iterator[str]:
    """Take two optimiser steps on `batch`, and yield a message if a parameter gets no gradient.

    One step would not do: an adapter's first layer gets a gradient only from the second step on.
    """
    if model.settings.train:
        step, _ = loop.make_step(model.train(), lr=0.01, weight_decay=0)
        for _ in range(2):
            step([batch])
    weights = model.named_parameters()
    if idle := [name for name, p in weights if p.grad is None or p.grad.abs().max() < 1e-6]:
        yield f"no gradient reaches {join_words(idle)}."


@torch.no_grad()
def scoring_faults(model: Model, rule: DecisionRule, images: Parts, folder: Path) -> Iterator[str]:
    """Score `images`, and yield a message for each fault that the scores reveal.

    The faults are that an image's scores depend on the rest of its batch, that all images score
    alike, and that the model scores differently once saved to `folder` and loaded again.
    """
    classifier = Classifier(model, rule)
    alone = torch.cat([classifier(image).scores for image in images.split(1)])
    if not torch.allclose(classifier(images).scores, alone, 1e-4, 1e-4):
        yield "an image's scores depend on the other images of its batch."
    if not alone.std(0).max() > 0:
        yield "the scores are the same for every image, or are not numbers."
    saved.save(saved.TrainedModel(model, rule), folder, classifier.prototypes)
    copy = saved.load(folder, model.runtime)
    if not torch.allclose(Classifier(copy.model, copy.rule)(images).scores, alone, 1e-3, 1e-3):
        yield "a saved copy gives other scores. Keep all that is fitted in parameters or buffers."


def _tiny_model(settings: Settings, backbone_name: str) -> tuple[Model, MicroBatch]:
    """Return an untrained model and a batch of (inputs, labels), for smoke-testing a method.

    The data is synthetic: one generated image for each training pair of 8 attributes and 8 shapes.
    """
    pairs = np.argwhere(np.ones((8, 8)))
    splits = {"train": pairs[(pairs.sum(1) % 4) > 0], "val": pairs[:9], "test": pairs[-9:]}
    vocabulary = Vocabulary(list(shapes.ATTRIBUTES[:8]), list(shapes.OUTLINES)[:8], splits)
    backbone = loading.load(backbone_name)
    rng = np.random.default_rng(0)
    pictures = (shapes.draw(*vocabulary.names(label), rng) for label in vocabulary.seen)
    drawn = torch.stack([pixels.to_pixels(picture, backbone.image.resize) for picture in pictures])
    features = backbone.image(drawn)
    train = Dataset(vocabulary.seen, features)
    data = TrainingData(
        vocabulary=vocabulary,
        backbone=backbone.record.model_copy(update={"parts": features.widths}),
        text=FrozenText.encode(backbone.text, vocabulary, CPU),
        train=train,
    )
    model = build_model(settings, data, CPU, backbone=backbone)
    loop.fit_closed_forms(model, train)
    images = Parts({PIXELS: drawn}) if settings.reads_pixels else features
    labels = loop.training_labels(vocabulary, train.labels)
    return model, (images.map(lambda part: part[::4]), labels[::4])
