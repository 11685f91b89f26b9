"""The processes that decode images."""

import os
import pickle
import subprocess
import sys

import pytest
import torch
from project import ROOT, environment
from samples import CPU, PHOTO, same

from czsl.backbones import pixels, workers
from czsl.errors import CzslError
from czsl.images import ImageFile
from czsl.params import Compute
from czsl.runtime import Runtime

GPU = Runtime(Compute(), torch.device("cuda"))


def test_one_pool_serves_a_whole_run_and_changes_nothing(project, tmp_path, monkeypatch):
    pools, start = [], workers.Pool.map
    monkeypatch.setattr(workers.Pool, "map", lambda *a: pools.append(a[0]) or start(*a))
    other = project.set({"tuning": "adapters"}).copy(tmp_path / "other").set({"compute.workers": 2})
    assert same(project.fit("cofad").weights("cofad"), other.fit("cofad").weights("cofad"))
    assert len(pools) == 3 + 3 + 1 + 2  # epochs, validations, the references, val and test
    assert len(set(pools)) == 1


def test_workers_are_no_forks_of_the_run_and_send_nothing_through_shared_memory(project, photos):
    pool, run = workers.pool(2), Runtime(Compute(workers=2), CPU.device)
    assert os.getpid() not in pool.map(os.getppid, [()] * 4, run)
    manifest = project.json("data/split/manifest.json")["splits"]["val"]
    files = list(map(ImageFile, (photos / i for i in manifest["images"]), manifest["hashes"]))
    [batch] = pixels.load([files], pixels.transforms.Resize(40), run)
    assert batch.shape == (len(files), 3, 40, 40) and not batch.is_shared()


def test_every_familys_resizing_can_be_sent_to_a_worker(backbone):
    assert pickle.loads(pickle.dumps(backbone.image.resize))(PHOTO) == backbone.image.resize(PHOTO)


def test_a_bad_file_and_a_killed_worker_each_give_one_message(tmp_path):
    run, gone = Runtime(Compute(workers=2), CPU.device), ImageFile(tmp_path / "gone.png", "")
    with pytest.raises(CzslError, match=r"gone\.png: no such file$"):
        list(pixels.load([[gone]], str, run))
    with pytest.raises(CzslError, match=r"was killed.*Lower compute\.workers"):
        list(workers.pool(2).map(os._exit, [(9,)], run))
    assert list(workers.pool(2).map(abs, [(-n,) for n in range(9)], run)) == list(range(9))


@pytest.mark.parametrize(("waited", "notes"), [(0.05, 0), (0.4, 1)])
def test_a_waiting_gpu_is_reported_once(waited, notes, monkeypatch, capsys):
    ticks = (step + late for step in range(1000) for late in (-waited, 0))
    monkeypatch.setattr(workers, "monotonic", lambda: next(ticks))
    pool = workers.Pool(1)
    for run in (CPU, GPU, GPU):
        list(pool.map(abs, [(0,)] * 300, run))
    assert capsys.readouterr().err.count("The GPU has waited for images 40% of the time") == notes


def test_workers_end_when_the_run_is_killed():
    program = (
        "import os, sys; from czsl.backbones import workers; from samples import CPU;"
        "print(*workers.pool(1).map(os.getpid, [()], CPU), flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, cwd=ROOT / "tests", env=environment(), **pipes) as process:
        assert int(process.stdout.readline()) != process.pid
        process.kill()
        process.communicate(timeout=60)  # its output stays open for as long as a worker lives
