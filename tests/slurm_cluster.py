"""A real SLURM of two nodes with a core each, on this machine's loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")


def is_possible():
    return all(map(shutil.which, PROGRAMS)) and os.geteuid() == 0


@contextmanager
def started():
    """Gives the path that SLURM_CONF is to have."""
    with ExitStack() as stack:
        home, host = (
            Path(stack.enter_context(tempfile.TemporaryDirectory())),
            socket.gethostname().split(".")[0],
        )
        with ExitStack() as sockets:
            free = (sockets.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3))
            controller, *ports = [own.getsockname()[1] for own in free]
        settings = {
            "ClusterName": "czsl",
            "SlurmctldHost": f"{host}(127.0.0.1)",
            "SlurmctldPort": controller,
            "SlurmUser": "root",
            "AuthInfo": f"socket={home}/munge,cred_expire=5",  # a requeued job waits that long
            "StateSaveLocation": home,
            "SlurmdSpoolDir": home / "spool-%n",
            "SlurmctldPidFile": home / "controller.pid",
            "SlurmdPidFile": home / "%n.pid",
            "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
            "ProctrackType": "proctrack/linuxproc",
            "KillWait": 2,
            "PreemptType": "preempt/partition_prio",
            "PreemptMode": "CANCEL",
            "MpiDefault": "none",
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        }
        lines = [f"{key}={value}" for key, value in settings.items()]
        lines += [
            f"NodeName=node{i} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} CPUs=1"
            for i, port in enumerate(ports)
        ]
        lines += [
            "PartitionName=all Nodes=ALL Default=YES GraceTime=60",
            "PartitionName=urgent Nodes=ALL PriorityTier=2\n",
        ]
        (conf := home / "slurm.conf").write_text("\n".join(lines))
        (home / "key").touch(0o600)
        (home / "key").write_bytes(os.urandom(128))
        env, log = (
            os.environ | {"SLURM_CONF": str(conf)},
            stack.enter_context((home / "log").open("w")),
        )

        def daemon(*command):
            process = subprocess.Popen(command, env=env, stdout=log, stderr=log, cwd=home)
            stack.callback(lambda: (process.kill(), process.wait()))

        files = {"key-file": "key", "socket": "munge", "pid-file": "munge.pid", "seed-file": "seed"}
        daemon(
            "munged",
            "--foreground",
            "--force",
            *(f"--{key}={home / name}" for key, name in files.items()),
        )
        until((home / "munge").exists)
        daemon("slurmctld", "-D", "-i")
        for i in range(2):
            daemon("slurmd", "-D", "-N", f"node{i}")
        idle = ["sinfo", "--noheader", "--states=idle", "--format=%D"]
        until(lambda: subprocess.run(idle, env=env, capture_output=True).stdout.strip() == b"2")
        stack.callback(subprocess.run, ["scancel", "--partition=all"], env=env)
        yield conf


def until(condition, seconds=180):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.1)
    return found
