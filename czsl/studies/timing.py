"""This module times the encoding and the training of the current project on a few real images."""

import math
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import psutil
import torch

from czsl.backbones import acceleration, loading
from czsl.backbones.parts import Parts
from czsl.backbones.record import BackboneRecord
from czsl.compute import runtime
from czsl.config import params, paths
from czsl.data.manifest import Manifest
from czsl.data.photos.image_file import ImageFile
from czsl.data.sources.location import Location
from czsl.features import image_features
from czsl.features.encoder import Encoder
from czsl.formats.artifacts import read_arrays
from czsl.model import dataset
from czsl.model.builder import TrainingData, build_model
from czsl.model.dataset import CPU_BYTES, Dataset
from czsl.model.disk_features import as_tensors
from czsl.model.text_prototypes import FrozenText
from czsl.pipeline.settings import resolve
from czsl.training import loop

SAMPLE_IMAGES = 16
REPEATS = 2  # timed calls, after one that is not


class Sample(NamedTuple):
    """This holds a few encoded training images, and what encoding the others will cost."""

    files: list[ImageFile]
    labels: np.ndarray
    features: dict[str, np.ndarray]
    backbone: BackboneRecord
    missing: int  # images that the store lacks
    seconds: float  # to encode those
    device: str
    memory_bytes: int  # of that device


class Cost(NamedTuple):
    """This holds what one training takes."""

    seconds: float
    peak_bytes: int


def encode_sample() -> Sample:
    """Encode a few training images, and estimate the time for all that the store lacks."""
    config = params.load()
    run = runtime.local(config.compute)
    manifest = Manifest.read(paths.MANIFEST)
    files = manifest.files(Location.read(paths.SOURCE).folder())
    backbone = loading.load(config.backbone_name, config.image_size, config.crops)
    acceleration.move_to_device(backbone.image, run)
    encoder = Encoder(backbone, run, paths.store())
    hashes = {file.hash for split in files.values() for file in split}
    missing = sum(not encoder.store.has(file_hash) for file_hash in hashes)
    rows = np.linspace(0, len(files["train"]) - 1, SAMPLE_IMAGES).astype(int)
    chosen = [files["train"][row] for row in rows]
    started = time.perf_counter()
    parts = image_features.encode(backbone.image, chosen, run)
    seconds = (time.perf_counter() - started) * missing / len(chosen)
    memory = torch.cuda.mem_get_info(run.device)[1] if run.on_gpu else psutil.virtual_memory().total
    labels = manifest.splits["train"].labels[rows]
    features = {name: part.numpy() for name, part in parts.items()}
    device = run.describe()["device"]
    return Sample(chosen, labels, features, encoder.record, missing, seconds, device, memory)


def time_training(method: str, sample: Sample) -> Cost | None:
    """Take a few steps on copies of the sample, and return the cost of the whole training.

    That covers every epoch's steps and validation. Return None if a GPU runs out of memory.
    """
    try:
        return _time_training(method, sample)
    except torch.OutOfMemoryError:
        return None


def _time_training(method: str, sample: Sample) -> Cost:
    """Return what `time_training` does, but raise if a GPU runs out of memory."""
    config = params.load()
    settings, _ = resolve(config, method)
    run = runtime.local(config.compute)
    manifest = Manifest.read(paths.MANIFEST)
    vocabulary = manifest.vocabulary
    count = len(manifest.sample_training_indices(settings.photos_per_pair, settings.seed))
    options = settings.train
    size = min(count, int(options.batch_size)) if options else SAMPLE_IMAGES
    images = Dataset(sample.labels, Parts(as_tensors(sample.features)), sample.files)
    batch = images.subset(np.arange(size) % SAMPLE_IMAGES)
    text = FrozenText.from_arrays(read_arrays(paths.TEXT_FEATURES, framework="pt"), vocabulary)
    data = TrainingData(vocabulary=vocabulary, backbone=sample.backbone, text=text, train=batch)
    model = build_model(settings, data, run)
    batch = batch.for_model(model).to_device(model)

    seconds = 0.0
    if options:
        # The steps may need what a method fits beforehand, for which every name must occur.
        copies = images.subset(np.arange(len(vocabulary.seen)) % SAMPLE_IMAGES)
        loop.fit_closed_forms(model, replace(copies, labels=vocabulary.seen).for_model(model))
        step, _ = loop.make_step(model.train(), float(options.lr), options.weight_decay)
        a_step = _seconds(lambda: step(next(loop.epoch_batches(model, batch, options, 0, 0))), run)
        prototypes = model.prototypes(vocabulary.seen)
        scoring = _seconds(
            lambda: list(dataset.scores(model, batch.stream(model), prototypes)), run
        )
        validation = scoring * len(manifest.splits["val"].images) / size
        seconds = int(options.epochs) * (math.ceil(count / size) * a_step + validation)

    if run.on_gpu:
        return Cost(seconds, torch.cuda.max_memory_allocated(run.device))
    unit = 1 if sys.platform == "darwin" else 1024
    features = min(CPU_BYTES, batch.nbytes * count // size)
    return Cost(seconds, unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + features)


def _seconds(work: Callable[[], object], run: runtime.Runtime) -> float:
    """Return how long one call of `work` takes, once a first one has warmed the device up."""
    ends = []
    for _ in range(1 + REPEATS):
        work()
        if run.on_gpu:
            torch.cuda.synchronize(run.device)
        ends.append(time.perf_counter())
    return (ends[-1] - ends[0]) / REPEATS
