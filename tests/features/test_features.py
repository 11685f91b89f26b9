"""Named features on their way to a method, and the precision in which they are made."""

import pandas as pd
import pytest
import torch
import toy
from project import FEATURES, Project

import czsl
from czsl.backbones.image import ImageTower
from czsl.compute import runtime
from czsl.config.params import Compute
from czsl.errors import CzslError
from czsl.methods.cofad import CoFAD


def test_fusion_is_handed_each_part_at_its_own_width(toy_params, tmp_path):
    backbone = toy.write_clip(tmp_path / "clip", embed_dim=48)
    project = Project(tmp_path).set({**toy_params, "backbone": backbone}).stages(*FEATURES)
    model, (inputs, _) = project.model("fusion")
    layers = model.images(inputs).layers
    blocks = {f"{kind}_{i}": 32 for kind in ("mean_patch", "class_token") for i in (1, 2, 3, 4)}
    assert layers.widths == {"output": 48, **blocks}
    for part in model.method.gaussian.rescale(layers).split([48] + 8 * [32], dim=1):
        torch.testing.assert_close(part.square().mean(1), torch.ones(len(part)))


def test_a_method_is_served_only_what_it_declares(project):
    model, (inputs, _) = project.model("cofad")
    assert model.alignment.reads == ["output"]
    assert model.images(inputs)[1:] == ({}, None, ())


@pytest.fixture
def cofad_on_patches(monkeypatch):
    logits = CoFAD.logits

    def from_patches(self, images, *text):
        assert images.patches.shape[1:] == (16, 32)
        return logits(self, images._replace(embedding=images.patches.amax(1)), *text)

    monkeypatch.setattr(CoFAD, "features", ("embedding", "patches"))
    monkeypatch.setattr(CoFAD, "logits", from_patches)


@pytest.mark.parametrize("tuning", ["heads", "adapters"])
def test_patches_come_from_the_live_tower(project, photos, cofad_on_patches, tuning):
    project.set({"tuning": tuning, "cofad.train.epochs": 1}).fit("cofad")
    table = pd.read_csv(project / "data/results/cofad/predictions.csv")
    expected = table.query("world == 'open' and rank == 1")
    found = czsl.load(project / "data/models/cofad").predict(
        [photos / i for i in expected.image], 1
    )
    assert [best.score for [best] in found] == pytest.approx(list(expected.score), abs=1e-3)


def test_a_tower_without_patches_is_refused(project, cofad_on_patches, tmp_path):
    resnet = {"layers": [1, 1, 1, 1], "width": 8, "patch_size": None}
    project.set({"backbone": toy.write_clip(tmp_path / "resnet", vision=resnet)})
    with pytest.raises(CzslError, match="cofad needs patch tokens"):
        project.stages("image_features")


@pytest.mark.parametrize(("native", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_auto_is_bfloat16_on_a_cpu_that_has_it(native, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    cpu = runtime.local(Compute(device="cpu"))
    assert cpu.precision == expected
    assert cpu.as_trained("bfloat16 on a GPU").precision == "float32"


def test_a_chosen_precision_holds_whatever_the_device_has(monkeypatch):
    for precision, native in (("bfloat16", False), ("float32", True)):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda n=native: n)
        assert runtime.local(Compute(device="cpu", precision=precision)).precision == precision


@pytest.mark.parametrize("tuning", ["heads", "adapters"])
def test_a_model_predicts_in_the_precision_of_its_training(
    project, trained, tuning, tmp_path, monkeypatch
):
    in_float32 = trained("cofad", tuning).copy(tmp_path / "float32")
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    project.set({"tuning": tuning, "compute.precision": "auto", "cofad.train.epochs": 1})
    in_bfloat16 = project.stages("image_features", "align").fit("cofad")
    autocast = set()
    forward = ImageTower.forward

    def spy(tower, pixels, *rest):
        autocast.add(torch.is_autocast_enabled(pixels.device.type))
        return forward(tower, pixels, *rest)

    monkeypatch.setattr(ImageTower, "forward", spy)
    for source, recorded, native, expected in [
        (in_float32, "float32", True, False),
        (in_bfloat16, "bfloat16", True, True),
        (in_bfloat16, "bfloat16", False, False),
    ]:
        assert source.json("data/models/cofad/model.json")["precision"] == recorded
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda n=native: n)
        autocast.clear()
        czsl.load(source / "data/models/cofad").predict(toy.Image.new("RGB", (9, 9)))
        assert autocast == {expected}, (recorded, native)
