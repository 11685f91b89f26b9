"""These tests cover tags, which are further columns, and one answer for each product."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import toy
from PIL import Image
from samples import alike
from serving.exports import traced_bundle
from serving.in_process import run_czsl

import czsl
from czsl.backbones.image import ImageTower
from czsl.config.params import Columns, Splitting
from czsl.data import checks
from czsl.data.labels import custom
from czsl.errors import CzslError
from czsl.serving import bundle, standalone


@pytest.fixture
def model(tagged):
    return tagged / "data/final/fusion"


@pytest.fixture
def new(new_photos, tmp_path):
    """Return the labels of new photos, whose own table lists only their ids and products."""
    table = toy.write_catalogue(new_photos, tmp_path / "new")
    table[["id", "sku"]].to_csv(tmp_path / "new/products.csv", index=False)
    return table.assign(file=[tmp_path / f"new/images/{i}.png" for i in table.id])


def test_each_column_has_its_own_threshold_and_a_photo_is_encoded_once(model, new, monkeypatch):
    loaded = czsl.load(model)
    seen = []
    forward = ImageTower.forward
    monkeypatch.setattr(ImageTower, "forward", lambda *a: seen.extend(a[1]) or forward(*a))
    results = loaded.tag(
        [file.read_bytes() for file in new.file], accept={"tone": 0.8, "object": 0.999}
    )
    tone = pd.DataFrame([entry["tags"]["Tone"] for entry in results])
    photos = [image for image in seen if image.any()]  # operations are counted on a blank one
    assert len(photos) == 256 and list(tone) == ["name", "probability", "accepted"]
    assert (
        tone.accepted.mean() > 0.8
        and (tone.name == new.Tone)[tone.accepted & new.Tone.notna()].mean() > 0.8
    )
    assert not any(
        entry["object"]["accepted"] or entry["tags"]["batch"]["accepted"] for entry in results
    )
    with pytest.raises(CzslError, match="columns are attribute, object, pair, Tone and batch"):
        loaded.tag(new.file[0], accept={"colour": 0.8})


def test_the_sheet_joins_the_users_table_and_has_runners_up(model, new, tmp_path):
    run_czsl(
        "predict",
        model,
        tmp_path / "new",
        "--column=image=id",
        "--output",
        tmp_path / "t.csv",
    )
    sheet = pd.read_csv(tmp_path / "t.csv", dtype={"id": str})
    assert list(sheet.id) == list(new.id) and set(sheet.batch) <= {"'=A", "B"}
    cells = "", "_probability", "_accepted", "_runner_up"
    assert list(sheet) == [
        *("id", "image"),
        *(column + cell for column in ("attribute", "object") for cell in cells),
        *("pair", "pair_probability", "pair_accepted"),
        *(column + cell for column in ("Tone", "batch") for cell in cells),
        *("seen", "unfamiliar", "error"),
    ]
    assert (sheet.Tone != sheet.Tone_runner_up).all()
    for i, ranked in enumerate(czsl.load(model).predict(new.file[:20], 16)):
        assert sheet.attribute_runner_up[i] == list(dict.fromkeys(p.attribute for p in ranked))[1]


def test_a_product_gets_one_answer_from_the_mean_of_its_shots_scores(model, new, tmp_path):
    new.loc[1, "id"] = new.id[140]  # a red product, with a shot of a blue one
    Image.new("RGB", (32, 32), "white").save(tmp_path / "new/chart.png")
    more = pd.DataFrame({"id": ["chart", "gone", "005"], "sku": ["P1", "P1", ""]})
    pd.concat([new[["id", "sku"]][:4], more]).to_csv(tmp_path / "new/products.csv", index=False)
    command = "predict", model, tmp_path / "new", "--group", "sku", "--column", "image=id"
    options = "--accept", "0.1", "--json", "--output", tmp_path / "t.xlsx"
    output = run_czsl(*command, *options, ok=False)
    mixed, plain, alone = json.JSONDecoder().raw_decode(output)[0]
    assert (mixed["group"], mixed["agreed"], plain["agreed"], alone["group"]) == (
        "P0",
        False,
        True,
        "",
    )
    assert {"attribute", "Tone"} <= set(mixed["disputed"]) and "image" not in mixed
    assert not (mixed["attribute"]["accepted"] or mixed["pair"]["accepted"])
    assert plain["attribute"]["accepted"]
    scores = [
        {p[:2]: p.score for p in ranked} for ranked in czsl.load(model).predict(new.file[2:4], 16)
    ]
    best = plain["predictions"][0]
    assert best["score"] == pytest.approx(
        np.mean([shot[best["attribute"], best["object"]] for shot in scores]), abs=1e-3
    )
    sheet = pd.read_excel(tmp_path / "t.xlsx")
    assert list(sheet)[-5:] == ["seen", "unfamiliar", "error", "agreed", "disputed"]
    assert list(sheet.sku[:2]) == ["P0", "P1"] and "no such file" in sheet.error[1]
    assert len(plain["images"]) == 3 and not plain["unfamiliar"]


def test_a_search_for_a_tag(model, new):
    loaded = czsl.load(model)
    results = loaded.search("Warm", new.file, 256)
    assert results == loaded.search("tone=warm", new.file, 256)
    entries = loaded.tag(file for file, _ in results)
    assert [entry["tags"]["Tone"]["name"] == "warm" for entry in entries] == [
        lead > 0 for _, lead in results
    ]


def bundle_agrees(script, model, files):
    """Return whether a bundle gives the model's own entries, with every tag, for some files."""
    accept = {"Tone": 0.8}
    expected = czsl.load(model).tag(files, 1, accept=accept)
    return alike([script.tag(file, 1, accept) for file in files], expected)


@pytest.mark.slow
def test_a_traced_bundle_answers_every_column(model, new, tmp_path):
    assert bundle_agrees(traced_bundle(model, tmp_path / "bundle"), model, new.file[::16])


@pytest.mark.slow
def test_a_bundle_with_adapters_answers_every_column(tagged, new, tmp_path):
    project = tagged.copy(tmp_path / "p").set({"tuning": "adapters"}).stages("refit fusion")
    model = project / "data/final/fusion"
    bundle.create(model, tmp_path / "bundle")
    assert bundle_agrees(standalone.Bundle(tmp_path / "bundle"), model, new.file[::16])


def test_the_tags_of_another_model_are_refused(model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    shutil.copytree(folder / "tags/1", folder / "tags/0", dirs_exist_ok=True)
    with pytest.raises(CzslError, match="tags is of another model"):
        czsl.load(folder)


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        (["gender"], "no column for the tag 'gender'. Its columns are 'id'"),
        (["colour"], "a column of their own"),
        (["note"], "'note' has 256 names on 256 photos"),
        (["brand"], "'brand' has 1 name"),
    ],
)
def test_a_tag_that_cannot_be_learned_says_why(photos, tags, message, tmp_path):
    table = toy.write_catalogue(photos, folder := tmp_path / "photos")
    table.assign(note=table.id + "x", brand="ours").to_csv(folder / "products.csv", index=False)
    with pytest.raises(CzslError, match=message):
        checks.build_manifest(
            "custom",
            folder,
            custom.read(folder, Columns(**toy.COLUMNS | {"tags": tags})),
            Splitting(),
        )
