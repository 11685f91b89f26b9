"""This module resolves the `compute` params into a device, a precision and a set of processes."""

import math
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

# The launcher ends all processes when one fails, so a wait need never time out. NCCL's own limit of
# ten minutes is shorter than the first process may wait for another run's lock.
COLLECTIVE_TIMEOUT = timedelta(days=30)
RENDEZVOUS_TIMEOUT = timedelta(minutes=15)  # for the processes to find each other
CPU_BATCH = 16  # images, at the least
GPU_BATCH = 128


@dataclass(frozen=True)
class Runtime:
    """A Runtime holds a process's device, rank and `compute` params, and resolves `auto`."""

    compute: Compute
    device: torch.device
    rank: int = 0
    world: int = 1  # number of processes

    @property
    def on_gpu(self) -> bool:
        """Return whether the device is a CUDA GPU."""
        return self.device.type == "cuda"

    @property
    def precision(self) -> str:
        """Return the name of the towers' number format, by `compute.precision`.

        `auto` means the first of bfloat16, float16 and float32 that the device is fast in.
        """
        if self.compute.precision != "auto":
            return self.compute.precision
        return self.native_precisions[0]

    @property
    def dtype(self) -> torch.dtype:
        """Return the towers' number format."""
        return getattr(torch, self.precision)

    @property
    def is_16_bit(self) -> bool:
        """Return whether the towers run in bfloat16 or float16."""
        return self.precision != "float32"

    @property
    def native_precisions(self) -> list[str]:
        """Return the number formats that the device has in hardware, with the preferred one first.

        An emulated format is several times slower than float32.
        """
        if self.on_gpu:
            generation, _ = torch.cuda.get_device_capability(self.device)
            has = {"bfloat16": generation >= 8, "float16": generation >= 7}  # Ampere, Volta
        else:
            has = {"bfloat16": torch.cpu._is_avx512_bf16_supported()}
        return [name for name in has if has[name]] + ["float32"]

    def as_trained(self, precision: str | None) -> Self:
        """Return a runtime that uses `precision`, the one in which a saved model was trained.

        This applies only if `compute.precision` is `auto`; any other setting is kept. A device that
        lacks that precision gets float32.
        """
        if self.compute.precision != "auto":
            return self
        if precision == "bfloat16 on a GPU" and self.on_gpu:
            precision = "bfloat16"
        resolved = precision if precision in self.native_precisions else "float32"
        return replace(self, compute=self.compute.model_copy(update={"precision": resolved}))

    @property
    def batch_size(self) -> int:
        """Return how many images a frozen tower encodes at once.

        On a CPU, each thread encodes whole images, so `auto` gives all of them equally many.
        """
        if self.compute.batch_size != "auto":
            return self.compute.batch_size
        if self.on_gpu:
            return GPU_BATCH
        # Distributed processes must agree on the batches, whatever cores their nodes have.
        threads = torch.get_num_threads() if self.world == 1 else 1
        return threads * math.ceil(CPU_BATCH / threads)

    @property
    def workers(self) -> int:
        """Return how many worker processes decode images. With 0, this process does."""
        if self.compute.workers != "auto":
            return self.compute.workers
        if not self.on_gpu:
            return 0
        if processes.JOB in os.environ:  # a SLURM job has set the threads to a task's cores
            return min(16, torch.get_num_threads())
        import joblib  # its count heeds a container's or a batch job's limits

        local_processes = (
            int(os.environ.get("LOCAL_WORLD_SIZE", "1")) if processes.process_rank() else 1
        )
        return min(16, joblib.cpu_count() // local_processes)

    def autocast(self) -> torch.autocast:
        """Return the autocast context for the towers. It never covers heads, losses or scores."""
        dtype = self.dtype if self.is_16_bit else None
        return torch.autocast(self.device.type, dtype, enabled=self.is_16_bit)

    def seed(self, seed: int) -> None:
        """Seed the random generators of the CPU and of this device, and of no other GPU."""
        torch.default_generator.manual_seed(seed)
        if self.on_gpu:
            with torch.cuda.device(self.device):
                torch.cuda.manual_seed(seed)

    def describe(self) -> dict[str, Any]:
        """Return a dict of the device's name, precision, torch version and any GPU's peak GiB."""
        facts = {"precision": self.precision, "torch": str(torch.__version__)}
        if not self.on_gpu:
            return {"device": f"CPU, {torch.get_num_threads()} threads", **facts}
        peak_gib = round(torch.cuda.max_memory_allocated() / 2**30, 2)
        return {"device": torch.cuda.get_device_name(), **facts, "peak_gpu_gib": peak_gib}

    def barrier(self) -> None:
        """Wait until every process of the stage has reached this call."""
        if self.world > 1:
            distributed.barrier()

    def share(self, count: int) -> slice:
        """Return the slice of a batch of `count` images that this process encodes.

        The batch is divided evenly among the distributed processes. If there are fewer images than
        processes, one that would get none gets an image that another process also has.
        """
        start = count * self.rank // self.world
        return slice(start, max(start + 1, count * (self.rank + 1) // self.world))

    def joined(self, share: torch.Tensor, count: int) -> torch.Tensor:
        """Return the whole batch of `count` rows, gathered from all distributed processes.

        `share` holds the rows that this process computed, and only they receive gradients. Those
        are multiplied by the number of processes, so that averaging gradients over the processes
        gives their sum.
        """
        start = count * self.rank // self.world
        stop = count * (self.rank + 1) // self.world
        share = share[: stop - start]  # drops the image that `share` may have repeated
        batch = share.new_zeros(count, *share.shape[1:])
        batch[start:stop] = share.detach()
        distributed.all_reduce(batch)
        with_scaled_gradient = share.detach() + self.world * (share - share.detach())
        return batch.slice_scatter(with_scaled_gradient, 0, start, stop)

    def gather(self, value: Any) -> list[Any]:
        """Return every process's value, in the order of rank."""
        values = [value] * self.world
        if self.world > 1:
            distributed.all_gather_object(values, value)
        return values


def local(compute: Compute) -> Runtime:
    """Choose this process's device and return its runtime, without joining a process group."""
    device = devices.choose(compute.device, "compute.device")
    place = processes.process_rank()
    if place:
        processes.end_with_the_launcher()
    rank, world, gpu_index = place or (0, 1, device.index)
    if device.type == "cpu":
        return Runtime(compute, device, rank, world)
    if gpu_index >= torch.cuda.device_count():
        raise CzslError(f"There are {torch.cuda.device_count()} GPUs. Lower compute.processes.")
    torch.cuda.set_device(gpu_index)
    overrides = getattr(torch.backends, "python_native", None)
    if overrides:
        # From 2.14 on, torch gives some batched products to Triton, which fails without a C
        # compiler and Python's headers.
        overrides.disable_operations("bmm")
    if compute.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    return Runtime(compute, torch.device("cuda", gpu_index), rank, world)


@contextmanager
def process_group(compute: Compute) -> Iterator[Runtime]:
    """Yield this process's runtime, joined to the stage's other processes for collectives."""
    runtime = local(compute)
    if runtime.world > 1:
        backend = "nccl" if runtime.on_gpu else "gloo"
        rendezvous = distributed.rendezvous(
            processes.rendezvous_url(),
            rank=runtime.rank,
            world_size=runtime.world,
            timeout=RENDEZVOUS_TIMEOUT,
        )
        store, *_ = next(rendezvous)
        store.set_timeout(COLLECTIVE_TIMEOUT)  # NCCL waits here for the first process's id
        distributed.init_process_group(
            backend, None, COLLECTIVE_TIMEOUT, runtime.world, runtime.rank, store
        )
    yield runtime
    if runtime.world > 1:
        distributed.destroy_process_group()


@contextmanager
def memory_advice(remedy: str) -> Iterator[None]:
    """Turn running out of memory inside the block into a CzslError that gives `remedy`."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, torch.OutOfMemoryError) or error_handling.out_of_memory(error):
            raise CzslError(f"Out of memory. {remedy}") from None
        raise
