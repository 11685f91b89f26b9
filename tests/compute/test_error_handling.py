"""Ctrl-C, a full disk and a lack of memory, in real processes."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from project import environment, warm_folder

from czsl.compute import error_handling

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and /dev/full")
TRAIN = sys.executable, "-m", "stages.train", "cofad"


def start(project, *command, output=subprocess.DEVNULL):
    return subprocess.Popen(
        command,
        cwd=project.folder,
        env=environment(TQDM_DISABLE="1"),
        stdout=output,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # as in a terminal
    )


def start_warm(project, *arguments):
    """Start Python with the large libraries already imported, for a test that sends no signal."""
    return start(project, warm_folder() / "python", *arguments)


def wait_for(process, library):
    while library not in Path(f"/proc/{process.pid}/maps").read_text():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


def last_words(process):
    lines = process.communicate()[1].strip().splitlines()
    said = [line for line in lines if line.strip() and not line.startswith("cofad:")]
    assert len(said) == 1, "\n".join(said)
    return process.returncode, said[0]


@pytest.mark.parametrize("moment", ["importing", "training"])
def test_ctrl_c_ends_in_one_line(project, moment):
    process = start(project.set({"cofad.train.epochs": 10**5}).stages(), *TRAIN)
    wait_for(process, "libtorch")
    while moment == "training" and not list(project.folder.glob("data/scratch/*/state")):
        assert process.poll() is None
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGINT)
    assert last_words(process) == (130, "Interrupted. Run `dvc repro` to go on from here.")
    assert not list(project.folder.glob("data/scratch/*.running"))


def test_ctrl_c_ends_a_command_in_one_line(shop, photos):
    process = start(shop, "czsl", "predict", "data/models/fusion", photos)
    wait_for(process, "libtorch")
    process.send_signal(signal.SIGINT)
    assert last_words(process) == (130, "Interrupted. Run the same command again to go on.")


def test_ctrl_c_ends_a_command_at_work_in_one_line(shop, photos):
    command = "czsl", "predict", "data/models/fusion", *[photos / "images"] * 200
    process = start(shop, *command, output=subprocess.PIPE)
    process.stdout.readline()
    os.killpg(process.pid, signal.SIGINT)
    assert last_words(process) == (130, "Interrupted. Run the same command again to go on.")


def test_a_process_that_the_system_kills_is_explained_by_the_next(project):
    process = start(project.set({"cofad.train.epochs": 10**5}).stages(), *TRAIN)
    wait_for(process, "libtorch")
    first = sys.executable, "-m", "stages.fingerprint"
    assert start(project, *first).communicate()[1] == ""  # while it is at work
    process.kill()
    process.communicate()
    _, line = last_words(start(project, *first))
    assert re.search("train@cofad.*want of memory.*compute.batch_size", line)
    assert not list(project.folder.glob("data/scratch/*.running"))


def test_an_allocation_that_fails_is_explained(project):
    project.set({"fusion.hidden": 10**12}).including("fusion")
    status, line = last_words(start_warm(project, "-m", "stages.train", "fusion"))
    assert status == 1 and line.startswith("error: Out of memory. ")


def test_full_shared_memory_is_not_taken_for_the_disk():
    error = "NCCL error: Error while creating /dev/shm/nccl-x: No space left on device"
    message = error_handling._user_message(RuntimeError(error))
    assert "--shm-size" in message and "dvc gc" not in message


def test_a_full_disk_is_explained_and_the_next_run_succeeds(project):
    command = "-m", "stages.evaluate", "baseline"
    project.stages("train baseline")
    (project / "data/models/baseline").mkdir(parents=True)
    (project / "data/models/baseline/.model.json.partial").symlink_to("/dev/full")
    status, line = last_words(start_warm(project, *command))
    assert status == 1 and line.startswith("error: The disk is full") and "Free some" in line
    assert line.endswith(
        "`dvc checkout evaluate@baseline` brings back any earlier data/models/baseline."
    )
    assert start_warm(project, *command).communicate()[1] == ""
    assert project.metrics("baseline")
