"""Running a stage as a SLURM job, while the stage's own process waits and shows its log."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from czsl.compute import error_handling, processes
from czsl.config.params import Compute
from czsl.errors import CzslError, warn

AGAIN = ("TIMEOUT", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL")
FORGOTTEN = "UNKNOWN"
ENDED = (*AGAIN, "COMPLETED", "FAILED", "CANCELLED", "OUT_OF_MEMORY", "DEADLINE", FORGOTTEN)
GPUS = {
    "gres": re.compile(r"(\bgpu:(?:[^:,]+:)?)(\d+)(?=,|$)"),
    "gpus-per-node": re.compile(r"^(.*:|)(\d+)$"),
}
MOST_JOBS = 30  # for one stage, in case it never gets far enough to save anything
LONGEST_PAUSE = 30  # seconds between two questions to SLURM


def run_as_job(compute: Compute, logs: Path, *command: str, wide: bool = False) -> bool:
    """Whether a job has run the module in this process's place. A `wide` one gets every node."""
    if not (compute.cluster and processes.is_outermost()):
        return False
    if not shutil.which("sbatch"):
        raise CzslError(
            "compute.cluster is set, but this machine has no `sbatch`. Run this where SLURM's "
            "commands are, or set compute.cluster to null."
        )
    logs.mkdir(parents=True, exist_ok=True)
    name = "-".join(command).removeprefix("stages.")
    for _ in range(MOST_JOBS):
        with _job(_arguments(compute, logs.absolute(), name, command, wide)) as job:
            log = logs.absolute() / f"{name}-{job}.log"
            warn(f"This stage is SLURM's job {job}. Its log is {log}.")
            state = _wait(job, log)
        if state == "COMPLETED":
            return True
        if state not in AGAIN:
            break
        warn(f"Job {job} has ended with {state}. Another goes on where it stopped.")
    remedies = {
        "OUT_OF_MEMORY": f"Raise `mem` in compute.cluster. {error_handling.MEMORY}",
        "CANCELLED": "Run `dvc repro` to go on where it stopped.",
        "TIMEOUT": "Raise `time` in compute.cluster.",
    }
    raise CzslError(
        f"Job {job} has ended with {state}. Its log is {log}. {remedies.get(state, '')}".strip()
    )


def _arguments(
    compute: Compute, logs: Path, name: str, command: tuple[str, ...], wide: bool
) -> list[str]:
    assert compute.cluster
    options: dict[str, Any] = {
        key.replace("_", "-"): value for key, value in compute.cluster.items()
    }
    if own := sorted(options.keys() & {"gpus", "gpus-per-task", "ntasks", "wrap", "array"}):
        raise CzslError(
            f"compute.cluster has {own[0]}, but czsl lays out the tasks itself. Give `nodes` and "
            "`gpus_per_node`."
        )
    tasks = compute.processes
    for key, gpus in GPUS.items():  # a task for each, or else one task with one
        if found := gpus.search(text := str(options.get(key) or "")):
            tasks, options[key] = int(found[2]), text if wide else gpus.sub(r"\g<1>1", text)
    options = {"job-name": f"czsl-{name}", "ntasks-per-node": tasks, "nodes": 1, **options}
    options |= {} if wide else {"nodes": 1, "ntasks-per-node": 1}
    cores = f"${{SLURM_CPUS_PER_TASK:-$((SLURM_CPUS_ON_NODE / {int(options['ntasks-per-node'])}))}}"
    python = shlex.join([sys.executable, "-u", "-m", *command])
    script = f"{processes.JOB}=1 OMP_NUM_THREADS=${{OMP_NUM_THREADS:-{cores}}} exec {python}"
    output = f"{str(logs / name).replace('%', '%%')}-%j.log"
    options |= {
        "output": output,
        "error": output,
        "open-mode": "append",
        "requeue": True,
        "wrap": script,
    }
    given = (
        (key, value) for key, value in options.items() if value is not None and value is not False
    )
    return [f"--{key}" if value is True else f"--{key}={value}" for key, value in given]


@contextmanager
def _job(arguments: list[str]) -> Iterator[str]:
    """Its id. It is cancelled if this process is interrupted or told to end."""
    # Those of an allocation in which this runs would pass for the new job's.
    inherited = ("SLURM_", "CUDA_VISIBLE_DEVICES")
    env = {k: v for k, v in os.environ.items() if k == "SLURM_CONF" or not k.startswith(inherited)}
    sbatch = ["sbatch", "--parsable", *arguments]
    done = subprocess.run(sbatch, env=env, capture_output=True, text=True)
    if done.returncode:
        raise CzslError(f"SLURM refuses the job. Check compute.cluster.\n{done.stderr.strip()}")
    job = done.stdout.split()[-1].partition(";")[0]
    ends = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP")]
    handlers = {
        own: signal.getsignal(own) for own in ends if signal.getsignal(own) != signal.SIG_IGN
    }
    try:
        for own in handlers:
            signal.signal(own, lambda number, _: sys.exit(128 + number))
        yield job
    except BaseException:
        subprocess.run(["scancel", job], start_new_session=True)
        raise
    finally:
        for own, handler in handlers.items():
            signal.signal(own, handler)


def _wait(job: str, log: Path) -> str:
    """Its last state. A job that SLURM requeues keeps its id, and is waited for."""
    started, asked, shown, state = time.monotonic(), 0.0, 0, ""
    parent, reasons = os.getppid(), {"", "None"}
    while state not in ENDED:
        time.sleep(0.25)
        if (now := time.monotonic()) - asked > min(LONGEST_PAUSE, 0.5 + (now - started) / 50):
            asked, (state, _, reason) = now, _state(job).partition(" ")
            if state == "PENDING" and reason not in reasons:
                warn(f"Job {job} waits, for the reason {reason}.")
                reasons.add(reason)
        if os.getppid() != parent:  # DVC has been killed
            sys.exit(1)
        if log.exists():
            with log.open("rb") as file:
                shown = file.seek(shown) + len(new := file.read())
            sys.stderr.write(new.decode(errors="replace"))
            sys.stderr.flush()
    return state


def _state(job: str) -> str:
    """And its reason. It is empty while the controller does not answer."""
    done = subprocess.run(
        ["squeue", "--noheader", "--states=all", "--format=%T %r", f"--jobs={job}"],
        capture_output=True,
        text=True,
    )
    if "Invalid job id" not in done.stderr:
        return done.stdout.strip()
    # The controller soon forgets a job that has ended, as while this process was suspended.
    history = [
        "sacct",
        "--noheader",
        "--allocations",
        "--parsable2",
        "--format=state",
        f"--jobs={job}",
    ]
    told = (
        subprocess.run(history, capture_output=True, text=True).stdout
        if shutil.which("sacct")
        else ""
    )
    return next((state for state in told.split()[:1] if state in ENDED), FORGOTTEN)
