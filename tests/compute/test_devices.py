"""A GPU that is there and cannot be used is never passed over in silence."""

import os

import pytest
import torch
from project import run

import czsl
from czsl.compute import devices, processes
from czsl.config.params import Compute
from czsl.errors import CzslError
from czsl.studies import running


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets up a machine on which torch finds no GPU."""

    def arrange(driver=None, cuda="13.0", card=None):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(devices, "PCI", tmp_path)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if driver:
            (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{driver}'\n")
            (tmp_path / "nvidia-smi").chmod(0o755)
        if card:
            (tmp_path / "slot").mkdir()
            (tmp_path / "slot/vendor").write_text(f"{card}\n")
            (tmp_path / "slot/class").write_text("0x030200\n")

    return arrange


@pytest.mark.parametrize(
    ("setup", "remedy"),
    [
        ({"driver": "NVIDIA A100, 535.183.01"}, r"A100.*driver 580 or later.*535\.183.*older CUDA"),
        ({"driver": "NVIDIA A100, 580.65", "cuda": None}, "A100.*built without CUDA"),
        ({"driver": "NVIDIA A100, 550.54", "cuda": "12.6"}, "A100.*Check CUDA_VISIBLE_DEVICES"),
        ({"driver": "Failed to initialize NVML", "card": "0x10de"}, "no driver that answers"),
        ({"card": "0x10de"}, "--gpus all"),
    ],
)
def test_the_cause_and_the_remedy_are_named(machine, setup, remedy, capsys):
    machine(**setup)
    with pytest.raises(CzslError, match=f"--device is cuda, but .*{remedy}") as refusal:
        devices.choose("cuda", "--device")
    assert devices.choose("auto", "--device").type == "cpu"
    cause = str(refusal.value).partition("but ")[2].partition(" To do without")[0]
    assert f"runs on the CPU, because {cause}" in capsys.readouterr().err


def test_a_gpu_that_the_build_has_no_code_for(monkeypatch, capsys):
    answers = {"is_available": True, "current_device": 0, "device_count": 1}
    answers |= {"get_arch_list": ["sm_75", "sm_100", "compute_120"], "get_device_name": "V100"}
    for name, value in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    for capability, kind in (((7, 5), "cuda"), ((7, 0), "cpu")):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _, c=capability: c)
        assert devices.choose("auto", "device").type == kind
        assert ("V100 is too old" in capsys.readouterr().err) == (kind == "cpu")


def test_nothing_is_said_where_no_gpu_is_wanted_or_there(machine, monkeypatch, capsys):
    machine(card="0x8086")
    devices.choose("auto", "device")
    machine(driver="NVIDIA A100, 535.183.01")
    devices.choose("cpu", "device")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    devices.choose("auto", "device")
    assert capsys.readouterr().err == ""


def test_prediction_takes_a_device(trained, photos, tmp_path, monkeypatch):
    model = trained("baseline").copy(tmp_path / "project") / "data/models/baseline"
    photo = photos / "images/001.png"
    [[best]] = czsl.load(model, device="cpu").predict(photo, 1)
    assert f"{best.score:.3f}" in run("czsl", "predict", model, photo, "--device", "cpu")
    with pytest.raises(ValueError, match="device is 'gpu', but should be auto, cpu, cuda or"):
        czsl.load(model, device="gpu")
    search = "czsl", "search", model, "red ball", photos, "--device", "cuda"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "--device is cuda, but" in run(*search, ok=False)


def test_a_gpu_that_is_too_new_for_the_build(monkeypatch):
    answers = {"is_available": True, "current_device": 0, "device_count": 1}
    answers |= {"get_device_name": "RTX 5090", "get_device_capability": (12, 0)}
    for name, value in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_50", "sm_86", "sm_90"])
    with pytest.raises(CzslError, match=r"5090 is too new.*TORCH=cu130"):
        devices.choose("cuda", "device")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_90", "compute_90"])
    assert devices.explain_unusable_gpu() is None


def test_experiments_that_run_at_once_get_gpus_of_their_own(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 5)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,6,5,4,3")
    monkeypatch.setattr(processes, "_slot_locks", [])
    slots, taken = running.gpu_slots(3, Compute(processes=2)), []
    for _ in range(3):
        monkeypatch.setenv(processes.SLOTS, slots)
        processes.take_gpus(tmp_path)
        taken.append(os.environ["CUDA_VISIBLE_DEVICES"])
    assert taken == ["7,6", "5,4", "7,6"] and processes.SLOTS not in os.environ
