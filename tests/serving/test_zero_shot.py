"""These tests use a backbone and some names, with no training and no project."""

import json

import numpy as np
import pandas as pd
import pytest
import toy
from samples import alike
from serving.in_process import run_czsl

import czsl
from czsl.backbones.causal import SharedPrefixTower
from czsl.compute.runtime import Runtime
from czsl.errors import CzslError
from czsl.serving import bundle, standalone
from czsl.serving.zero_shot import ZeroShotNames

NAMES = {
    "attribute": list(toy.COLOURS),
    "object": list(toy.SHAPES),
    "tags": {"hue": ["red", "blue"]},
}


@pytest.fixture
def names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "names.yaml").write_text(json.dumps(NAMES))
    return tmp_path / "names.yaml"


def test_a_sheet_with_no_probability_and_nothing_accepted(tiny_clip, names, photos, tmp_path):
    run_czsl(
        "predict",
        tiny_clip,
        photos,
        "--names",
        names,
        "--output",
        "tags.xlsx",
        cwd=tmp_path,
    )
    sheet = pd.read_excel("tags.xlsx")
    truth = pd.read_csv(photos / "labels.csv")
    assert sheet.filter(like="probability").isna().all(axis=None)
    assert not sheet.filter(like="accepted").any(axis=None) and not sheet.seen.any()
    assert (sheet.pair == truth.attribute + " " + truth.object).mean() > 0.6
    assert (sheet.hue == truth.attribute)[truth.attribute.isin(["red", "blue"])].mean() > 0.9
    assert {file.name for file in tmp_path.iterdir()} == {
        "names.yaml",
        "tags.xlsx",
        ".tags.xlsx.czsl",
    }


def test_added_names_serve_as_a_file_and_no_photo_affects_another(tiny_clip, names, photos, capsys):
    files = sorted(photos.glob("images/*"))[::16]
    bare = czsl.load(tiny_clip)
    expected = czsl.load(tiny_clip, names=names).predict(files)
    assert "unchecked" in capsys.readouterr().err
    added = {"add_attributes": NAMES["attribute"], "add_objects": NAMES["object"]}
    for file, best in zip(files, expected, strict=True):
        [alone] = bare.predict(file, **added)
        assert alone[0][:2] == best[0][:2] and alone[0].score == pytest.approx(
            best[0].score, abs=1e-3
        )
    with pytest.raises(CzslError, match="--names"):
        bare.predict(files)


def test_search_works_with_names_and_without(tiny_clip, names, photos):
    truth = pd.read_csv(photos / "labels.csv", index_col="image")
    for options in (["--names", names], []):
        hits = json.loads(run_czsl("search", tiny_clip, "blue bar", photos, "--json", *options))
        shown = truth.loc[[hit["image"][-14:] for hit in hits]]
        assert np.mean((shown.attribute == "blue") & (shown.object == "bar")) >= 0.8


def test_in_a_project_no_prompt_is_encoded_twice(tiny_clip, project, photos, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(Runtime, "native_precisions", ["bfloat16"])  # the project asks for float32
    monkeypatch.setattr(SharedPrefixTower, "encode_prompts", None)
    assert czsl.load(tiny_clip, names=NAMES).tag(photos / "images/001.png")[0]["pair"]["name"]


@pytest.mark.slow
def test_a_bundle(tiny_clip, names, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(Runtime, "native_precisions", ["float32"])  # a bundle is in float32
    bundle.create(tiny_clip, tmp_path / "bundle", ZeroShotNames.read(names))
    files = sorted(photos.glob("images/*"))[::32]
    script = standalone.Bundle(tmp_path / "bundle")
    assert alike(
        [script.tag(file, 1) for file in files], czsl.load(tiny_clip, names=names).tag(files, 1)
    )


def test_names_are_read_as_they_are_typed(names):
    names.write_text(
        "\ufeffattribute:\r\n- no\r\n- 007\r\n- NO\r\nobject: [null, 1.50, é]\r\ntags:\r\n"
    )
    assert ZeroShotNames.read(names) == ZeroShotNames(
        attribute=["no", "007"], object=["null", "1.50", "é"]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("attribute: red, blue", "in brackets"),
        ("attributes: [red]", "attributes is not a known key"),
        ("red\nblue", "should be YAML, as in"),
        ("attribute: [red]\nattribute: [blue]", "attribute twice"),
        ("tags: {gender: [men]}", "at least two names"),
        ("object: [size: 7]", "in quotes"),
    ],
)
def test_a_bad_names_file_says_why(names, text, message):
    names.write_text(text)
    with pytest.raises(CzslError, match=message):
        ZeroShotNames.read(names)


def test_names_need_a_backbone_whose_towers_share_a_space(shop, tmp_path):
    with pytest.raises(CzslError, match="has its own names"):
        czsl.load(shop / "data/final/fusion", names=NAMES)
    with pytest.raises(CzslError, match="share no space"):
        czsl.load(toy.write_towers(tmp_path), names=NAMES)
