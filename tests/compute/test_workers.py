"""The processes that decode images."""

import multiprocessing
import os
import pickle
import re
import subprocess
import sys

import pytest
import torch
from project import ROOT, environment
from samples import CPU, PHOTO, same

from benchmarks import images
from czsl.compute import error_handling, workers
from czsl.compute.runtime import Runtime
from czsl.config.params import Compute
from czsl.data.photos.image_file import ImageFile
from czsl.errors import CzslError
from czsl.features import pixels


def test_workers_change_nothing(project, trained):
    project.set({"tuning": "adapters", "compute.workers": 2}).fit("cofad")
    assert same(project.weights("cofad"), trained("cofad", "adapters").weights("cofad"))


def test_workers_are_no_forks_of_the_run_and_send_nothing_through_shared_memory(prepared, photos):
    run = Runtime(Compute(workers=2), CPU.device)
    assert os.getpid() not in workers.starmap(os.getppid, [()] * 4, run)
    manifest = prepared.json("data/split/manifest.json")["splits"]["val"]
    files = list(map(ImageFile, (photos / i for i in manifest["images"]), manifest["hashes"]))
    [batch] = pixels.load([files], pixels.transforms.Resize(40), run)
    assert batch.shape == (len(files), 3, 40, 40) and not batch.is_shared()


def test_workers_outlive_an_epoch_and_serve_two_loaders_at_once():
    run = Runtime(Compute(workers=1), CPU.device)
    unfinished = workers.starmap(abs, [(-n,) for n in range(9)], run)
    assert next(unfinished) == 0
    loads = [workers.starmap(os.getpid, [()] * 4, run) for _ in range(2)]
    epochs = [{next(load) for _ in range(4)} for load in loads]
    assert epochs[0] == epochs[1] and len(epochs[0]) == 1
    assert list(unfinished) == list(range(1, 9))


@pytest.mark.slow
def test_a_child_process_that_has_workers_can_end():
    run = Runtime(Compute(workers=1), CPU.device)
    child = multiprocessing.get_context("spawn").Process(target=images.first_batch, args=[run])
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


def test_every_familys_resizing_can_be_sent_to_a_worker(backbone):
    assert pickle.loads(pickle.dumps(backbone.image.resize))(PHOTO) == backbone.image.resize(PHOTO)


def test_a_bad_file_and_a_killed_worker_each_give_one_message(tmp_path):
    run, gone = Runtime(Compute(workers=2), CPU.device), ImageFile(tmp_path / "gone.png", "")
    with pytest.raises(CzslError, match=r"gone\.png: no such file$"):
        list(pixels.load([[gone]], str, run))
    with pytest.raises(RuntimeError) as failure:
        list(workers.starmap(os._exit, [(9,)], run))
    assert re.search("was killed.*compute.workers", error_handling._user_message(failure.value))
    assert list(workers.starmap(abs, [(-n,) for n in range(9)], run)) == list(range(9))


@pytest.mark.parametrize(("waited", "notes"), [(0.05, 0), (0.4, 1)])
def test_a_waiting_gpu_is_reported_once(waited, notes, monkeypatch, capsys):
    ticks = (step + late for step in range(1000) for late in (0, 1 - waited))
    monkeypatch.setattr(workers, "monotonic", lambda: next(ticks))
    workers._warn_of_waiting.cache_clear()
    for device in ("cpu", "cuda", "cuda"):
        list(workers.starmap(abs, [(0,)] * 300, Runtime(Compute(workers=1), torch.device(device))))
    assert capsys.readouterr().err.count("The GPU has waited for images") == notes


def test_workers_end_when_the_run_is_killed():
    program = (
        "import os, sys; from czsl.compute import workers, runtime; import torch;"
        "run = runtime.Runtime(runtime.Compute(workers=1), torch.device('cpu'));"
        "print(next(pids := workers.starmap(os.getpid, [()] * 9, run)), flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, cwd=ROOT / "tests", env=environment(), **pipes) as process:
        assert int(process.stdout.readline()) != process.pid
        process.kill()
        process.communicate(timeout=60)  # its output stays open for as long as a worker lives
