"""Killed runs, and runs of several processes."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
import torch
from filelock import FileLock
from project import FEATURES, Project, assert_trained_alike, environment
from samples import same

from czsl.data.vocabulary import Vocabulary
from czsl.features.text_features import NameTokens
from czsl.formats.artifacts import read_arrays
from czsl.training import loop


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


@pytest.mark.parametrize(
    ("tuning", "precision"), [("heads", "float32"), ("adapters", "float32"), ("prompts", "float16")]
)
def test_training_resumes_inside_an_epoch_and_other_params_start_afresh(
    project, tuning, precision, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(loop, "SYNC_INTERVAL", 2)
    monkeypatch.setattr(loop, "SAVE_EVERY", 0)
    monkeypatch.setattr(loop, "SAVE_PAUSES", 0)
    project.set({"tuning": tuning, "compute.precision": precision}).stages(*FEATURES)
    whole = project.copy(tmp_path / "whole").fit("cofad")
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
    logged = pd.read_csv(project / "plots/training/cofad/plots/metrics/val_auc.tsv", sep="\t")
    curve = whole.json("data/results/cofad/results.json")["training"]
    assert list(logged.step) == [1, 2, 3]
    assert list(logged.val_auc) == pytest.approx([entry["val_auc"] for entry in curve])


def test_killed_text_features_resume(project, monkeypatch):
    path, names = project / "data/split/vocabulary.json", [f"name {i}" for i in range(60)]
    known = Vocabulary.read(path)
    Vocabulary(known.attributes + names, known.objects + names, known.pairs).write(path)
    features = project.set({"compute.batch_size": 1}) / "data/features/text.safetensors"
    shutil.rmtree(project / "data/store")
    expected = read_arrays(project.stages("text_features") / features)["pairs"]
    features.unlink()
    shutil.rmtree(project / "data/store")
    kill_once_saved(
        project, "store/features/*/*/*.prompts", sys.executable, "-m", "stages.text_features"
    )
    assert not features.exists()
    redone, encode = [], NameTokens.encode
    monkeypatch.setattr(NameTokens, "encode", lambda *a: redone.extend(a[-1]) or encode(*a))
    project.stages("text_features")
    assert (read_arrays(features)["pairs"] == expected).all()
    assert 0 < len(redone) < 64 * 64


@pytest.mark.slow
def test_dvc_repro_with_two_processes_matches_one(toy_params, project, tmp_path):
    """With dropout, BatchNorm and an odd batch, and under the variables that Kubeflow sets."""
    changes = {"tuning": "adapters", "methods": ["dpjl"], "dpjl.train.epochs": 2}
    changes |= {"dpjl.train.batch_size": 21, "dpjl.train.lr": 1e-4}
    two = (
        Project(tmp_path / "two").set({**toy_params, **changes, "compute.processes": 2}).with_dvc()
    )
    kubeflow = {"WORLD_SIZE": "1", "RANK": "3", "PET_NNODES": "4"}
    assert "Process 2 of 2 has encoded 128" in two.run("dvc", "repro", "evaluate", **kubeflow)
    project.set(changes).fit("dpjl")
    assert same(two.features(), project.features())
    assert_trained_alike(two, project, "dpjl")


REPORT_WEIGHTS = """
import os, torch
from czsl.training import train
from stages.train import main

def fit(model, *arguments, fit=train.fit):
    curve = fit(model, *arguments)
    torch.save(model.state_dict(), f"rank{os.environ['RANK']}.pt")
    return curve

train.fit = fit
main("cofad")
"""


@pytest.mark.slow
def test_all_ranks_end_with_the_same_weights(project, tmp_path):
    # Micro-batches of two leave one of three ranks without an image.
    project.set(
        {
            "tuning": "adapters",
            "cofad.train.batch_size": 9,
            "cofad.train.micro_batch": 2,
            "cofad.train.epochs": 1,
            "cofad.train.lr": 1e-5,
        }
    )
    (project.stages() / "ranks.py").write_text(REPORT_WEIGHTS)
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    project.run("torchrun", *rendezvous, "--nproc-per-node=3", "ranks.py")
    weights = project.weights("cofad")
    assert all(same(torch.load(project / f"rank{rank}.pt"), weights) for rank in range(3))
    assert_trained_alike(project, project.copy(tmp_path / "one").stages("train cofad"), "cofad")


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
