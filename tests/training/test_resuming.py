"""Killed runs, and runs of several processes."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import pytest
import torch
from filelock import FileLock
from project import Project, environment
from samples import same

from czsl.data.vocabulary import Vocabulary
from czsl.features.text_features import Spelling
from czsl.formats.artifacts import read_arrays
from czsl.training import loop

FEATURES = "data/features/images.safetensors"


def kill_once_saved(project, pattern, *command):
    env = environment()
    with subprocess.Popen(command, cwd=project.folder, env=env, start_new_session=True) as process:
        while not list(project.folder.glob(f"data/{pattern}")):
            assert process.poll() is None
            time.sleep(0.005)
        os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == -signal.SIGKILL


@pytest.mark.slow
def test_dvc_repro_resumes_killed_training(toy_params, tmp_path):
    params = {**toy_params, "tuning": "adapters", "methods": ["dpjl"], "dpjl.train.epochs": 25}
    project = Project(tmp_path / "killed").set(params).with_dvc()
    kill_once_saved(project, "scratch/train-dpjl-*/state", "dvc", "repro")
    assert not (project / "data/checkpoints/dpjl").exists()
    whole = project.copy(tmp_path / "whole")
    output = subprocess.run(
        ["dvc", "repro"],
        cwd=project.folder,
        env=environment(),
        text=True,
        capture_output=True,
        check=True,
    )
    assert "dpjl resumes in epoch" in output.stderr
    next(whole.folder.glob("data/scratch/train-dpjl-*/state")).unlink()
    whole.fit("dpjl")
    assert same(project.weights("dpjl"), whole.weights("dpjl"))
    assert project.metrics("dpjl") == whole.metrics("dpjl")
    assert not list(project.folder.glob("data/scratch/*/*"))


@pytest.mark.parametrize("tuning", ["heads", "adapters"])
def test_training_resumes_inside_an_epoch_and_other_params_start_afresh(
    project, tuning, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(loop, "LEG", 2)
    monkeypatch.setattr(loop, "SAVE_EVERY", 0)
    monkeypatch.setattr(loop, "SAVE_PAUSES", 0)
    whole = project.set({"tuning": tuning}).copy(tmp_path / "whole").fit("cofad")
    aucs = []

    def stop_at_second_validation(*arguments, validate=loop.validate):
        aucs.append(validate(*arguments))
        if len(aucs) == 2:
            raise KeyboardInterrupt
        return aucs[-1]

    monkeypatch.setattr(loop, "validate", stop_at_second_validation)
    with contextlib.suppress(KeyboardInterrupt):
        project.fit("cofad")
    project.set({"cofad.dropout": 0.4}).fit("cofad")
    assert "resumes" not in capsys.readouterr().err
    project.set({"cofad.dropout": 0.5}).fit("cofad")
    assert "resumes in epoch 2, after 2 of its steps" in capsys.readouterr().err
    assert same(project.weights("cofad"), whole.weights("cofad"))
    assert project.json("data/results/cofad/results.json") == whole.json(
        "data/results/cofad/results.json"
    )


def test_killed_text_features_resume(project, monkeypatch):
    path, names = project / "data/split/vocabulary.json", [f"name {i}" for i in range(60)]
    known = Vocabulary.read(path)
    Vocabulary(known.attributes + names, known.objects + names, known.pairs).write(path)
    features = project.set({"compute.batch_size": 1}) / "data/features/text.safetensors"
    project.stages("text_features")
    expected = features.read_bytes()
    features.unlink()
    kill_once_saved(
        project, "scratch/text_features-*/[0-9]*", sys.executable, "-m", "stages.text_features"
    )
    assert not features.exists()
    redone, encode = [], Spelling.encode
    monkeypatch.setattr(Spelling, "encode", lambda *a: redone.extend(a[-1]) or encode(*a))
    project.stages("text_features")
    assert features.read_bytes() == expected
    assert 0 < len(redone) < 64 * 64


@pytest.mark.slow
def test_dvc_repro_with_two_processes_matches_one(toy_params, project, tmp_path):
    # With no dropout and no BatchNorm, only rounding tells two processes from one.
    changes = {
        "tuning": "adapters",
        "methods": ["dpjl"],
        "prompts.dropout": 0,
        "adapters.dropout": 0,
    }
    changes |= {
        "dpjl.visual_decomposition": "attention",
        "dpjl.train.epochs": 2,
        "dpjl.train.batch_size": 21,
        "dpjl.train.lr": 1e-4,
    }
    two = (
        Project(tmp_path / "two").set({**toy_params, **changes, "compute.processes": 2}).with_dvc()
    )
    two.run("dvc", "repro")
    project.set(changes).fit("dpjl")
    assert (two / FEATURES).read_bytes() == (project / FEATURES).read_bytes()
    adapted = [
        read_arrays(p / "data/checkpoints/dpjl/features.safetensors", framework="pt")
        for p in (two, project)
    ]
    assert len(adapted[0]["val/output"]) == len(adapted[0]["test/output"]) == 80
    torch.testing.assert_close(*adapted, atol=1e-3, rtol=0)
    results = [p.json("data/results/dpjl/results.json") for p in (two, project)]
    assert results[0]["settings"]["processes"] == 2
    assert results[0]["training"][1]["losses"] == pytest.approx(
        results[1]["training"][1]["losses"], rel=1e-3
    )


REPORT_WEIGHTS = """
import os, torch
from stages import train

def fit(model, *arguments, fit=train.fit):
    curve = fit(model, *arguments)
    torch.save(model.state_dict(), f"rank{os.environ['RANK']}.pt")
    return curve

train.fit = fit
train.main("cofad")
"""


@pytest.mark.slow
def test_both_ranks_end_with_the_same_weights(project):
    # Batches of 9 in micro-batches of 4 give the ranks two and one micro-batches.
    project.set({"tuning": "adapters", "cofad.train.batch_size": 9, "cofad.train.micro_batch": 4})
    (project.stages() / "ranks.py").write_text(REPORT_WEIGHTS)
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    project.run("torchrun", *rendezvous, "--nproc-per-node=2", "ranks.py")
    first, second = (torch.load(project / f"rank{rank}.pt") for rank in range(2))
    assert same(first, second) and same(first, project.weights("cofad"))


@pytest.mark.slow
def test_a_kill_ends_the_workers_too_and_they_resume(project):
    project.set({"tuning": "adapters", "compute.processes": 2, "cofad.train.epochs": 60})
    command = sys.executable, "-m", "stages.train", "cofad"
    kill_once_saved(project.stages(), "scratch/train-cofad-*/state", *command)
    [lock] = project.folder.glob("data/scratch/train-cofad-*.lock")
    with FileLock(lock):  # free once the first worker has gone
        assert not (project / "data/checkpoints").exists()
    done = subprocess.run(
        command,
        cwd=project.folder,
        env=environment(),
        capture_output=True,
        check=True,
    )
    assert b"cofad resumes" in done.stderr
