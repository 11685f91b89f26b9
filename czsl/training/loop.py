"""The one training loop, for every method and tuning mode."""

import itertools
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from czsl.backbones import acceleration
from czsl.compute.runtime import memory_advice
from czsl.config.params import Preset
from czsl.data.vocabulary import Vocabulary
from czsl.errors import CzslError, warn
from czsl.evaluation.metrics import best_epoch, validation_score
from czsl.methods import ADD_TRAIN_ADVICE, Images, Labels, Training
from czsl.model.dataset import Dataset
from czsl.model.model import Model
from czsl.training.step import Step
from czsl.training.train_state import TrainState
from czsl.training.validation import validate

# Steps in a leg. Each leg is seeded afresh, so a run can resume after any, and only at its end
# does the host wait for the device.
SYNC_INTERVAL = 50
PREPARED = 4096  # images at once, for a fit in closed form
FEW_IMAGES = 8  # under which BatchNorm's statistics are noise
SAVE_EVERY = 2.0  # seconds between saves, at the least
SAVE_PAUSES = 20  # and this many times what the last save took


def fit(
    model: Model, rows: Dataset, val: Dataset | None = None, state: Path | None = None
) -> list[dict[str, Any]]:
    """Train the model in place, and return each epoch's losses and validation AUC.

    It keeps the epoch with the best closed-world AUC on `val`, or without that the last. With
    `state`, it saves its progress in that file and resumes from it.
    """
    train, name, curve = model.settings.train, model.settings.method, []
    if not train and any(parameter.requires_grad for parameter in model.parameters()):
        raise CzslError(
            f"{name} has parameters, but nothing would train them. {ADD_TRAIN_ADVICE} If it needs "
            "no "
            'steps, set its `mode` to "frozen" and keep what it fits in buffers.'
        )
    fit_closed_forms(model, rows)
    if train:
        labels = training_labels(model.vocabulary, rows.labels).to(model.runtime.device)
        train, rows, val = (
            train.filled(Preset()),
            rows.to_device(model),
            val and val.to_device(model),
        )
        accelerate(model, len(labels), train)
        curve = _epochs(model, rows, labels, val, train, state)
    model.eval()
    return curve


def fit_closed_forms(model: Model, rows: Dataset) -> None:
    """On the frozen features, whatever is tuned later."""
    device, labels = model.runtime.device, training_labels(model.vocabulary, rows.labels)

    def batches() -> Iterator[tuple[Images, Labels]]:
        for parts, own in zip(rows.features.split(PREPARED), labels.split(PREPARED), strict=True):
            yield model.images(parts.to(device)), Labels(*own.to(device).unbind(1))

    model.method.prepare_in_batches(batches)


def accelerate(model: Model, images: int, train: Training) -> None:
    """Compile and checkpoint the towers that run at every step, as `compute` asks."""
    runtime, settings = model.runtime, model.settings
    # A prompt of whole names has a shape for each combination of their lengths: too many graphs.
    prompts = settings.tuned.tokens and bool(model.method.branches)

    def work() -> float:
        """Frozen weights get no gradient, so the way back costs as much as the way forward."""
        own, total = images / runtime.world, 0.0
        if settings.reads_pixels:
            total += own * acceleration.flops_per_image(model.towers.image, runtime)
        if prompts:
            calls = images / min(int(train.micro_batch), int(train.batch_size))
            total += calls * acceleration.count_flops(lambda: model.prompts(model.seen), runtime)
        return 2 * train.epochs * total

    if settings.runs_towers and acceleration.should_compile(runtime, work):
        if settings.reads_pixels:
            acceleration.compile_blocks(model.towers.image)
        if prompts:
            acceleration.compile_blocks(model.text_tower)
    if model.adapters and runtime.compute.checkpointing:
        acceleration.checkpoint_blocks(model.towers.image)


def training_labels(vocabulary: Vocabulary, labels: np.ndarray) -> Tensor:
    """[N, 2] → [N, 3]: with each label's index among the seen pairs."""
    pair = vocabulary.positions_in(labels, vocabulary.seen)
    return torch.from_numpy(np.column_stack([labels, pair]))


def _epochs(
    model: Model,
    rows: Dataset,
    labels: Tensor,
    val: Dataset | None,
    train: Training,
    state: Path | None,
) -> list[dict[str, Any]]:
    runtime, name, lr = model.runtime, model.settings.method, float(train.lr)
    step = Step(model, lr, train.weight_decay)
    progress = TrainState()
    if state and state.exists():
        progress = TrainState.restore(state, model, step.optimizer)
        if runtime.rank == 0:
            epoch, taken = progress.epoch + 1, progress.step
            warn(f"{name} resumes in epoch {epoch}, after {taken} of its steps.")
    next_save = time.monotonic() + SAVE_EVERY
    steps = len(plan(torch.arange(len(labels)), train))
    _warn_of_few_images(model, train, name)
    done, quiet = progress.epoch * steps + progress.step, runtime.rank > 0
    advice = f"Set compute.checkpointing to true, or else lower {name}.train.micro_batch."

    with tqdm(None, name, train.epochs * steps, initial=done, unit="step", disable=quiet) as bar:
        while progress.epoch < train.epochs:
            seed = _seed(model.settings.seed, progress.epoch)
            order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
            todo = plan(order.to(runtime.device), train)[progress.step :]
            indices = [part for _, parts in todo for part in parts]
            own = [part[runtime.share(len(part))] for part in indices] if rows.files else indices
            stream = zip(
                rows.batches(model, own, seed), (labels[part] for part in indices), strict=True
            )
            step.set_lr(lr * 0.5 ** (progress.epoch // train.halve_every))
            model.train()
            for start in range(0, len(todo), SYNC_INTERVAL):
                runtime.seed(_seed(seed, progress.step, 0))
                losses = []
                with memory_advice(advice):
                    for size, parts in todo[start : start + SYNC_INTERVAL]:
                        losses.append(step(itertools.islice(stream, len(parts)), len(parts), size))
                        bar.update()
                _end_leg(model, progress, step.names, losses)
                if progress.step == steps:
                    _end_epoch(
                        model, progress, runtime.gather(validate(model, val))[0] if val else {}
                    )
                    if val:
                        bar.set_postfix(val=validation_score(progress.curve[-1]), refresh=False)
                if state and runtime.rank == 0 and (now := time.monotonic()) >= next_save:
                    progress.save(state, model, step.optimizer)
                    next_save = now + max(SAVE_EVERY, SAVE_PAUSES * (time.monotonic() - now))
    model.load_state_dict(progress.best)
    return progress.curve


def plan(order: Tensor, train: Training) -> list[tuple[int, list[Tensor]]]:
    """For each step, the size of the batch and its micro-batches of indices.

    No image is dropped or repeated. BatchNorm needs two in a micro-batch, so a last batch too
    small for that joins the one before.
    """
    batches = list(order.split(int(train.batch_size)))
    if len(batches[-1]) < 2:
        if len(batches) == 1:
            raise CzslError("Training needs at least two images. Label more, or use more of them.")
        batches[-2:] = [torch.cat(batches[-2:])]
    counts = (min(math.ceil(len(b) / int(train.micro_batch)), len(b) // 2) for b in batches)
    return [(len(b), list(b.tensor_split(count))) for b, count in zip(batches, counts, strict=True)]


def _warn_of_few_images(model: Model, train: Training, method: str) -> None:
    """Dividing a batch looks harmless, but BatchNorm takes its statistics from each part."""
    part = min(int(train.micro_batch), int(train.batch_size))
    normalises = any(isinstance(module, nn.BatchNorm1d) for module in model.modules())
    if normalises and part < min(FEW_IMAGES, int(train.batch_size)) and model.runtime.rank == 0:
        warn(
            f"BatchNorm in {method} sees only {part} images at a time, which costs accuracy. "
            f"Raise {method}.train.micro_batch to {FEW_IMAGES} or more. "
            "compute.checkpointing saves memory with no such cost."
        )


def _seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


def _end_leg(model: Model, progress: TrainState, names: list[str], losses: list[Tensor]) -> None:
    totals, method = torch.stack(losses).sum(0), model.settings.method
    if not totals.isfinite().all():
        raise CzslError(
            f"The loss of {method} is not finite in epoch {progress.epoch + 1}. "
            f"Lower {method}.train.lr, or the weights of its losses."
        )
    progress.step += len(losses)
    for name, total in zip(names, totals.tolist(), strict=True):
        progress.losses[name] = progress.losses.get(name, 0) + total


def _end_epoch(model: Model, progress: TrainState, on_val: dict[str, Any]) -> None:
    losses = {name: total / progress.step for name, total in progress.losses.items()}
    progress.epoch, progress.step, progress.losses = progress.epoch + 1, 0, {}
    progress.curve.append({"epoch": progress.epoch, "losses": losses, **on_val})
    if not on_val or best_epoch(progress.curve) is progress.curve[-1]:
        progress.best = {name: t.detach().cpu().clone() for name, t in model.state_dict().items()}
