"""Further columns, and one row for each product."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import toy
from PIL import Image
from project import run
from samples import alike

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
    """The table of new photos, whose own file lists only their ids and products."""
    table = toy.write_catalogue(new_photos, tmp_path / "new")
    table[["id", "sku"]].to_csv(tmp_path / "new/products.csv", index=False)
    return table.assign(file=[tmp_path / f"new/images/{i}.png" for i in table.id])


def test_each_column_has_its_own_threshold_and_a_photo_is_encoded_once(model, new, monkeypatch):
    loaded, seen, forward = czsl.load(model), [], ImageTower.forward
    monkeypatch.setattr(ImageTower, "forward", lambda *a: seen.extend(a[1]) or forward(*a))
    found = loaded.tag(
        [file.read_bytes() for file in new.file], accept={"tone": 0.8, "object": 0.999}
    )
    tone = pd.DataFrame([own["tags"]["Tone"] for own in found])
    photos = [image for image in seen if image.any()]  # operations are counted on a blank one
    assert len(photos) == 256 and list(tone) == ["name", "probability", "accepted"]
    assert (
        tone.accepted.mean() > 0.8
        and (tone.name == new.Tone)[tone.accepted & new.Tone.notna()].mean() > 0.8
    )
    assert not any(own["object"]["accepted"] or own["tags"]["batch"]["accepted"] for own in found)
    with pytest.raises(CzslError, match="columns are attribute, object, pair, Tone and batch"):
        loaded.tag(new.file[0], accept={"colour": 0.8})


def test_the_sheet_joins_the_users_table_and_has_runners_up(model, new, tmp_path):
    run(
        "czsl",
        "predict",
        model,
        tmp_path / "new",
        "--column=image=id",
        "--output",
        tmp_path / "t.csv",
    )
    sheet = pd.read_csv(tmp_path / "t.csv", dtype={"id": str})
    assert list(sheet.id) == list(new.id) and set(sheet.batch) <= {"'=A", "B"}
    assert list(sheet)[11:17] == [
        "seen",
        "unfamiliar",
        "error",
        "Tone",
        "Tone_probability",
        "Tone_accepted",
    ]
    assert (sheet.Tone != sheet.Tone_runner_up).all()
    for i, ranked in enumerate(czsl.load(model).predict(new.file[:20], 16)):
        assert sheet.attribute_runner_up[i] == list(dict.fromkeys(p.attribute for p in ranked))[1]


def test_a_product_gets_one_answer_from_the_mean_of_its_shots_scores(model, new, tmp_path):
    new.loc[1, "id"] = new.id[140]  # a red product, with a shot of a blue one
    Image.new("RGB", (32, 32), "white").save(tmp_path / "new/chart.png")
    more = pd.DataFrame({"id": ["chart", "gone", "005"], "sku": ["P1", "P1", ""]})
    pd.concat([new[["id", "sku"]][:4], more]).to_csv(tmp_path / "new/products.csv", index=False)
    command = "czsl", "predict", model, tmp_path / "new", "--group", "sku", "--column", "image=id"
    output = run(*command, "--json", "--output", tmp_path / "t.xlsx", ok=False)
    mixed, plain, alone = json.JSONDecoder().raw_decode(output)[0]
    assert (mixed["group"], mixed["agreed"], plain["agreed"], alone["group"]) == (
        "P0",
        False,
        True,
        "",
    )
    assert {"attribute", "Tone"} <= set(mixed["disputed"]) and "image" not in mixed
    scores = [{p[:2]: p.score for p in own} for own in czsl.load(model).predict(new.file[2:4], 16)]
    best = plain["predictions"][0]
    assert best["score"] == pytest.approx(
        np.mean([own[best["attribute"], best["object"]] for own in scores]), abs=1e-3
    )
    sheet = pd.read_excel(tmp_path / "t.xlsx")
    assert list(sheet.sku[:2]) == ["P0", "P1"] and "no such file" in sheet.error[1]
    assert len(plain["images"]) == 3 and not plain["unfamiliar"]


def test_a_search_for_a_tag(model, new):
    loaded = czsl.load(model)
    found = loaded.search("Warm", new.file, 256)
    assert found == loaded.search("tone=warm", new.file, 256)
    said = loaded.tag(file for file, _ in found)
    assert [own["tags"]["Tone"]["name"] == "warm" for own in said] == [
        lead > 0 for _, lead in found
    ]


@pytest.mark.slow
@pytest.mark.parametrize("tuning", ["heads", "adapters"])
def test_a_bundle_answers_every_column(tagged, tuning, new, tmp_path):
    if tuning != "heads":
        tagged = tagged.copy(tmp_path / "p").set({"tuning": tuning}).stages("refit fusion")
    bundle.create(tagged / "data/final/fusion", tmp_path / "bundle")
    script, accept = standalone.Bundle(tmp_path / "bundle"), {"Tone": 0.8}
    expected = czsl.load(tagged / "data/final/fusion").tag(new.file[::16], 1, accept=accept)
    assert alike([script.tag(file, 1, accept) for file in new.file[::16]], expected)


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
        checks.build(
            "custom",
            folder,
            custom.read(folder, Columns(**toy.COLUMNS | {"tags": tags})),
            Splitting(),
        )
