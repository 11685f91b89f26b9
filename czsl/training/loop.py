"""The one training loop, for every method and tuning mode."""

import itertools
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from tqdm import tqdm

from czsl.errors import CzslError, warn
from czsl.evaluation.candidates import closed_world
from czsl.runtime import Runtime, memory_advice
from czsl.training.data import Source
from czsl.training.network import Network
from czsl.training.progress import Progress
from czsl.training.settings import TrainingSettings
from czsl.training.step import Step

# Steps in a leg. Each leg is seeded afresh, so a run can resume after any, and only at its end
# does the host wait for the device.
LEG = 50
FEW_IMAGES = 8  # under which BatchNorm's statistics are noise
SAVE_EVERY = 2.0  # seconds between saves, at the least
SAVE_PAUSES = 20  # and this many times what the last save took


def fit(
    network: Network,
    source: Source,
    labels: Tensor,
    val_labels: np.ndarray,
    settings: TrainingSettings,
    state: Path,
) -> list[dict[str, Any]]:
    """Train, resuming from the file `state`, and leave the best epoch's weights in the network."""
    runtime, train, name = network.runtime, settings.params["train"], settings.method
    labels = labels.to(runtime.device)
    step = Step(network, train["lr"], train["weight_decay"])
    progress = Progress()
    runtime.barrier()
    if state.exists():
        progress = Progress.restore(state, network, step.optimizer)
        if runtime.rank == 0:
            warn(
                f"{name} resumes in epoch {progress.epoch + 1}, after {progress.step} of its steps."
            )
    next_save = time.monotonic() + SAVE_EVERY
    steps = len(plan(torch.arange(len(labels)), train, runtime))
    _warn_of_few_images(network, train, name)
    done = progress.epoch * steps + progress.step
    advice = f"Set compute.checkpointing to true, or else lower {name}.train.micro_batch."

    with tqdm(
        desc=name,
        total=train["epochs"] * steps,
        initial=done,
        unit="step",
        disable=runtime.rank > 0,
    ) as bar:
        while progress.epoch < train["epochs"]:
            seed = _seed(settings.seed, progress.epoch)
            order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
            todo = plan(order.to(runtime.device), train, runtime)[progress.step :]
            indices = [part for _, parts in todo for part in parts]
            stream = zip(
                source.batches(indices, seed), (labels[part] for part in indices), strict=True
            )
            step.set_lr(train["lr"] * 0.5 ** (progress.epoch // train["halve_every"]))
            network.train()
            for start in range(0, len(todo), LEG):
                torch.manual_seed(_seed(seed, progress.step, runtime.rank))
                losses = []
                with memory_advice(advice):
                    for size, parts in todo[start : start + LEG]:
                        losses.append(step(itertools.islice(stream, len(parts)), len(parts), size))
                        bar.update()
                _end_leg(network, progress, step.names, losses, name)
                if progress.step == steps:
                    _end_epoch(network, progress, validation_auc(network, source, val_labels))
                    bar.set_postfix(val_auc=f"{progress.curve[-1]['val_auc']:.2f}", refresh=False)
                if runtime.rank == 0 and (now := time.monotonic()) >= next_save:
                    progress.save(state, network, step.optimizer)
                    next_save = now + max(SAVE_EVERY, SAVE_PAUSES * (time.monotonic() - now))
    network.load_state_dict(progress.best)
    return progress.curve


def plan(order: Tensor, train: dict[str, Any], runtime: Runtime) -> list[tuple[int, list[Tensor]]]:
    """For each step, the size of the batch and this process's micro-batches of indices.

    No image is dropped or repeated. BatchNorm needs two in a micro-batch, so a last batch too
    small for that joins the one before.
    """
    batches = list(order.split(train["batch_size"]))
    if len(batches[-1]) < 2 * runtime.world:
        if len(batches) == 1:
            raise CzslError("Each process needs two training images. Lower compute.processes.")
        batches[-2:] = [torch.cat(batches[-2:])]
    steps = []
    for batch in batches:
        mine = batch.tensor_split(runtime.world)[runtime.rank]
        count = min(math.ceil(len(mine) / train["micro_batch"]), len(mine) // 2)
        steps.append((len(batch), list(mine.tensor_split(count))))
    return steps


def validation_auc(network: Network, source: Source, labels: np.ndarray) -> float:
    candidates = closed_world(network.eval().fixed.vocabulary, "val")
    summaries = candidates.summarise(network.scorer(candidates.pairs)(source.stream("val")))
    return candidates.measure(summaries, labels)[0].metrics["auc"]


def _warn_of_few_images(network: Network, train: dict[str, Any], method: str) -> None:
    """Dividing a batch looks harmless, but BatchNorm takes its statistics from each part."""
    part = min(train["micro_batch"], train["batch_size"] // network.runtime.world)
    normalises = any(isinstance(module, nn.BatchNorm1d) for module in network.modules())
    if normalises and part < min(FEW_IMAGES, train["batch_size"]) and network.runtime.rank == 0:
        warn(
            f"BatchNorm in {method} sees only {part} images at a time, which costs accuracy. "
            f"Give each process {FEW_IMAGES} or more, through {method}.train.batch_size and "
            f"{method}.train.micro_batch. compute.checkpointing saves memory with no such cost."
        )


def _seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


def _end_leg(
    network: Network, progress: Progress, names: list[str], losses: list[Tensor], method: str
) -> None:
    totals = torch.stack(losses).sum(0)
    if network.runtime.world > 1:
        distributed.all_reduce(totals)
        for tensor in network.state_dict().values():  # for BatchNorm's statistics
            distributed.broadcast(tensor, 0)
    if not totals.isfinite().all():
        raise CzslError(
            f"The loss of {method} is not finite in epoch {progress.epoch + 1}. "
            f"Lower {method}.train.lr, or the weights of its losses."
        )
    progress.step += len(losses)
    for name, total in zip(names, totals.tolist(), strict=True):
        progress.losses[name] = progress.losses.get(name, 0) + total


def _end_epoch(network: Network, progress: Progress, auc: float) -> None:
    if all(auc > entry["val_auc"] for entry in progress.curve):
        progress.best = {name: t.detach().cpu().clone() for name, t in network.state_dict().items()}
    losses = {name: total / progress.step for name, total in progress.losses.items()}
    progress.epoch, progress.step, progress.losses = progress.epoch + 1, 0, {}
    progress.curve.append({"epoch": progress.epoch, "losses": losses, "val_auc": auc})
