"""One optimiser step: micro-batches, processes and, on request, a CUDA graph."""

from collections.abc import Iterable
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from czsl.backbones.part_names import PIXELS
from czsl.backbones.parts import Parts
from czsl.model.adapters import Bottleneck
from czsl.model.model import Model

WARM_UP = 3  # eager steps before a capture

MicroBatch = tuple[Parts, Tensor]  # inputs and labels


class Losses(nn.Module):
    """Processes share the image tower's work, and each runs the head on the whole batch.

    So BatchNorm, dropout and the result are the same for any number of them.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Parts, labels: Tensor) -> dict[str, Tensor]:
        model, runtime, count = self.model, self.model.runtime, len(labels)
        if runtime.world > 1 and PIXELS in inputs:
            for layer in model.modules():
                if isinstance(layer, Bottleneck):
                    layer.share = runtime.share(count), count
            inputs = model.encode(inputs).map(lambda part: runtime.joined(part, count))
        return model.losses(inputs, labels)


class Step:
    def __init__(self, model: Model, lr: float, weight_decay: float) -> None:
        self.runtime = runtime = model.runtime
        self.losses: nn.Module = Losses(model)
        if runtime.world > 1:
            self.losses = DistributedDataParallel(self.losses)
        # Decoding images and grouping whole names by their length are the host's work.
        tuned = model.settings.tuned
        on_host = model.settings.reads_pixels or (tuned.prompts and not tuned.tokens)
        self.graphed = runtime.compute.cuda_graphs and runtime.on_gpu and not on_host
        rate = torch.tensor(lr, device=runtime.device) if self.graphed else lr
        self.optimizer = torch.optim.Adam(
            model.parameters(), rate, weight_decay=weight_decay, fused=True, capturable=self.graphed
        )
        self.names: list[str] = []  # of the losses
        self._eager_steps = self._last_size = 0
        self._graph: tuple[torch.cuda.CUDAGraph, MicroBatch, Tensor] | None = None

    def set_lr(self, lr: float) -> None:
        """A captured step reads its rate from a tensor."""
        [group] = self.optimizer.param_groups
        group["lr"] = group["lr"].fill_(lr) if self.graphed else lr

    def __call__(self, parts: Iterable[MicroBatch], count: int, size: int) -> Tensor:
        """Learn from `count` micro-batches of a batch of `size` images.

        Returns the losses, on the device. Nothing here waits for a GPU.
        """
        if self.graphed and count == 1:
            return self._replay(next(iter(parts)))
        return self._eager(parts, count, size)

    def _eager(self, parts: Iterable[MicroBatch], count: int, size: int) -> Tensor:
        self.optimizer.zero_grad()
        shares = []
        for index, (inputs, labels) in enumerate(parts, 1):
            wait = isinstance(self.losses, DistributedDataParallel) and index < count
            with self.losses.no_sync() if wait else nullcontext():  # type: ignore[operator]
                losses = self.losses(inputs, labels)
                share = torch.stack(list(losses.values())) * (len(labels) / size)
                share.sum().backward()
            shares.append(share.detach())
            self.names = list(losses)
        self.optimizer.step()
        return sum(shares[1:], shares[0])

    def _replay(self, part: MicroBatch) -> Tensor:
        size = len(part[1])
        # Only the usual size comes twice in a row, so an epoch's last batch is never captured.
        usual, self._last_size = size == self._last_size, size
        if self._graph is None and (self._eager_steps < WARM_UP or not usual):
            # On a stream of its own, as a capture requires.
            self._eager_steps += 1
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                losses = self._eager([part], 1, size)
            torch.cuda.synchronize()
            return losses
        if self._graph is None:
            graph, slots = torch.cuda.CUDAGraph(), (part[0].map(torch.clone), part[1].clone())
            self.optimizer.zero_grad()
            with torch.cuda.graph(graph):
                losses = self._eager([slots], 1, size)
            self._graph = graph, slots, losses
        graph, slots, losses = self._graph
        if size != len(slots[1]):
            return self._eager([part], 1, size)
        for name, slot in slots[0].items():
            slot.copy_(part[0][name])
        slots[1].copy_(part[1])
        graph.replay()
        return losses.clone()
