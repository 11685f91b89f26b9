"""These tests search for photos, and check the index that makes a second search quick."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
import toy
from project import FEATURES, Project

import czsl
from czsl.errors import CzslError
from czsl.serving import pictures, search_index


@pytest.fixture
def model(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("CZSL_STORE", str(tmp_path / "store"))
    return czsl.load(shutil.copytree(shop / "data/models/fusion", tmp_path / "model"))


@pytest.fixture
def read(monkeypatch):
    """Return a list that collects the names of the files that are read."""
    names = []
    original = pictures.read_bytes
    monkeypatch.setattr(pictures, "read_bytes", lambda p: names.append(p.name) or original(p))
    return names


@pytest.mark.parametrize("kept", [256, 3])
@pytest.mark.parametrize("query", ["green pole", "Red", "frame"])
def test_the_score_is_the_lead_over_all_else(model, photos, query, kept, monkeypatch):
    monkeypatch.setattr(search_index, "PAIRS_PER_PHOTO", kept)
    files = sorted(photos.glob("images/*"))
    leads = []
    for ranked in model.predict(files, 16):
        fits = np.array([query.lower() in (*p[:2], " ".join(p[:2])) for p in ranked])
        scores = np.array([p.score for p in ranked])
        leads.append(scores[fits].max() - scores[~fits].max())
    best = np.argsort(leads)[::-1][:100]
    for among in (photos, files):
        hits = model.search(query, among, 100)
        assert [score for _, score in hits] == pytest.approx(np.array(leads)[best], abs=1e-3)
        assert [image for image, _ in hits[:5]] == [files[i] for i in best[:5]]


def test_a_second_search_reads_only_what_has_changed(model, own_photos, read):
    (best, score), (second, _) = model.search("red ball", own_photos, 2)
    read.clear()
    assert model.search("red ball", own_photos, 1) == [(best, score)]
    model.search("blue bar", own_photos)
    assert read == []
    shutil.copy(best, own_photos / "copy.png")
    dates = best.stat()
    best.write_bytes((own_photos / "images/250.png").read_bytes().ljust(dates.st_size, b"\0"))
    os.utime(best, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    second.unlink()
    hits = model.search("red ball", own_photos, 3)
    assert sorted(read) == sorted([best.name, "copy.png"])
    assert hits[0] == (own_photos / "copy.png", pytest.approx(score, abs=1e-3))
    assert {best, second}.isdisjoint(image for image, _ in hits)


def test_a_damaged_index_or_another_model_starts_afresh(model, shop, photos, tmp_path):
    expected = model.search("red ball", photos)
    [index] = tmp_path.glob("store/features/searches/*")
    index.write_bytes(index.read_bytes()[:-20000].ljust(index.stat().st_size, b"\0"))
    assert model.search("red ball", photos) == expected
    shutil.copytree(shop / "data/models/cofad", tmp_path / "model", dirs_exist_ok=True)
    other = czsl.load(tmp_path / "model")
    assert other.search("red ball", photos) == other.search("red ball", sorted(photos.glob("*/*")))


@pytest.mark.parametrize("tuning", ["heads", "adapters"])
def test_other_words_go_to_the_backbone(trained, photos, tuning, capsys):
    model = czsl.load(trained("cofad", tuning) / "data/models/cofad")
    hits = model.search("green pole!", photos, 16)  # the nearest to its training that is no pair
    assert "the backbone alone ranks" in capsys.readouterr().err
    assert model.search("green pole", photos, 16) != hits
    truth = pd.read_csv(photos / "labels.csv").set_index("image").attribute
    assert np.mean([truth[f"images/{image.name}"] == "green" for image, _ in hits]) > 0.5
    with pytest.raises(CzslError, match="reads no word"):
        model.search(" ", photos)


def test_separate_towers_take_only_their_own_words(toy_params, photos, tmp_path):
    project = Project(tmp_path / "project").set(
        {**toy_params, "backbone": toy.write_towers(tmp_path)}
    )
    model = czsl.load(project.stages(*FEATURES).fit("baseline") / "data/models/baseline")
    assert len(model.search("red", photos)) == 10
    with pytest.raises(CzslError, match="share no space"):
        model.search("a sunny day", photos)
