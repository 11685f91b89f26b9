"""The device, precision and processes that a stage runs with."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Self

import torch
from torch import distributed

from czsl.compute import devices, error_handling, processes
from czsl.config.params import Compute
from czsl.errors import CzslError

# The launcher ends all processes when one fails, so a wait need not. NCCL's own limit of ten
# minutes is shorter than the first process may wait for another run's lock.
PATIENCE = timedelta(days=30)
MEETING = timedelta(minutes=15)  # for the processes to find each other


@dataclass(frozen=True)
class Runtime:
    compute: Compute
    device: torch.device
    rank: int = 0
    world: int = 1  # number of processes

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def bfloat16(self) -> bool:
        """Older GPUs get float32, since float16 overflows at CLIP's logit scale."""
        if self.compute.precision != "auto":
            return self.compute.precision == "bfloat16"
        return self.has_bfloat16

    @property
    def has_bfloat16(self) -> bool:
        """In hardware. Emulated, it is several times slower than float32."""
        if self.on_gpu:
            return torch.cuda.get_device_capability(self.device)[0] >= 8
        return torch.cpu._is_avx512_bf16_supported()

    def as_trained(self, precision: str | None) -> Self:
        """With `auto` meaning a model's own precision, where the device has that."""
        if self.compute.precision != "auto":
            return self
        wanted = precision == "bfloat16" or (precision == "bfloat16 on a GPU" and self.on_gpu)
        resolved = "bfloat16" if wanted and self.has_bfloat16 else "float32"
        return replace(self, compute=self.compute.model_copy(update={"precision": resolved}))

    @property
    def precision(self) -> str:
        return "bfloat16" if self.bfloat16 else "float32"

    @property
    def batch_size(self) -> int:
        size = self.compute.batch_size
        return (128 if self.on_gpu else 16) if size == "auto" else size

    @property
    def workers(self) -> int:
        if self.compute.workers != "auto":
            return self.compute.workers
        if not self.on_gpu:
            return 0
        if processes.JOB in os.environ:  # which has set the threads to a task's cores
            return min(16, torch.get_num_threads())
        import joblib  # its count heeds a container's or a batch job's limits

        sharing = int(os.environ.get("LOCAL_WORLD_SIZE", "1")) if processes.process_rank() else 1
        return min(16, joblib.cpu_count() // sharing)

    def autocast(self) -> torch.autocast:
        """For the towers alone. Heads, losses and scores stay in float32."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def seed(self, seed: int) -> None:
        """The generators of the CPU and of this device, and of no other GPU."""
        torch.default_generator.manual_seed(seed)
        if self.on_gpu:
            with torch.cuda.device(self.device):
                torch.cuda.manual_seed(seed)

    def describe(self) -> dict[str, Any]:
        """For provenance."""
        facts = {"precision": self.precision, "torch": str(torch.__version__)}
        if not self.on_gpu:
            return {"device": f"CPU, {torch.get_num_threads()} threads", **facts}
        peak = round(torch.cuda.max_memory_allocated() / 2**30, 2)
        return {"device": torch.cuda.get_device_name(), **facts, "peak_gpu_gib": peak}

    def barrier(self) -> None:
        if self.world > 1:
            distributed.barrier()

    def share(self, count: int) -> slice:
        """The images of a batch that this process encodes. With too few, it repeats one."""
        start = count * self.rank // self.world
        return slice(start, max(start + 1, count * (self.rank + 1) // self.world))

    def joined(self, own: torch.Tensor, count: int) -> torch.Tensor:
        """All processes' shares of a batch. The gradient is scaled for their mean to be its sum."""
        start, stop = (count * rank // self.world for rank in (self.rank, self.rank + 1))
        own, whole = own[: stop - start], own.new_zeros(count, *own.shape[1:])
        whole[start:stop] = own.detach()
        distributed.all_reduce(whole)
        return whole.slice_scatter(own.detach() + self.world * (own - own.detach()), 0, start, stop)

    def gather(self, value: Any) -> list[Any]:
        """Every process's value, in the order of rank."""
        values = [value] * self.world
        if self.world > 1:
            distributed.all_gather_object(values, value)
        return values


def local(compute: Compute) -> Runtime:
    """The runtime of a stage's process."""
    device = devices.choose(compute.device, "compute.device")
    if place := processes.process_rank():
        processes.end_with_the_launcher()
    rank, world, index = place or (0, 1, device.index)
    if device.type == "cpu":
        return Runtime(compute, device, rank, world)
    if index >= torch.cuda.device_count():
        raise CzslError(f"There are {torch.cuda.device_count()} GPUs. Lower compute.processes.")
    torch.cuda.set_device(index)
    if compute.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    return Runtime(compute, torch.device("cuda", index), rank, world)


@contextmanager
def process_group(compute: Compute) -> Iterator[Runtime]:
    """As `local`, with the collectives that join it to any other processes of the stage."""
    runtime = local(compute)
    if runtime.world > 1:
        backend, meeting = "nccl" if runtime.on_gpu else "gloo", processes.meeting_point()
        place = {"rank": runtime.rank, "world_size": runtime.world}
        store, *_ = next(distributed.rendezvous(meeting, timeout=MEETING, **place))
        distributed.init_process_group(backend, None, PATIENCE, runtime.world, runtime.rank, store)
    yield runtime
    if runtime.world > 1:
        distributed.destroy_process_group()


@contextmanager
def memory_advice(remedy: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, torch.OutOfMemoryError) or error_handling.out_of_memory(error):
            raise CzslError(f"Out of memory. {remedy}") from None
        raise
