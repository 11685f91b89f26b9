"""The open-world filter, from a file as other code shares it."""

import itertools
import os
from pathlib import Path

import mirror
import numpy as np
import pytest
import torch
import toy
from project import Project

import czsl
from czsl.config import params
from czsl.data.vocabulary import Vocabulary
from czsl.errors import CzslError
from czsl.pipeline import feasibility_file

SORTED = list(itertools.product(sorted(toy.COLOURS), sorted(toy.SHAPES)))


def save(path, scores):
    torch.save({"feasibility": torch.as_tensor(scores)}, path)
    return str(path)


def test_scores_are_attribute_major_in_the_order_of_the_sorted_names(tmp_path):
    names = Vocabulary(["b", "a b", "aB"], ["y", "Z"], {})  # sorted: aB, a_b, b and Z, y
    save(path := tmp_path / "f.pt", torch.arange(6.0).requires_grad_())
    np.testing.assert_array_equal(feasibility_file.read(path, names), [[5, 4], [3, 2], [1, 0]])


@pytest.mark.parametrize("named", ["feasibility_custom.pt", ""])
def test_the_file_decides_what_the_filter_drops(project, photos, tmp_path, named):
    dropped = {pair for pair, split in toy.UNSEEN.items() if split == "test"}
    save(tmp_path / "feasibility_custom.pt", [0.1 if p in dropped else 0.9 for p in SORTED])
    project.set({"evaluation.feasibility": str(tmp_path / named), "refit": ["baseline"]})
    project.stages("graph")
    results = project.fit("baseline").json("data/results/baseline/results.json")
    assert results["evaluation"]["feasibility"].startswith("feasibility_custom.pt (")
    assert 0.1 < results["threshold"] <= 0.9
    assert results["metrics"]["test"]["open"]["unseen"] == 0
    assert results["metrics"]["test"]["closed"]["unseen"] > 0
    (tmp_path / "feasibility_custom.pt").unlink()
    [found] = czsl.load(project / "data/models/baseline").predict([photos / "images/001.png"], 16)
    assert {best[:2] for best in found} == set(toy.PAIRS) - dropped


def test_other_scores_under_the_same_name_change_the_fingerprint(project, tmp_path):
    settings = []
    for value in (0.0, 1.0):
        project.set({"evaluation.feasibility": save(tmp_path / "f.pt", [value] * 16)}).stages()
        settings.append(project.json("data/fingerprints/graph.json"))
    assert settings[0] != settings[1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"feasibility": torch.zeros(192)}, "has 192 scores, but this data set has 4 × 4 = 16"),
        ({"feasibility": torch.full((16,), torch.nan)}, "not finite"),
        ({"scores": torch.zeros(16)}, "should hold a dict"),
        (torch.zeros(16), "should hold a dict"),
        ({"feasibility": os.getcwd}, "unsafe to load"),
        (None, "There is no file"),
    ],
)
def test_a_wrong_file_is_refused_before_any_image_is_encoded(project, tmp_path, content, message):
    if content is not None:
        torch.save(content, tmp_path / "f.pt")
    with pytest.raises(CzslError, match=message):
        project.set({"evaluation.feasibility": str(tmp_path / "f.pt")}).stages("graph")


def test_glove_is_downloaded_once_from_the_first_url_that_has_it(tmp_path, monkeypatch):
    server = mirror.Mirror()
    server.files = {"page": b"<html>", "f.pt": Path(save(tmp_path / "f.pt", [0.5])).read_bytes()}
    server.faults = {"f.pt": ["drop"]}
    urls = "datasets.cgqa.source.urls.feasibility"
    project = Project(tmp_path).set({"dataset": "cgqa", "evaluation.feasibility": "glove"})
    monkeypatch.chdir(tmp_path)
    project.set({urls: [server.url("absent"), server.url("page")]})
    with pytest.raises(CzslError, match=rf"(?s)HTTP 404.*no file of scores.*Put a copy at.*{urls}"):
        feasibility_file.fetch(params.load())
    project.set({urls: [server.url("page"), server.url("f.pt")]})
    assert feasibility_file.fetch(params.load()).read_bytes() == server.files["f.pt"]
    server.requests.clear()
    assert feasibility_file.fetch(params.load()).name == "feasibility_cgqa.pt"
    assert server.requests == []
    server.shutdown()


def test_glove_is_only_for_the_benchmarks(project):
    with pytest.raises(CzslError, match="only the benchmarks have published scores"):
        project.set({"evaluation.feasibility": "glove"}).stages("graph")
