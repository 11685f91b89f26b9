"""These tests add names that a model was not trained on."""

import json
import math

import pandas as pd
import pytest
import toy
from project import FEATURES, ROOT, Project
from serving.in_process import run_czsl

import czsl
from czsl.serving import new_words


@pytest.fixture(scope="module")
def without(once, toy_params, photos):
    """Return a project whose labels lack yellow and frame, although its tiny CLIP knows both."""

    def make(folder):
        (folder / "photos").mkdir(parents=True)
        (folder / "photos/images").symlink_to(photos / "images")
        table = pd.read_csv(photos / "labels.csv").query(
            "attribute != 'yellow' and object != 'frame'"
        )
        table.to_csv(folder / "photos/labels.csv", index=False)
        params = {"datasets.custom.source": str(folder / "photos"), "cofad.eta": 2}
        params["backbone"] = toy.write_clip(folder / "clip", steps=250, words=True)
        Project(folder).set(toy_params | params).stages(*FEATURES).fit("fusion", "cofad")

    return Project(once("without", make))


@pytest.fixture
def test_photos(photos):
    table = pd.read_csv(photos / "labels.csv").query("split == 'test'")
    return table.assign(image=[photos / image for image in table.image])


@pytest.mark.parametrize("method", ["fusion", "cofad"])
def test_new_names_are_found_and_known_ones_kept(without, test_photos, method):
    model = czsl.load(without / f"data/models/{method}")
    before = model.predict(test_photos.image)
    ranked = model.predict(test_photos.image, 16, add_attributes=["yellow"], add_objects="frame")
    for side, new in (("attribute", "yellow"), ("object", "frame")):
        was, now = (test_photos[side] == [getattr(b[0], side) for b in x] for x in (before, ranked))
        is_new = test_photos[side] == new
        assert now[is_new].mean() > 0.8 and now[~is_new].mean() > was[~is_new].mean() - 0.1
    assert not any(p.seen for p in ranked[0] if {"yellow", "frame"} & {p.attribute, p.object})
    assert model.predict(test_photos.image) == before


def test_scores_are_probabilities_and_the_model_ranks_what_it_knows(without, test_photos):
    model = czsl.load(without / "data/models/fusion")
    photo = test_photos.image.iloc[0]
    pairs = [(colour, shape) for colour, shape in toy.PAIRS if colour != "yellow"]
    [ranked] = model.predict(photo, 99, pairs, add_objects=["frame"])
    assert sum(math.exp(p.score) for p in ranked) == pytest.approx(1, abs=1e-4)
    [plain] = model.predict(photo, 99, [pair for pair in pairs if pair[1] != "frame"])
    known = [p for p in ranked if p.object != "frame"]
    assert [p[:2] for p in known] == [p[:2] for p in plain]
    gaps = [[p.score - best[0].score for p in best] for best in (known, plain)]
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-3)


def test_adapters_leave_the_new_names_to_the_frozen_tower(without, test_photos, tmp_path):
    project = without.copy(tmp_path / "copy")
    shares = []
    project.set({"tuning": "adapters", "fusion.train.lr": 0.02}).fit("fusion")
    for source in (without, project):  # The first was trained without adapters.
        model = czsl.load(source / "data/models/fusion")
        ranked = model.predict(test_photos.image[::9], 99, toy.PAIRS[3:12:4], add_objects=["frame"])
        shares.append([sum(math.exp(p.score) for p in best) for best in ranked])
    assert shares[0] == pytest.approx(shares[1], abs=1e-4)


def test_the_command(without, test_photos):
    photo = test_photos.query("attribute == 'yellow' and object == 'frame'").image.iloc[0]
    options = "--add-attribute", "Yellow", "--add-object", "frame", "--add-object", "BALL"
    output = run_czsl("predict", without / "data/models/fusion", photo, *options, "--json")
    best = json.loads(output)[0]["predictions"][0]
    assert (best["attribute"], best["object"], best["seen"]) == ("Yellow", "frame", False)


def test_bad_names(without, test_photos, capsys):
    model = czsl.load(without / "data/models/fusion")
    photo = test_photos.image.iloc[0]
    for name, message in ((" _", "one or more words"), (7, "one or more"), ("a " * 30, "too long")):
        with pytest.raises(ValueError, match=message):
            model.predict(photo, add_objects=[name])
    with pytest.raises(ValueError, match="--add-object"):
        model.predict(photo, pairs=["red hat"])
    model.predict(photo, add_objects=["hat,scarf"])
    assert "is taken as one object" in capsys.readouterr().err
    assert model.predict(photo, add_attributes=["RED"]) == model.predict(photo)
    assert "has the attribute 'RED' already" in capsys.readouterr().err
    names = new_words.extend_vocabulary(
        model._predictor.model.vocabulary, [], ["top  hat", "Top_Hat"]
    )
    assert names.objects[3:] == ["top hat"]


def test_separate_towers_say_that_they_cannot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy.write_towers(tmp_path / "towers")
    stored = ROOT / "tests/fixtures/format-1"
    with pytest.raises(ValueError, match=r"cannot take new words.*share no space"):
        czsl.load(stored / "models/fusion").predict(stored / "photo.png", add_objects=["hat"])
