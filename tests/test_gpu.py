"""What must hold on a GPU. Without one, `pytest --pretend-gpu` runs these on a pretend one.

`make gpu-check` makes a row of each test and architecture.
"""

import contextlib
import shutil

import pandas as pd
import pretend_cuda
import pytest
import torch
from project import EVERY, FEATURES, takes_steps

import czsl
from czsl.compute import runtime
from czsl.config.params import Compute
from czsl.formats.artifacts import read_arrays
from czsl.model.disk_features import DiskFeatures
from czsl.training import acceleration, loop

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

NO_DROPOUT = {f"{block}.dropout": 0 for block in ("cofad", "dpjl", "fusion", "prompts", "adapters")}
GENTLE = {f"{method}.train.lr": 1e-4 for method, _ in EVERY if takes_steps(method)}
ON_GPU = {"compute.device": "cuda", "compute.precision": "float32", "compute.workers": 0}


@pytest.fixture(params=["clip", "siglip"])
def either(request, architecture):
    """A project on each architecture, in which only rounding tells two runs apart."""
    return architecture(request.param).set(NO_DROPOUT | GENTLE | ON_GPU)


@pytest.mark.parametrize(("method", "tuning"), EVERY)
def test_every_method_against_the_cpu(project, photos, method, tuning, tmp_path):
    project.set({**NO_DROPOUT, **GENTLE, "tuning": tuning, "evaluation.adapt": True})
    gpu = project.copy(tmp_path / "gpu").set(ON_GPU)
    assert gpu.losses(method) == pytest.approx(project.losses(method), rel=0.02)
    assert gpu.metrics(method)["test"]["closed"] == pytest.approx(
        project.metrics(method)["test"]["closed"], abs=5
    )
    model = assert_prediction_agrees(gpu, photos, method, "cuda")
    [found] = model.predict(photos / "images/001.png", 99, add_attributes="pink", add_objects="hat")
    assert ("pink", "hat") in [prediction[:2] for prediction in found]


def assert_prediction_agrees(project, photos, method, device):
    table = pd.read_csv(project / f"data/results/{method}/predictions.csv")
    expected = table.query("world == 'open' and rank == 1")[:8]
    model = czsl.load(project / f"data/models/{method}", device=device)
    found = model.predict([photos / image for image in expected.image], 1)
    assert [best.score for [best] in found] == pytest.approx(list(expected.score), abs=0.02)
    return model


@pytest.mark.parametrize("tuning", ["heads", "adapters"])
def test_prediction_on_either_device(either, photos, tuning):
    either.set({"tuning": tuning, "dpjl.train.epochs": 1}).fit("dpjl")
    for device, kind in (("auto", "cuda"), ("cuda:0", "cuda"), (torch.device("cpu"), "cpu")):
        model = assert_prediction_agrees(either, photos, "dpjl", device)._predictor.model
        assert {p.device.type for m in (model, model.towers.image) for p in m.parameters()} == {
            kind
        }
    with pytest.raises(ValueError, match="the last GPU is cuda:"):
        czsl.load(either / "data/models/dpjl", device="cuda:99")


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_16_bits_against_float32(either, precision, tmp_path):
    either.set({"tuning": "adapters", "dpjl.train.epochs": 2})
    half = either.copy(tmp_path / "half").set({"compute.precision": precision}).stages(*FEATURES)
    texts = [
        read_arrays(p / "data/features/text.safetensors", framework="pt") for p in (half, either)
    ]
    for found, expected in (texts, (half.features(), either.features())):
        assert not any(torch.equal(found[name], expected[name]) for name in expected)
        if "lengths" in expected:
            assert (found.pop("lengths") / expected.pop("lengths") - 1).abs().max() < 0.05
        assert all(torch.cosine_similarity(found[n], expected[n]).min() > 0.99 for n in expected)
    assert half.losses("dpjl") == pytest.approx(either.losses("dpjl"), rel=0.05, abs=0.02)


def test_overlapped_encoding(either):
    expected = either.features()
    shutil.rmtree(either / "data/store/features")
    found = either.set({"compute.batch_size": 7}).stages("image_features").features()
    torch.testing.assert_close(found, expected, atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        ("cofad", {}),
        ("fusion", {}),
        ("dpjl", {}),
        ("dpjl", {"tuning": "prompts", "compute.checkpointing": True}),
        ("cofad", {"tuning": "prompts", "compute.precision": "float16"}),
    ],
)
def test_cuda_graphs_against_eager(either, method, changes, tmp_path, monkeypatch):
    # The rate changes after the capture, and each epoch ends with a smaller batch.
    train = {"epochs": 2, "halve_every": 1, "batch_size": 14, "lr": 3e-4}
    either.set(changes | {f"{method}.train": train})
    graphed, replays = either.copy(tmp_path / "graphed").set({"compute.cuda_graphs": True}), []
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(1) or replay(g))
    assert graphed.losses(method) == pytest.approx(either.losses(method), rel=2e-3)
    assert len(replays) == 2 * (96 // 14) - acceleration.WARM_UP


@pytest.mark.parametrize(
    "changes",
    [
        {"compute.cuda_graphs": True},
        {"tuning": "adapters", "compute.checkpointing": True, "compute.workers": 2},
    ],
)
def test_resuming(either, changes, tmp_path, monkeypatch, capsys):
    for name in ("SAVE_EVERY", "SAVE_PAUSES"):
        monkeypatch.setattr(loop, name, 0)
    either.set({**changes, "cofad.train.batch_size": 16, "cofad.train.epochs": 2})
    expected, validate, aucs = (
        either.copy(tmp_path / "whole").losses("cofad"),
        loop.validate,
        [],
    )

    def stop_in_the_second_epoch(*arguments):
        aucs.append(validate(*arguments))
        if len(aucs) == 2:
            raise KeyboardInterrupt
        return aucs[-1]

    monkeypatch.setattr(loop, "validate", stop_in_the_second_epoch)
    with contextlib.suppress(KeyboardInterrupt):
        either.fit("cofad")
    assert either.losses("cofad") == pytest.approx(expected, rel=2e-3)
    assert "resumes in epoch 2" in capsys.readouterr().err


def test_adapters_leave_the_cached_features_on_disk(project, monkeypatch):
    places, epochs = [], loop._run_epochs

    def watched(model, rows, val, *rest):
        places.extend(
            isinstance(each.parts, DiskFeatures) or each.parts["output"].device.type
            for each in (rows, val)
        )
        return epochs(model, rows, val, *rest)

    monkeypatch.setattr(loop, "_run_epochs", watched)
    for tuning, expected in (("heads", "cuda"), ("adapters", True)):
        places.clear()
        project.set({**ON_GPU, "tuning": tuning, "fusion.train.epochs": 1}).fit("fusion")
        assert set(places) == {expected}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32])
def test_the_evaluator(dtype, monkeypatch):
    monkeypatch.setattr(pretend_cuda, "missing_types", {torch.float64})  # as on Apple's GPUs
    pairs = torch.cartesian_prod(torch.arange(80), torch.arange(80))
    scores = 10 * torch.randn(64, 6400, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(64)
    scores[labels, labels] = 38
    results = []
    for device in ("cpu", "cuda"):
        evaluator = czsl.Evaluator(pairs, torch.arange(6400) % 2 == 0)
        evaluator.update(scores.to(device, dtype), labels.to(device))
        results.append(evaluator.compute())
    assert results[0] == results[1] and 0 < results[0]["auc"] < 100


def test_a_tensor_on_the_wrong_device_fails(project):
    model, (inputs, labels) = project.model("cofad", runtime.local(Compute(device="cuda")))
    model.method.members = model.method.members.cpu()
    with pytest.raises(RuntimeError, match="same device"):
        model.losses(inputs, labels)
