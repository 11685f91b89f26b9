"""This module runs a stage as a SLURM job, while the stage's own process shows the job's log.

The library submitit cannot replace it. That reads a job's state from `sacct` alone, so on a cluster
without accounting it waits for ever for a job that has been killed.
"""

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
from typing import Any, NamedTuple

from czsl.compute import error_handling, processes
from czsl.config.params import Compute
from czsl.errors import CzslError, warn

RESUBMIT_STATES = ("TIMEOUT", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL")
UNKNOWN_STATE = "UNKNOWN"
FINAL_STATES = (
    *RESUBMIT_STATES,
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "OUT_OF_MEMORY",
    "DEADLINE",
    UNKNOWN_STATE,
)
# For each sbatch option that asks for GPUs: what precedes their number, and the number.
GPU_COUNT_PATTERNS = {
    "gres": re.compile(r"(\bgpu:(?:[^:,]+:)?)(\d+)(?=,|$)"),
    "gpus-per-node": re.compile(r"^(.*:|)(\d+)$"),
}
MAX_JOBS = 30  # for one stage, in case it never gets far enough to save anything
MAX_POLL_SECONDS = 30  # between two queries of a job's state


class Job(NamedTuple):
    """A Job is a submitted SLURM job."""

    id: str
    cluster: str  # empty unless the job was submitted with the option `clusters`

    def run(self, *command: str) -> subprocess.CompletedProcess[str]:
        """Run a command of SLURM's on this job's cluster, ignoring the user's default filters."""
        filters = ("SQUEUE_", "SACCT_", "SCANCEL_", "SLURM_CLUSTERS", "SLURM_TIME_FORMAT")
        env = {key: value for key, value in os.environ.items() if not key.startswith(filters)}
        arguments = [*command, f"--clusters={self.cluster}"] if self.cluster else command
        # In a session of its own, so that a second Ctrl-C does not stop `scancel`.
        return subprocess.run(
            arguments, env=env, capture_output=True, text=True, start_new_session=True
        )


def run_as_job(compute: Compute, logs: Path, *command: str, wide: bool = False) -> bool:
    """Run `python -m <command>` as a SLURM job if a cluster is set, and return whether it did.

    It returns False inside a job or a worker. A job that times out, is preempted or loses its node
    is submitted again, and any other failure raises. A `wide` job gets every node and GPU of
    `compute.cluster`, and any other gets one task.
    """
    if not (compute.cluster and processes.is_outermost()):
        return False
    if not shutil.which("sbatch"):
        raise CzslError(
            "compute.cluster is set, but this machine has no `sbatch`. Run this where SLURM's "
            "commands are, or set compute.cluster to null."
        )
    logs.mkdir(parents=True, exist_ok=True)
    name = "-".join(command).removeprefix("stages.")
    for _ in range(MAX_JOBS):
        with _submitted_job(_arguments(compute, logs.absolute(), name, command, wide)) as job:
            log = logs.absolute() / f"{name}-{job.id}.log"
            warn(f"This stage is SLURM's job {job.id}. Its log is {log}.")
            state = _wait(job, log)
        if state == "COMPLETED":
            return True
        if state not in RESUBMIT_STATES:
            break
        warn(f"Job {job.id} has ended with {state}. Another goes on where it stopped.")
    advice = {
        "OUT_OF_MEMORY": f"Raise `mem` in compute.cluster. {error_handling.MEMORY_ADVICE}",
        "CANCELLED": "Run `dvc repro` to go on where it stopped.",
        "TIMEOUT": "Raise `time` in compute.cluster.",
    }
    raise CzslError(
        f"Job {job.id} has ended with {state}. Its log is {log}. {advice.get(state, '')}".strip()
    )


def _arguments(
    compute: Compute, logs: Path, name: str, command: tuple[str, ...], wide: bool
) -> list[str]:
    """Return sbatch's options for a job that runs `python -m <command>`, from `compute.cluster`.

    A `wide` job gets all configured nodes and a task for each GPU, and any other one task with at
    most one GPU. Output goes to `logs`/<name>-<job id>.log. Options that would override czsl's
    layout of tasks raise a CzslError.
    """
    assert compute.cluster
    options: dict[str, Any] = {
        key.replace("_", "-"): value for key, value in compute.cluster.items()
    }
    reserved = sorted(options.keys() & {"gpus", "gpus-per-task", "ntasks", "wrap", "array"})
    if reserved:
        raise CzslError(
            f"compute.cluster has {reserved[0]}, but czsl lays out the tasks itself. Give `nodes` "
            "and `gpus_per_node`."
        )
    tasks = compute.processes
    # A wide job gets a task for each GPU. Any other gets one task with one GPU.
    for key, pattern in GPU_COUNT_PATTERNS.items():
        request = str(options.get(key) or "")
        match = pattern.search(request)
        if match:
            tasks = int(match[2])
            options[key] = request if wide else pattern.sub(r"\g<1>1", request)
    options = {"job-name": f"czsl-{name}", "ntasks-per-node": tasks, "nodes": 1, **options}
    if not wide:
        options |= {"nodes": 1, "ntasks-per-node": 1}
    tasks_per_node = int(options["ntasks-per-node"])
    cores = f"${{SLURM_CPUS_PER_TASK:-$((SLURM_CPUS_ON_NODE / {tasks_per_node}))}}"
    python = shlex.join([sys.executable, "-u", "-m", *command])
    task_count = f"$((SLURM_JOB_NUM_NODES * {tasks_per_node}))"  # some releases omit SLURM_NTASKS
    threads = f"OMP_NUM_THREADS={cores} MKL_NUM_THREADS={cores}"  # whatever the login shell has
    script = f"{processes.JOB}={task_count} {threads} exec {python}"
    output = f"{str(logs / name).replace('%', '%%')}-%j.log"
    options |= {
        "output": output,
        "error": output,
        "open-mode": "append",
        "requeue": True,
        "wrap": script,
    }
    arguments = []
    for key, value in options.items():
        if value is True:
            arguments.append(f"--{key}")
        elif value is not None and value is not False:
            arguments.append(f"--{key}={value}")
    return arguments


@contextmanager
def _submitted_job(arguments: list[str]) -> Iterator[Job]:
    """Submit a SLURM job with these sbatch arguments, and yield it.

    The job is cancelled if the `with` block raises, or this process gets Ctrl-C, SIGTERM or SIGHUP.
    """
    # If this process runs inside an allocation, its variables would pass for the new job's.
    inherited = ("SLURM_", "CUDA_VISIBLE_DEVICES")
    env = {
        key: value
        for key, value in os.environ.items()
        if key == "SLURM_CONF" or not key.startswith(inherited)
    }
    sbatch = ["sbatch", "--parsable", *arguments]
    submission = subprocess.run(sbatch, env=env, capture_output=True, text=True)
    if submission.returncode:
        raise CzslError(
            f"SLURM refuses the job. Check compute.cluster.\n{submission.stderr.strip()}"
        )
    job_id, _, cluster = submission.stdout.split()[-1].partition(";")
    job = Job(job_id, cluster)
    signals = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP")]
    old_handlers = {
        signal_number: signal.getsignal(signal_number)
        for signal_number in signals
        if signal.getsignal(signal_number) != signal.SIG_IGN
    }
    try:
        for signal_number in old_handlers:
            signal.signal(signal_number, lambda number, _: sys.exit(128 + number))
        yield job
    except BaseException:
        job.run("scancel", job.id)
        raise
    finally:
        for signal_number, handler in old_handlers.items():
            signal.signal(signal_number, handler)


def _wait(job: Job, log: Path) -> str:
    """Copy the job's log to standard error until the job ends, and return its final state.

    A job that SLURM requeues keeps its id, and is waited for.
    """
    started = time.monotonic()
    parent = os.getppid()
    last_query = 0.0
    shown_bytes = 0
    reported_reasons = {"", "None"}  # these two are not worth a note
    state = ""
    while state not in FINAL_STATES:
        time.sleep(0.25)
        now = time.monotonic()
        # The longer a job has run, the less often SLURM is asked.
        if now - last_query > min(MAX_POLL_SECONDS, 0.5 + (now - started) / 50):
            last_query = now
            state, reason = _query_state(job)
            if state == "PENDING" and reason not in reported_reasons:
                warn(f"Job {job.id} waits, for the reason {reason}.")
                reported_reasons.add(reason)
        if os.getppid() != parent:  # DVC has been killed
            sys.exit(1)
        if log.exists():
            with log.open("rb") as file:
                file.seek(shown_bytes)
                new_output = file.read()
            shown_bytes += len(new_output)
            sys.stderr.write(new_output.decode(errors="replace"))
            sys.stderr.flush()
    return state


def _query_state(job: Job) -> tuple[str, str]:
    """Return the SLURM job's state and the reason for it.

    Both are empty while the controller does not answer.
    """
    fields = "--Format=State:30,PreemptTime:30,Reason:200"
    queue = job.run("squeue", "--noheader", "--states=all", fields, f"--jobs={job.id}")
    if "Invalid job id" not in queue.stderr:
        lines = [line for line in queue.stdout.splitlines() if not line.startswith("CLUSTER:")]
        match " ".join(lines).split():
            # With a GraceTime, SLURM up to 23.11 records a pre-empted job as failed.
            case ["FAILED", preempted_at, *_] if preempted_at[0].isdigit():
                return "PREEMPTED", ""
            case [state, _, *reason]:
                return state, " ".join(reason)
        return "", ""
    # The controller soon forgets a job that has ended, as while this process was suspended.
    if not shutil.which("sacct"):
        return UNKNOWN_STATE, ""
    options = "--noheader", "--allocations", "--parsable2", "--format=state"
    words = job.run("sacct", *options, f"--jobs={job.id}").stdout.split()
    return (words[0] if words and words[0] in FINAL_STATES else UNKNOWN_STATE), ""
