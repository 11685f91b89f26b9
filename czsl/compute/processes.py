"""Running a stage in several processes: under torchrun on one machine, or as a job's tasks."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from czsl.compute import error_handling
from czsl.errors import CzslError

JOB, TASK = "CZSL_JOB", "CZSL_TASK"  # set in a job that czsl has submitted, and in its tasks
SLOTS = "CZSL_GPU_SLOTS"  # the GPUs of each experiment that runs at once, as in 0,1;2,3

_slot: list[object] = []  # a lock, for the life of this process


class ProcessRank(NamedTuple):
    rank: int
    world: int
    local_rank: int


def process_rank() -> ProcessRank | None:
    """Of this process among several. RANK and WORLD_SIZE say nothing alone: Kubeflow sets them."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return ProcessRank(*(int(os.environ[key]) for key in ("RANK", "WORLD_SIZE", "LOCAL_RANK")))
    if TASK in os.environ:
        return ProcessRank(
            *(int(os.environ[f"SLURM_{key}"]) for key in ("PROCID", "NTASKS", "LOCALID"))
        )
    return None


def is_outermost() -> bool:
    """Whether DVC or the user has started this process, and not another of czsl's."""
    return not (process_rank() or JOB in os.environ)


def launch_workers(count: int, *command: str) -> bool:
    """Run the module as all of the job's tasks, or in `count` processes, unless that is one."""
    if process_rank():
        return False
    if JOB in os.environ and int(os.environ.get("SLURM_NTASKS", "1")) > 1:
        srun = [
            "srun",
            "--kill-on-bad-exit",
            "--wait=0",
            "--unbuffered",
            "--export=ALL",
            sys.executable,
            "-m",
            *command,
        ]
        env = os.environ | {TASK: "1"}
        if cores := env.get("SLURM_CPUS_PER_TASK"):  # which some releases of srun do not inherit
            env["SRUN_CPUS_PER_TASK"] = cores
        status = subprocess.run(srun, env=env).returncode
    elif count > 1:
        status = _torchrun(count, command)
    else:
        return False
    if status:
        sys.exit(1)  # the process that failed has said why
    return True


def meeting_point() -> str:
    """For `init_process_group`."""
    if TASK not in os.environ:
        return "env://"
    port = 20_000 + int(os.environ["SLURM_JOB_ID"]) % 10_000
    return f"tcp://{os.environ['SLURM_LAUNCH_NODE_IPADDR']}:{port}"


def end_with_the_launcher() -> None:
    """torchrun's workers have sessions of their own, and would outlive its kill."""

    def watch(launcher: int) -> None:
        while os.getppid() == launcher:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, args=[os.getppid()], daemon=True).start()


def take_gpus(locks: Path) -> None:
    """Those of the first slot that no other experiment has. To be called before CUDA starts."""
    for index, gpus in enumerate(filter(None, os.environ.pop(SLOTS, "").split(";"))):
        try:
            _slot.append(FileLock(locks / f"slot-{index}.lock").acquire(timeout=0))
        except Timeout:
            continue
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus
        return


def _torchrun(count: int, command: tuple[str, ...]) -> int:
    import torch
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, torch.get_num_threads() // count)))
    for key in [key for key in os.environ if key.startswith("PET_")]:  # Kubeflow's, for its pods
        del os.environ[key]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    try:
        run.main([*rendezvous, f"--nproc-per-node={count}", "--module", *command])
    except ChildFailedError as error:
        if error.get_first_failure()[1].exitcode == -9:
            raise CzslError(f"A process was {error_handling.KILLED}") from None
        return 1
    except SignalException as error:
        if error.sigval != signal.SIGINT:
            raise
        raise KeyboardInterrupt from None
    return 0
