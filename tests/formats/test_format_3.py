"""What users stored in format 3. Never make these fixtures again."""

import json
import shutil

import pytest
import toy
from project import ROOT, Project
from samples import alike

import czsl
from czsl.formats.artifacts import read_json
from czsl.report import tables

FORMAT_3 = ROOT / "tests/fixtures/format-3"
ANSWERS = json.loads((FORMAT_3 / "answers.json").read_text())
PHOTO = (ROOT / "tests/fixtures/format-2/tall.png").read_bytes()


@pytest.fixture
def old(tmp_path, monkeypatch):
    project = Project(shutil.copytree(FORMAT_3 / "project", tmp_path / "project")).upgraded()
    monkeypatch.chdir(project.folder)
    toy.write_lasting_clip(project / "clip")
    return project


def test_models_give_the_answers_that_they_gave_and_so_do_their_saved_copies(old):
    for name, expected in ANSWERS.items():
        model = czsl.load(FORMAT_3 / "models" / name)
        model.save(name)
        for each in (model, czsl.load(name)):
            assert alike(each.tag(PHOTO, top_k=3, accept=0.3), [expected]), name
        weights = f"{name}/weights.safetensors"
        assert (old / weights).read_bytes() == (FORMAT_3 / "models" / weights).read_bytes()


def test_params_manifest_and_features_still_train(old):
    path = "data/results/baseline/results.json"
    released = old.json(path)["metrics"]
    old.stages("download", "align", "graph").fit("baseline")
    assert alike(old.json(path)["metrics"], released)
    old.set({"refit": ["fusion"]}).stages("refit fusion")
    assert list(old.json("data/final/fusion/model.json")["tags"]) == ["Tone"]


def test_results_go_into_a_table():
    result = read_json(FORMAT_3 / "project/data/results/baseline/results.json")
    assert tables.group([result])[0].by_seed == {0: result["metrics"]}
