import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import toy
from PIL import Image
from project import FEATURES, Project, edit_model, run
from samples import CPU, close, some_pixels

import czsl
from czsl.backbones import loading
from czsl.errors import CzslError
from czsl.model import text_prototypes


@pytest.fixture(scope="module")
def model_dir(prepared, once):
    def build(folder):
        prepared.copy(folder).set({"cofad.scoring": "log", "cofad.train.epochs": 12}).fit("cofad")

    return once("cofad", build) / "data/models/cofad"


def test_paths_pictures_and_given_pairs(model_dir, tmp_path):
    state, model = torch.get_rng_state(), czsl.load(str(model_dir))
    path = tmp_path / "new.png"
    toy.draw("red", "bar", np.random.default_rng(2)).save(path)
    with Image.open(path) as picture:
        assert model.predict(picture.convert("RGBA"), 2) == model.predict([str(path)], top_k=2)
    [found] = model.predict(path, pairs=["Red_Ball", ("green", "bar")])
    assert sorted((p.attribute, p.object, p.seen) for p in found) == [
        ("green", "bar", False),
        ("red", "ball", False),
    ]
    assert model.predict([]) == []
    with pytest.raises(CzslError, match="for example: red ball"):
        model.predict(path, pairs=["red bal"])
    with pytest.raises(CzslError, match="no such file"):
        model.predict(["missing.png"])
    assert torch.equal(state, torch.get_rng_state())


def test_predict_reports_a_bad_file_and_keeps_the_rest(model_dir, own_photos):
    (own_photos / "images/007.png").write_text("broken")
    output = run("czsl", "predict", model_dir, own_photos, "--json", "--top-k", "1", ok=False)
    found, end = json.JSONDecoder().raw_decode(output)
    assert len(found) == 255 and list(found[0]["predictions"][0]) == [
        "attribute",
        "object",
        "score",
        "seen",
        "probability",
    ]
    assert "007.png: not an image" in output[end:]


def test_search_finds_the_composition(model_dir, photos):
    found = json.loads(
        run("czsl", "search", model_dir, "green pole", photos, "--json", "--top-k", "40")
    )
    predicted = czsl.load(model_dir).predict([hit["image"] for hit in found], 1)
    assert [best[0][:2] == ("green", "pole") for best in predicted] == [
        hit["score"] > 0 for hit in found
    ]
    truth = pd.read_csv(photos / "labels.csv").query("attribute == 'green' and object == 'pole'")
    hits = {hit["image"] for hit in found[:16]} & {str(photos / image) for image in truth.image}
    assert len(hits) >= 8  # of its 16 photos among 256; chance finds one


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 3', '"format_version": 4', r"format version 4.*Upgrade czsl"),
        ('"image_tower": "', '"image_tower": "0', r"weights of .* have changed"),
        ('"bias"', "", "is damaged"),
        ('"clusters": true', '"clusters": false', "trained with other layers than cofad"),
        ('"version": 1', '"version": 2', "version 2 of cofad, which now has version 1"),
        ('"method": "cofad"', '"method": "mine"', "^There is no method 'mine'.*methods/mine.py"),
    ],
)
def test_a_model_that_cannot_be_trusted_is_refused(model_dir, old, new, message, tmp_path):
    folder = edit_model(shutil.copytree(model_dir, tmp_path / "model"), old, new)
    with pytest.raises(CzslError, match=message):
        czsl.load(folder)


def test_the_image_tower_alone_is_the_backbones(backbone):
    alone, pixels = loading.restore_image(backbone.record, CPU, ""), some_pixels(backbone.image)
    assert alone.image_weights == backbone.image_weights  # so both share a store
    close(alone.image(pixels), backbone.image(pixels))
    with pytest.raises(CzslError, match="have changed"):
        loading.restore_image(backbone.record.model_copy(update={"image_tower": "0"}), CPU, "")


@pytest.mark.parametrize("tuning", ["heads", "prompts"])
def test_saved_prototypes_need_no_text_tower(toy_params, photos, tuning, tmp_path, monkeypatch):
    params = {**toy_params, "backbone": toy.write_towers(tmp_path), "tuning": tuning}
    project = Project(tmp_path / "project").set(params).stages(*FEATURES).fit("dpjl")
    kept = shutil.copytree(project / "data/models/dpjl", tmp_path / "kept")
    monkeypatch.setattr(text_prototypes, "MOST_BYTES", 0)
    too_large, photo = (
        project.stages("evaluate dpjl") / "data/models/dpjl",
        photos / "images/001.png",
    )
    [expected] = czsl.load(too_large).predict(photo)
    shutil.rmtree(tmp_path / "text")
    [found] = czsl.load(kept).predict(photo)
    assert list(map(list, found)) == [pytest.approx(list(p), abs=1e-5) for p in expected]
    with pytest.raises(CzslError, match="cannot be loaded"):
        czsl.load(too_large)
