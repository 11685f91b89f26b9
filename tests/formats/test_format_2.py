"""What users stored in format 2. Never make these fixtures again.

That release cropped the user's photos, and read no colour profiles. Its store holds the features of
tall.png and, with the wrong colours, those of wide.png, which is the same picture in Display P3.
"""

import json
import shutil

import pytest
import toy
from project import ROOT, Project
from samples import alike

import czsl
from czsl.features import encoder
from czsl.formats import migrations
from czsl.formats.artifacts import read_versioned
from czsl.report import tables

FORMAT_2 = ROOT / "tests/fixtures/format-2"
ANSWERS = json.loads((FORMAT_2 / "answers.json").read_text())


@pytest.fixture
def old(tmp_path, monkeypatch):
    project = Project(shutil.copytree(FORMAT_2 / "project", tmp_path / "project")).upgraded()
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("CZSL_STORE", str(project / "data/store"))
    toy.write_lasting_clip(project / "clip")
    return project


@pytest.mark.parametrize("name", ANSWERS)
def test_models_keep_their_crop_and_their_answers(old, name):
    model = czsl.load(FORMAT_2 / "models" / name)
    [found] = model.tag((FORMAT_2 / "tall.png").read_bytes(), top_k=3, accept=0.3)
    assert alike(found, {"image": None, **ANSWERS[name]})


def test_stored_features_are_used_unless_their_colours_were_wrong(old, monkeypatch):
    model, encoded, start_tower = czsl.load(FORMAT_2 / "models/fusion"), [], encoder.start_tower
    monkeypatch.setattr(encoder, "start_tower", lambda *a: encoded.append(a) or start_tower(*a))
    [tall] = model.embed(FORMAT_2 / "tall.png")
    assert not encoded
    for _ in ("encoded", "stored"):
        [wide] = model.embed(FORMAT_2 / "wide.png")
        assert wide == pytest.approx(tall, abs=0.01) and len(encoded) == 1


def test_params_manifest_and_features_still_train(old):
    path = "data/results/baseline/results.json"
    released = old.json(path)["metrics"]
    old.stages("download", "align", "graph").fit("baseline", "fusion").set(
        {"refit": ["fusion"]}
    ).stages("refit fusion")
    assert alike(old.json(path)["metrics"], released)
    assert old.json("data/final/fusion/model.json")["backbone"]["crop"]


def test_results_go_into_a_table(old):
    result = migrations.results(*read_versioned(old / "data/results/baseline/results.json"))
    [row] = tables.group([result])
    assert (row.params["version"], row.by_seed) == (1, {0: result["metrics"]})
