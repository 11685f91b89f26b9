"""These tests load saved models, and predict with them."""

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
from serving.in_process import run_czsl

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
    state = torch.get_rng_state()
    model = czsl.load(str(model_dir))
    path = tmp_path / "new.png"
    toy.draw("red", "bar", np.random.default_rng(2)).save(path)
    with Image.open(path) as picture:
        assert model.predict(picture.convert("RGBA"), 2) == model.predict([str(path)], top_k=2)
    [results] = model.predict(path, pairs=["Red_Ball", ("green", "bar")])
    assert sorted((p.attribute, p.object, p.seen) for p in results) == [
        ("green", "bar", False),
        ("red", "ball", False),
    ]
    assert model.predict([]) == []
    with pytest.raises(CzslError, match="for example: red ball"):
        model.predict(path, pairs=["red bal"])
    with pytest.raises(CzslError, match="no such file"):
        model.predict(["missing.png"])
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_pil_image_of_a_truncated_file_is_a_clear_error(model_dir, tmp_path, suffix):
    path = tmp_path / f"cut.{suffix}"
    Image.effect_noise((64, 64), 64).save(path)
    path.write_bytes(path.read_bytes()[:-500])
    with Image.open(path) as picture, pytest.raises(CzslError, match=r"PIL image: .*truncated"):
        czsl.load(model_dir).predict(picture)


def test_predict_reports_a_bad_file_and_keeps_the_rest(model_dir, own_photos):
    (own_photos / "images/007.png").write_text("broken")
    # This is a real process, since its exit status is tested too.
    output = run("czsl", "predict", model_dir, own_photos, "--json", "--top-k", "1", ok=False)
    results, end = json.JSONDecoder().raw_decode(output)
    assert len(results) == 255 and list(results[0]["predictions"][0]) == [
        "attribute",
        "object",
        "score",
        "seen",
        "probability",
    ]
    assert "007.png: not an image" in output[end:]


def test_search_finds_the_composition(model_dir, photos):
    results = json.loads(
        run_czsl("search", model_dir, "green pole", photos, "--json", "--top-k", "40")
    )
    predicted = czsl.load(model_dir).predict([hit["image"] for hit in results], 1)
    assert [best[0][:2] == ("green", "pole") for best in predicted] == [
        hit["score"] > 0 for hit in results
    ]
    truth = pd.read_csv(photos / "labels.csv").query("attribute == 'green' and object == 'pole'")
    hits = {hit["image"] for hit in results[:16]} & {str(photos / image) for image in truth.image}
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
    alone = loading.restore_image(backbone.record, CPU, "")
    pixels = some_pixels(backbone.image)
    assert alone.image_weights == backbone.image_weights  # so both share a store
    close(alone.image(pixels), backbone.image(pixels))
    with pytest.raises(CzslError, match="have changed"):
        loading.restore_image(backbone.record.model_copy(update={"image_tower": "0"}), CPU, "")


def test_saved_prototypes_need_no_text_tower(toy_params, photos, tmp_path, monkeypatch):
    params = {**toy_params, "backbone": toy.write_towers(tmp_path)}
    project = Project(tmp_path / "project").set(params).stages(*FEATURES)
    model = project / "data/models/dpjl"
    photo = photos / "images/001.png"
    expected = {}
    for tuning in ("heads", "prompts"):
        project.set({"tuning": tuning}).fit("dpjl")
        shutil.copytree(model, tmp_path / tuning / "with_prototypes")
        with monkeypatch.context() as patch:
            patch.setattr(text_prototypes, "MAX_SAVED_BYTES", 0)
            project.stages("evaluate dpjl")
        too_large = shutil.copytree(model, tmp_path / tuning / "too_large")
        [expected[tuning]] = czsl.load(too_large).predict(photo)

    shutil.rmtree(tmp_path / "text")
    for tuning, ranked in expected.items():
        [predictions] = czsl.load(tmp_path / tuning / "with_prototypes").predict(photo)
        assert list(map(list, predictions)) == [pytest.approx(list(p), abs=1e-5) for p in ranked]
        with pytest.raises(CzslError, match="cannot be loaded"):
            czsl.load(tmp_path / tuning / "too_large")
