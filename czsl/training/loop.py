"""The one training loop, for every method and tuning mode."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Adam
from tqdm import tqdm

from czsl.backbones.parts import Parts
from czsl.compute.runtime import memory_advice
from czsl.config.params import Preset
from czsl.data.vocabulary import Vocabulary
from czsl.errors import CzslError, warn
from czsl.evaluation.metrics import validation_score
from czsl.methods import ADD_TRAIN_ADVICE, Images, Labels, Training
from czsl.model.dataset import Dataset
from czsl.model.model import Model
from czsl.training import acceleration
from czsl.training.acceleration import Losses, MicroBatch, Step
from czsl.training.train_state import Optimization, TrainState
from czsl.training.validation import validate

# The host waits for the device only once in this many steps. The generators are then seeded
# afresh, so a run can resume at any such point.
SYNC_INTERVAL = 50
CLOSED_FORM_BATCH = 4096  # images at once, for a fit in closed form
FEW_IMAGES = 8  # under which BatchNorm's statistics are noise
FIRST_LOSS_SCALE = 2.0**9  # torch's own is so high that a short run would skip most of its steps
SAVE_EVERY = 2.0  # seconds between saves, at the least
SAVE_PAUSES = 20  # and this many times what the last save took

Log = Callable[[list[dict[str, Any]]], None]  # is given each epoch's losses and validation AUC


def fit(
    model: Model,
    train: Dataset,
    val: Dataset | None = None,
    state_file: Path | None = None,
    log: Log | None = None,
) -> list[dict[str, Any]]:
    """Train the model in place, and return each epoch's losses and validation AUC.

    The model ends with the weights of the epoch with the best AUC on `val`, where the candidates
    are the pairs of train and val. Without `val`, or if the method asks for that, it keeps the last
    epoch's. With a `state_file`, progress is saved there and a stopped run resumes from it. After
    each epoch, `log` is called with the result so far.
    """
    options = model.settings.train
    if not options and any(parameter.requires_grad for parameter in model.parameters()):
        raise CzslError(
            f"{model.settings.method} has parameters, but nothing would train them. "
            f'{ADD_TRAIN_ADVICE} If it needs no steps, set its `mode` to "frozen" and keep what it '
            "fits in buffers."
        )
    train = train.for_model(model)
    fit_closed_forms(model, train)
    curve = []
    if options:
        options = options.filled(Preset())
        train = train.to_device(model)
        if val is not None:
            val = val.for_model(model).to_device(model)
        acceleration.accelerate_towers(model, len(train), options)
        _warn_of_small_micro_batches(model, options)
        curve = _run_epochs(model, train, val, options, state_file, log)
    model.eval()
    return curve


def train_step(
    compute_losses: Callable[[Parts, Tensor], Losses],
    optimizer: torch.optim.Optimizer,
    scaler: GradScaler,
    micro_batches: list[MicroBatch],
) -> Losses:
    """Accumulate gradients over the micro-batches, and take one optimiser step.

    Return the named losses, averaged over the whole batch and still on the device.
    """
    batch_size = sum(len(labels) for _, labels in micro_batches)
    shares = []
    optimizer.zero_grad()
    for index, (inputs, labels) in enumerate(micro_batches, 1):
        # Several processes exchange their gradients only after the last micro-batch.
        no_sync = getattr(compute_losses, "no_sync", nullcontext)
        with no_sync() if index < len(micro_batches) else nullcontext():
            losses = compute_losses(inputs, labels)
            share = torch.stack(list(losses.values())) * (len(labels) / batch_size)
            scaler.scale(share.sum()).backward()
        shares.append(share.detach())
    scaler.step(optimizer)
    scaler.update()
    return dict(zip(losses, sum(shares[1:], shares[0]), strict=True))


def make_step(model: Model, lr: float, weight_decay: float) -> tuple[Step, Optimization]:
    """Return a function that trains `model` on one batch, and its new optimiser and loss scaler.

    The function takes a list of micro-batches and returns the named losses. It uses several
    processes or a CUDA graph where the model's runtime calls for that.
    """
    graphed = acceleration.uses_cuda_graph(model)
    # A captured step reads its rate from a tensor.
    rate = torch.tensor(lr, device=model.runtime.device) if graphed else lr
    optimizer = Adam(
        model.parameters(), rate, weight_decay=weight_decay, fused=True, capturable=graphed
    )
    compute_losses: Callable[[Parts, Tensor], Losses] = model.losses
    if model.runtime.world > 1:
        compute_losses = DistributedDataParallel(acceleration.ShardedLosses(model))
    # Small gradients would become zero on their way back through a tower in float16.
    underflows = model.runtime.precision == "float16" and model.settings.runs_towers
    scaler = GradScaler(model.runtime.device.type, FIRST_LOSS_SCALE, enabled=underflows)

    def eager_step(micro_batches: list[MicroBatch]) -> Losses:
        """Take one optimiser step, and return the losses."""
        with acceleration.fast_kernels(model):
            return train_step(compute_losses, optimizer, scaler, micro_batches)

    step = acceleration.CudaGraphStep(eager_step, optimizer) if graphed else eager_step
    return step, Optimization(optimizer, scaler)


def _run_epochs(
    model: Model,
    train: Dataset,
    val: Dataset | None,
    options: Training,
    state_file: Path | None,
    log: Log | None,
) -> list[dict[str, Any]]:
    """Train for all epochs, and return each epoch's losses and validation metrics.

    The model ends with the weights of the epoch that `fit` describes. Progress is saved to any
    `state_file`, and resumed from it.
    """
    runtime, name = model.runtime, model.settings.method
    step, optimization = make_step(model, float(options.lr), options.weight_decay)
    state = TrainState()
    if state_file and state_file.exists():
        state = TrainState.restore(state_file, model, optimization)
        if runtime.rank == 0:
            warn(f"{name} resumes in epoch {state.epoch + 1}, after {state.step} of its steps.")
    next_save = time.monotonic() + SAVE_EVERY
    steps_per_epoch = len(plan_epoch(torch.arange(len(train)), options))
    advice = f"Set compute.checkpointing to true, or else lower {name}.train.micro_batch."
    bar = tqdm(
        desc=name,
        total=int(options.epochs) * steps_per_epoch,
        initial=state.epoch * steps_per_epoch + state.step,
        unit="step",
        disable=runtime.rank > 0,
    )

    postfix: dict[str, float] = {}
    with bar:
        for epoch in range(state.epoch, int(options.epochs)):
            seed = _derive_seed(model.settings.seed, epoch)
            batches = epoch_batches(model, train, options, seed, skip=state.step)
            lr = float(options.lr) * 0.5 ** (epoch // options.halve_every)
            _set_lr(optimization.optimizer, lr)
            model.train()
            while state.epoch == epoch:
                runtime.seed(_derive_seed(seed, state.step, 0))
                losses = []
                with memory_advice(advice):
                    for micro_batches in itertools.islice(batches, SYNC_INTERVAL):
                        losses.append(step(micro_batches))
                        bar.update()
                state.add_steps(losses, name)
                postfix["loss"] = sum(state.losses.values()) / state.step
                if state.step == steps_per_epoch:
                    on_val = {} if val is None else runtime.gather(validate(model, val))[0]
                    state.end_epoch(model, on_val, model.method.keeps_last_epoch)
                    if on_val:
                        postfix[_score_title(model, on_val)] = validation_score(on_val)
                    if log:
                        log(state.curve)
                bar.set_postfix(postfix, refresh=False)
                now = time.monotonic()
                if state_file and runtime.rank == 0 and now >= next_save:
                    state.save(state_file, model, optimization)
                    next_save = now + max(SAVE_EVERY, SAVE_PAUSES * (time.monotonic() - now))
    model.load_state_dict(state.best)
    return state.curve


def _score_title(model: Model, on_val: dict[str, Any]) -> str:
    """Return the progress bar's name for the validation score, with the rule that gave it."""
    rule = getattr(model.method.scoring, "scoring", None)
    measure = "accuracy" if on_val["val_auc"] is None else "AUC"
    return f"val closed {measure}" + (f" by rule {rule}" if rule else "")


def epoch_batches(
    model: Model, train: Dataset, options: Training, seed: int, skip: int
) -> Iterator[list[MicroBatch]]:
    """Shuffle the images, and yield the micro-batches of each step after the first `skip`."""
    runtime = model.runtime
    labels = training_labels(model.vocabulary, train.labels).to(runtime.device)
    order = torch.randperm(len(train), generator=torch.Generator().manual_seed(seed))
    steps = plan_epoch(order.to(runtime.device), options)[skip:]
    to_load = [indices for step in steps for indices in step]
    if train.files:  # each process decodes only its share of the images
        to_load = [indices[runtime.share(len(indices))] for indices in to_load]
    inputs = train.batches(model, to_load, seed)
    for step in steps:
        yield [(next(inputs), labels[indices]) for indices in step]


def plan_epoch(order: Tensor, options: Training) -> list[list[Tensor]]:
    """Divide the image indices into steps, and each step into its micro-batches.

    No image is dropped or repeated. BatchNorm needs two images in a micro-batch, so a last batch of
    one image joins the batch before it.
    """
    batches = list(order.split(int(options.batch_size)))
    if len(batches[-1]) < 2:
        if len(batches) == 1:
            raise CzslError("Training needs at least two images. Label more, or use more of them.")
        batches[-2:] = [torch.cat(batches[-2:])]
    steps = []
    for batch in batches:
        count = min(math.ceil(len(batch) / int(options.micro_batch)), len(batch) // 2)
        steps.append(list(batch.tensor_split(count)))
    return steps


def fit_closed_forms(model: Model, train: Dataset) -> None:
    """Let the method fit whatever needs no gradient steps, such as a Gaussian classifier.

    It calls the method's `prepare_in_batches` on the cached features of `train`. Those come from
    the frozen image tower, even if adapters are trained afterwards.
    """
    device = model.runtime.device
    labels = training_labels(model.vocabulary, train.labels).split(CLOSED_FORM_BATCH)

    def batches() -> Iterator[tuple[Images, Labels]]:
        for parts, targets in zip(train.parts.split(CLOSED_FORM_BATCH), labels, strict=True):
            yield model.images(parts.to(device)), Labels(*targets.to(device).unbind(1))

    with acceleration.fast_kernels(model, in_float32=True):
        model.method.prepare_in_batches(batches)


def training_labels(vocabulary: Vocabulary, labels: np.ndarray) -> Tensor:
    """Return the attribute and object `labels` [N, 2] with a third column, as [N, 3].

    The new column is the index of each image's pair among the pairs that occur in training.
    """
    pair = vocabulary.positions_in(labels, vocabulary.seen)
    return torch.from_numpy(np.column_stack([labels, pair]))


def _set_lr(optimizer: Adam, lr: float) -> None:
    """Set the learning rate, in place if a CUDA graph reads it from a tensor."""
    [group] = optimizer.param_groups
    group["lr"] = group["lr"].fill_(lr) if isinstance(group["lr"], Tensor) else lr


def _warn_of_small_micro_batches(model: Model, options: Training) -> None:
    """Warn if dividing the batch leaves BatchNorm too few images for its statistics."""
    method, batch_size = model.settings.method, int(options.batch_size)
    size = min(int(options.micro_batch), batch_size)
    has_batch_norm = any(isinstance(module, nn.BatchNorm1d) for module in model.modules())
    if has_batch_norm and size < min(FEW_IMAGES, batch_size) and model.runtime.rank == 0:
        warn(
            f"BatchNorm in {method} sees only {size} images at a time, which costs accuracy. "
            f"Raise {method}.train.micro_batch to {FEW_IMAGES} or more. "
            "compute.checkpointing saves memory with no such cost."
        )


def _derive_seed(*numbers: int) -> int:
    """Return a seed that depends on all of the numbers."""
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])
