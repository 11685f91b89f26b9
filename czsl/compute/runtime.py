"""The device, precision and processes that a stage runs with."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import distributed

from czsl.compute import devices, endings
from czsl.config.params import Compute
from czsl.errors import CzslError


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
        import joblib  # its count heeds a container's or a batch job's limits

        return min(16, joblib.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))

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

    def gather(self, value: Any) -> list[Any]:
        """Every process's value, in the order of rank."""
        values = [value] * self.world
        if self.world > 1:
            distributed.all_gather_object(values, value)
        return values


def local(compute: Compute) -> Runtime:
    """The runtime of a stage's process."""
    device = devices.choose(compute.device, "compute.device")
    if device.type == "cpu":
        return Runtime(compute, device)
    index = int(os.environ.get("LOCAL_RANK", device.index))
    if index >= torch.cuda.device_count():
        raise CzslError(f"There are {torch.cuda.device_count()} GPUs. Lower compute.processes.")
    torch.cuda.set_device(index)
    if compute.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    return Runtime(compute, torch.device("cuda", index))


@contextmanager
def parallel(compute: Compute, stage: str) -> Iterator[Runtime]:
    """The runtime of one of `compute.processes` processes that run the module `stage` together."""
    if "WORLD_SIZE" not in os.environ:
        if compute.processes > 1:
            sys.exit(_torchrun(compute.processes, stage))
        yield local(compute)
        return
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    runtime = local(compute)
    distributed.init_process_group("nccl" if runtime.on_gpu else "gloo")
    yield Runtime(compute, runtime.device, distributed.get_rank(), distributed.get_world_size())
    distributed.barrier()
    distributed.destroy_process_group()


def _end_with(launcher: int) -> None:
    """torchrun's workers have sessions of their own, and would outlive its kill."""
    while os.getppid() == launcher:
        time.sleep(0.2)
    os._exit(1)


def _torchrun(processes: int, stage: str) -> int:
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, torch.get_num_threads() // processes)))
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    try:
        run.main([*rendezvous, f"--nproc-per-node={processes}", "--module", stage, *sys.argv[1:]])
    except ChildFailedError as error:
        if error.get_first_failure()[1].exitcode == -signal.SIGKILL:
            raise CzslError(f"A process was {endings.KILLED}") from None
        return 1  # the process that failed has said why
    except SignalException as error:
        if error.sigval != signal.SIGINT:
            raise
        raise KeyboardInterrupt from None
    return 0


@contextmanager
def memory_advice(remedy: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, torch.OutOfMemoryError) or endings.out_of_memory(error):
            raise CzslError(f"Out of memory. {remedy}") from None
        raise
