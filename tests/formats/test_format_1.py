"""What users stored in format 1. Never make these fixtures again.

Those in format-1-towers are fusion models from the same release, on towers whose parts have
unequal widths. That release took the first patch of Swin and SigLIP for a class token.
"""

import json
import shutil
from unittest.mock import ANY

import pandas as pd
import pytest
import toy
from project import ROOT, Project

import czsl
from czsl.curation import commands, comparison
from czsl.data.labels import custom
from czsl.serving import answers, bundle, standalone

FORMAT_1 = ROOT / "tests/fixtures/format-1"
TOWERS = ROOT / "tests/fixtures/format-1-towers"


@pytest.mark.parametrize("name", sorted(folder.name for folder in FORMAT_1.glob("models/*")))
def test_models_still_load_and_predict_the_same(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy.write_towers(tmp_path / "towers")
    [found] = czsl.load(FORMAT_1 / "models" / name).predict(FORMAT_1 / "photo.png", top_k=3)
    expected = json.loads((FORMAT_1 / "predictions.json").read_text())[name]
    assert [list(p[:4]) for p in found] == [pytest.approx(p, abs=0.02) for p in expected]


@pytest.mark.parametrize("kind", ["resnet", "swin", "siglip", "dinov3", "yolos"])
def test_models_keep_the_features_that_they_learned_from(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CZSL_STORE", "store")
    toy.write_towers(tmp_path / "towers", kind)
    model = czsl.load(TOWERS / kind)
    expected = json.loads((TOWERS / "predictions.json").read_text())[kind]
    for _ in ("encoded", "stored"):
        [found] = model.predict(FORMAT_1 / "photo.png", top_k=3)
        assert [list(p[:4]) for p in found] == [pytest.approx(p, abs=0.002) for p in expected]


def test_what_they_cannot_offer_is_said_once(photos, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    toy.write_towers(tmp_path / "towers")
    folder, photo = FORMAT_1 / "models/fusion", FORMAT_1 / "photo.png"
    model = czsl.load(folder)
    [tagged], _ = model.tag(photo), model.tag(photo)
    assert capsys.readouterr().err == f"note: {answers.NOT_CALIBRATED_NOTE}\n"
    assert tagged["object"] == {"name": ANY, "probability": None, "accepted": False}
    assert tagged["unfamiliar"] is None and model.predict(photo)[0][0].probability is None
    assert len(model.search("red ball", photos, 3)) == 3
    bundle.create(folder, tmp_path / "bundle")
    assert standalone.Bundle(tmp_path / "bundle").tag(photo)["pair"] == tagged["pair"]
    [result] = comparison.compare({"": folder}, photos, custom.read(photos), 0.9, "cpu", None)
    assert result["trained_on"] is None and "unknown" in commands.as_text([result])


def test_params_manifest_and_features_still_train(photos, tmp_path, monkeypatch):
    project = Project(shutil.copytree(FORMAT_1 / "project", tmp_path / "project")).upgraded()
    project.stages("download", "align", "graph").fit("baseline", "cofad", "fusion")
    released = json.loads((FORMAT_1 / "baseline.json").read_text())
    assert project.metrics("baseline") == {
        split: {world: figures | {"accuracy": ANY} for world, figures in worlds.items()}
        for split, worlds in released.items()
    }
    project.set({"refit": ["fusion"]}).stages("refit fusion")
    monkeypatch.chdir(project.folder)
    toy.write_towers(project / "towers")
    row = pd.read_csv("data/results/fusion/predictions.csv").query("world == 'open'").iloc[0]
    [[best]] = czsl.load("data/models/fusion").predict(photos / row.image, 1)
    assert best.score == pytest.approx(row.score, abs=0.02)
    assert 0 < czsl.load("data/final/fusion").predict(photos / row.image)[0][0].probability < 1
