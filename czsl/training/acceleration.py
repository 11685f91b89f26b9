"""Ways to speed up a training step from outside: kernels, processes, compiling and CUDA graphs."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from czsl.backbones import acceleration
from czsl.backbones.part_names import OUTPUT, PIXELS
from czsl.backbones.parts import Parts
from czsl.compute import cpu_kernels
from czsl.config import method_files
from czsl.methods import Training
from czsl.model.adapters import Bottleneck
from czsl.model.model import Model

WARM_UP = 3  # eager steps before a CUDA graph is captured

MicroBatch = tuple[Parts, Tensor]  # inputs and labels
Losses = dict[str, Tensor]
Step = Callable[[list[MicroBatch]], Losses]  # one step of the optimiser


def fast_kernels(model: Model, in_float32: bool = False) -> AbstractContextManager[Any]:
    """Return `cpu_kernels.for_training` for a built-in method, and an empty context for another.

    A user's method may do anything that torch allows, and those kernels support only some of it.
    """
    package, _, name = type(model.method).__module__.rpartition(".")
    if package == "czsl.methods" and (method_files.BUILT_IN / f"{name}.py").is_file():
        return cpu_kernels.for_training(model.runtime, in_float32)
    return nullcontext()


def accelerate_towers(model: Model, images: int, train: Training) -> None:
    """Spare the towers unread work, compile them, and checkpoint activations, all in place.

    The last two follow the `compute` settings. The number of training `images` and the schedule
    `train` give an estimate of whether compiling repays its cost. Only an image tower with adapters
    is checkpointed here.
    """
    runtime, settings = model.runtime, model.settings
    if model.adapters and model.towers.image.anatomy.reads_first_token:
        reads_only_output = list(model.alignment.reads) == [OUTPUT] and not model.token_blocks
        model.towers.image.blocks[-1].first_token_only = reads_only_output
    # A prompt of whole names has a shape for each combination of their lengths: too many graphs.
    runs_prompts = settings.tuned.tokens and bool(model.method.branches)

    def training_flops() -> float:
        flops = 0.0
        if settings.reads_pixels:
            per_image = acceleration.flops_per_image(model.towers.image, runtime)
            flops += images / runtime.world * per_image
        if runs_prompts:
            calls = images / min(int(train.micro_batch), int(train.batch_size))
            flops += calls * acceleration.count_flops(lambda: model.prompts(model.seen), runtime)
        # Frozen weights get no gradient, so the way back costs as much as the way forward.
        return 2 * int(train.epochs) * flops

    if settings.runs_towers and acceleration.should_compile(runtime, training_flops):
        if settings.reads_pixels:
            acceleration.compile_blocks(model.towers.image)
        if runs_prompts:
            acceleration.compile_blocks(model.text_tower)
    if model.adapters and runtime.compute.checkpointing:
        acceleration.checkpoint_blocks(model.towers.image, runtime)


class ShardedLosses(nn.Module):
    """A model's losses, where each process encodes its share of the batch's images.

    Each then runs the head on the whole batch. So BatchNorm, dropout and the result are the same
    for any number of processes.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Parts, labels: Tensor) -> Losses:
        """Return the whole batch's named losses in multi-process training.

        Each process encodes its own share of the pixels in `inputs`, and the features of all
        processes are gathered before the head runs. `labels` covers the whole batch.
        """
        model, runtime, count = self.model, self.model.runtime, len(labels)
        if PIXELS in inputs:
            for layer in model.modules():
                if isinstance(layer, Bottleneck):
                    layer.share = runtime.share(count), count
            inputs = model.encode(inputs).map(lambda part: runtime.joined(part, count))
        return model.losses(inputs, labels)


def uses_cuda_graph(model: Model) -> bool:
    """Return whether the model's training steps are to be replayed as a CUDA graph."""
    tuned = model.settings.tuned
    # Decoding images and grouping whole names by their length are the host's work.
    needs_host = model.settings.reads_pixels or (tuned.prompts and not tuned.tokens)
    return model.runtime.compute.cuda_graphs and model.runtime.on_gpu and not needs_host


class CudaGraphStep:
    """Captures a training step as a CUDA graph, and replays it for batches of the same size."""

    def __init__(self, step: Step, optimizer: torch.optim.Optimizer) -> None:
        self._step = step
        self._optimizer = optimizer
        self._eager_steps = 0
        self._last_size = 0
        self._captured: tuple[torch.cuda.CUDAGraph, MicroBatch, Losses] | None = None

    def __call__(self, micro_batches: list[MicroBatch]) -> Losses:
        """Take one optimiser step, by replaying a CUDA graph if possible, and return the losses.

        The graph is captured after a few warm-up steps. A batch of another size than the captured
        one, or with several micro-batches, runs eagerly.
        """
        if len(micro_batches) > 1:
            return self._step(micro_batches)
        [(inputs, labels)] = micro_batches
        # Only the usual size comes twice in a row, so an epoch's last batch is never captured.
        is_usual = len(labels) == self._last_size
        self._last_size = len(labels)
        if self._captured is None:
            if self._eager_steps < WARM_UP or not is_usual:
                return self._warm_up(micro_batches)
            self._captured = self._capture(inputs, labels)
        graph, (static_inputs, static_labels), losses = self._captured
        if len(labels) != len(static_labels):
            return self._step(micro_batches)
        for name, static in static_inputs.items():
            static.copy_(inputs[name])
        static_labels.copy_(labels)
        graph.replay()
        return {name: loss.clone() for name, loss in losses.items()}

    def _warm_up(self, micro_batches: list[MicroBatch]) -> Losses:
        """Take an ordinary training step on a separate CUDA stream, and return its losses.

        PyTorch requires a few such steps before a CUDA graph is captured.
        """
        self._eager_steps += 1
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            losses = self._step(micro_batches)
        torch.cuda.synchronize()
        return losses

    def _capture(
        self, inputs: Parts, labels: Tensor
    ) -> tuple[torch.cuda.CUDAGraph, MicroBatch, Losses]:
        """Record one training step as a CUDA graph.

        Return the graph, the input and label tensors that each replay reads, and the loss tensors
        that it writes.
        """
        graph = torch.cuda.CUDAGraph()
        static_batch = inputs.map(torch.clone), labels.clone()
        self._optimizer.zero_grad()
        with torch.cuda.graph(graph):
            losses = self._step([static_batch])
        return graph, static_batch, losses
