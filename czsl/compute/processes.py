"""This module runs a stage in several processes, under torchrun or as a SLURM job's tasks."""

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

# The names of environment variables.
JOB = "CZSL_JOB"  # set in a SLURM job that czsl has submitted, to its number of tasks
TASK = "CZSL_TASK"  # set in each of that job's tasks
SLOTS = "CZSL_GPU_SLOTS"  # the GPUs of each experiment that runs at once, as in 0,1;2,3

_slot_locks: list[object] = []  # the lock on this process's GPU slot, held for as long as it lives


class ProcessRank(NamedTuple):
    """A ProcessRank is a process's place among the processes that run one stage."""

    rank: int
    world: int  # the number of processes
    local_rank: int  # the rank among those on this machine


def process_rank() -> ProcessRank | None:
    """Return this worker's (rank, number of processes, local rank), or None if it is no worker.

    A worker is a process started by torchrun or by czsl's call of srun. RANK and WORLD_SIZE alone
    do not show that, because Kubeflow sets them too.
    """
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return ProcessRank(*(int(os.environ[key]) for key in ("RANK", "WORLD_SIZE", "LOCAL_RANK")))
    if TASK in os.environ:
        return ProcessRank(
            *(int(os.environ[f"SLURM_{key}"]) for key in ("PROCID", "NTASKS", "LOCALID"))
        )
    return None


def is_outermost() -> bool:
    """Return whether this process is neither a distributed worker nor in czsl's own SLURM job.

    That is the case for a process that DVC or the user has started directly.
    """
    return not (process_rank() or JOB in os.environ)


def launch_workers(count: int, *command: str) -> bool:
    """Run `python -m <command>` in several processes, and return whether that was done.

    In a SLURM job of czsl's with several tasks, srun starts one process for each task. Otherwise
    torchrun starts `count` of them. It returns True once all have finished, and False at once if
    one process is enough or this is already a worker. If a worker fails, this process exits.
    """
    if process_rank():
        return False
    if int(os.environ.get(JOB, "1")) > 1:
        srun = [
            "srun",
            f"--ntasks={os.environ[JOB]}",
            "--kill-on-bad-exit",
            "--wait=0",
            "--unbuffered",
            "--export=ALL",
            sys.executable,
            "-m",
            *command,
        ]
        env = os.environ | {TASK: "1"}
        cores = env.get("SLURM_CPUS_PER_TASK")
        if cores:  # some releases of srun do not inherit this
            env["SRUN_CPUS_PER_TASK"] = cores
        status = subprocess.run(srun, env=env).returncode
    elif count > 1:
        status = _torchrun(count, command)
    else:
        return False
    if status:
        sys.exit(1)  # the process that failed has said why
    return True


def rendezvous_url() -> str:
    """Return the URL at which the processes find each other, for torch.distributed."""
    if TASK not in os.environ:
        return "env://"
    port = 20_000 + int(os.environ["SLURM_JOB_ID"]) % 10_000
    return f"tcp://{os.environ['SLURM_LAUNCH_NODE_IPADDR']}:{port}"


def end_with_the_launcher() -> None:
    """Start a thread that ends this process as soon as its parent is gone.

    torchrun's workers have sessions of their own, and would live on if it were killed.
    """

    def watch(launcher: int) -> None:
        """Wait until `launcher` is no longer this process's parent, and then exit."""
        while os.getppid() == launcher:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, args=[os.getppid()], daemon=True).start()


def take_gpus(locks: Path) -> None:
    """Claim a free group of GPUs for this experiment, and set CUDA_VISIBLE_DEVICES to it.

    The groups are listed in CZSL_GPU_SLOTS, as in "0,1;2,3", and each is claimed by a lock file in
    the folder `locks`. If none is listed or free, the visible GPUs stay as they are. Call this
    before CUDA starts.
    """
    for index, gpus in enumerate(filter(None, os.environ.pop(SLOTS, "").split(";"))):
        try:
            _slot_locks.append(FileLock(locks / f"slot-{index}.lock").acquire(timeout=0))
        except Timeout:
            continue
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus
        return


def _torchrun(count: int, command: tuple[str, ...]) -> int:
    """Run `python -m <command>` in `count` local processes with torchrun, and return 0 or 1.

    0 means that all succeeded. A process that was killed, most likely for lack of memory, raises a
    CzslError.
    """
    import torch
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, torch.get_num_threads() // count)))
    # Kubeflow sets these options of torchrun for its pods, and they do not apply here.
    for key in [key for key in os.environ if key.startswith("PET_")]:
        del os.environ[key]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    try:
        run.main([*rendezvous, f"--nproc-per-node={count}", "--module", *command])
    except ChildFailedError as error:
        if error.get_first_failure()[1].exitcode == -9:  # SIGKILL
            raise CzslError(f"A process was {error_handling.KILLED_ADVICE}") from None
        return 1
    except SignalException as error:
        if error.sigval != signal.SIGINT:
            raise
        raise KeyboardInterrupt from None
    return 0
