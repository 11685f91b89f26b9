"""These tests cover `czsl evaluate`, which compares saved models."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import toy
from PIL import Image, ImageOps
from project import FEATURES
from serving.in_process import run_czsl

import czsl


def test_evaluate_counts_the_training_photos_and_scores_the_rest(
    shop, photos, own_photos, new_photos
):
    table = pd.read_csv(photos / "labels.csv")
    shutil.copytree(new_photos / "images", own_photos / "new")
    new = table.assign(image=table.image.str.replace("images", "new"), split="")[::4]
    new.loc[0, "attribute"] = "mauve"
    pd.concat([table, new, new.replace({"red": "RED"})]).to_csv(own_photos / "labels.csv")
    models = shop / "data/models/fusion", shop / "data/final/fusion"
    first, second = json.loads(run_czsl("evaluate", *models, own_photos, "--json"))
    keys = "images", "trained_on", "validated_on", "unknown_labels", "refitted"
    assert [first[key] for key in keys] == [320, 96, 80, 1, False]
    assert [second[key] for key in keys] == [320, 256, 0, 1, True]
    for result, model in zip((first, second), models, strict=True):
        ranked = czsl.load(model).predict([own_photos / image for image in new.image], 1)
        right = (
            np.array([best[0][:2] for best in ranked]) == new[["attribute", "object"]].to_numpy()
        )
        expected = 100 * np.array([*right.mean(0), right.all(1).mean()])
        assert result["held_out"]["images"] == 64
        assert list(result["held_out"]["accuracy"].values()) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("options", [(), ("--split", "test")])
def test_evaluate_holds_out_the_pipelines_test_photos(shop, photos, options):
    table = pd.read_csv(shop / "data/results/cofad/pairs.csv")
    printed = run_czsl("evaluate", shop / "data/models/cofad", photos, *options)
    *_, line = [line for line in printed.splitlines() if "  pair right" in line]
    expected = np.average(table.open_accuracy, weights=table.images)
    assert float(line.split()[-1]) == pytest.approx(expected, abs=0.06)


def test_evaluate_holds_out_no_other_shot_or_copy_of_what_a_model_knows(project, own_photos):
    table = pd.read_csv(own_photos / "labels.csv").assign(group=lambda t: t.index)
    table.to_csv(own_photos / "labels.csv", index=False)
    project.set({"datasets.custom.source": str(own_photos)}).stages(*FEATURES).fit("probe")
    toy.draw("red", "bar", np.random.default_rng(1)).save(own_photos / "shot.png")
    ImageOps.mirror(Image.open(own_photos / table.image[17])).save(own_photos / "copy.png")
    table.loc[256] = "shot.png", "red", "bar", "test", 16
    table.loc[257] = "copy.png", "red", "bar", "test", 999
    table.drop(16).to_csv(own_photos / "labels.csv", index=False)
    printed = run_czsl("evaluate", "data/models/probe", own_photos, "--json", cwd=project.folder)
    [result] = json.loads(printed)
    assert (result["trained_on"], result["related"], result["held_out"]["images"]) == (95, 2, 80)


@pytest.mark.slow
def test_one_command_says_whether_retraining_has_helped(tagged, photos, tmp_path):
    table, project = (
        toy.write_catalogue(photos, folder := tmp_path / "photos"),
        tagged.copy(tmp_path / "p"),
    )
    wrong = table[:200].copy()
    wrong.loc[(wrong.colour == "red") & (wrong.index % 8 < 6), "colour"] = "green"
    wrong.to_csv(folder / "products.csv", index=False)
    project.set({"datasets.custom.source": str(folder)}).with_dvc().run("dvc", "repro", "refit")
    table.to_csv(folder / "products.csv", index=False)
    project.commit().run("dvc", "repro", "refit")
    command = "czsl", "evaluate", "data/final/fusion", folder, "--against"
    _, new = json.loads(project.run(*command, "HEAD", "--json"))
    differences = new["against_first"]
    assert new["held_out"]["images"] == 0 and differences["attribute"]["images"] == 256
    assert (
        differences["attribute"]["this"]
        == project.json("metrics/final/fusion.json")["accuracy"]["attribute"]
    )
    verdicts = {
        name: label["verdict"] for name, label in differences["attribute"]["labels"].items()
    }
    assert (differences["attribute"]["verdict"], verdicts["red"]) == ("better", "better")
    assert verdicts["blue"] == differences["batch"]["verdict"] == "too close to tell"
    assert "attribute: red" in project.run(*command, "HEAD")
    assert "Name a commit" in project.run(*command, "HEAD~1", ok=False)


def test_tags_are_scored_where_they_are_known(tagged, new_photos, tmp_path):
    table = toy.write_catalogue(new_photos, tmp_path / "new")
    table.assign(sku=table.sku + "b").to_csv(tmp_path / "new/products.csv", index=False)
    model, mapping = (
        tagged / "data/final/fusion",
        ("--column=image=id", "--column=attribute=colour"),
    )
    command = "evaluate", tagged / "data/models/fusion", model, tmp_path / "new", *mapping
    first, second = json.loads(run_czsl(*command, "--json", "--accept", "Tone=0.8"))
    known = table.dropna()
    entries = czsl.load(model).tag(new_photos / f"images/{i}.png" for i in known.id)
    expected = 100 * np.mean([entry["tags"]["Tone"]["name"] for entry in entries] == known.Tone)
    assert second["held_out"]["accuracy"]["Tone"] == pytest.approx(expected, abs=0.01)
    assert second["held_out"]["precision"]["Tone"] >= 80 and "Tone" not in first["accuracy"]
    assert "Tone right" in run_czsl(*command)
