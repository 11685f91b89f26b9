"""Models that are trained on all photos, and `czsl evaluate`, which compares saved models."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import toy
from PIL import Image, ImageOps
from project import EVERY, FEATURES, Project, run

import czsl
from czsl.data.vocabulary import SPLITS
from czsl.formats.artifacts import read_arrays
from czsl.formats.feature_file import Split


def test_it_keeps_what_validation_chose_and_says_that_it_has_no_test_figure(shop, capsys):
    final, evaluated = (shop.json(f"data/{kind}/fusion/model.json") for kind in ("final", "models"))
    curve = shop.json("data/results/fusion/results.json")["training"]
    best = np.argmax([epoch["val_auc"] for epoch in curve]) + 1
    assert final["settings"]["params"]["train"]["epochs"] == best
    assert (final["bias"], final["threshold"]) == (evaluated["bias"], evaluated["threshold"])
    assert len(final["vocabulary"]["pairs"]["train"]) == 16
    new, old = (
        read_arrays(shop / f"data/{k}/fusion/weights.safetensors") for k in ("final", "models")
    )
    assert np.array_equal(new["method.weights"], old["method.weights"])
    assert not np.allclose(new["method.gaussian.weight"], old["method.gaussian.weight"], atol=1e-3)
    czsl.load(shop / "data/models/fusion")
    assert capsys.readouterr().err == ""
    czsl.load(shop / "data/final/fusion")
    assert "no test figure of its own" in capsys.readouterr().err


def test_several_splits_read_as_one(shop):
    path, rows = shop / "data/features/images.safetensors", np.array([255, 0, 96, 95, 176])
    whole = np.concatenate([Split(path, split).read()["output"] for split in SPLITS])
    assert np.array_equal(Split(path, SPLITS).read(rows)["output"], whole[rows])


@pytest.mark.parametrize(
    ("method", "tuning"), [case for case in EVERY if case[1] == "heads"] + [("dpjl", "adapters")]
)
def test_every_method_is_refitted(project, new_photos, method, tuning):
    project.set({"tuning": tuning, "photos_per_pair": 4}).fit(method)
    project.set({"refit": [method]}).stages(f"refit {method}")
    assert (
        len(read_arrays(project / f"data/final/{method}/fixed.safetensors")["photos/train"]) == 256
    )
    truth = pd.read_csv(new_photos / "labels.csv")[::4]
    tagged = czsl.load(project / f"data/final/{method}").tag(new_photos / i for i in truth.image)
    assert all(own["predictions"][0]["seen"] for own in tagged)
    assert np.mean([own["attribute"]["name"] for own in tagged] == truth.attribute) > 0.5


def test_separate_towers_get_their_map_from_all_photos(toy_params, tmp_path):
    params = {**toy_params, "backbone": toy.write_towers(tmp_path), "refit": ["baseline"]}
    project = Project(tmp_path / "project").set(params).stages(*FEATURES).fit("baseline")
    fixed = read_arrays(project.stages("refit baseline") / "data/final/baseline/fixed.safetensors")
    outputs = Split(project / "data/features/images.safetensors", SPLITS).read()["output"]
    assert fixed["alignment/mean/output"] == pytest.approx(outputs.mean(0), abs=1e-4)


def test_evaluate_counts_the_training_photos_and_scores_the_rest(
    shop, photos, own_photos, new_photos
):
    table = pd.read_csv(photos / "labels.csv")
    shutil.copytree(new_photos / "images", own_photos / "new")
    new = table.assign(image=table.image.str.replace("images", "new"), split="")[::4]
    new.loc[0, "attribute"] = "mauve"
    pd.concat([table, new, new.replace({"red": "RED"})]).to_csv(own_photos / "labels.csv")
    models = shop / "data/models/fusion", shop / "data/final/fusion"
    first, second = json.loads(run("czsl", "evaluate", *models, own_photos, "--json"))
    keys = "images", "trained_on", "validated_on", "unknown_labels", "refitted"
    assert [first[key] for key in keys] == [320, 96, 80, 1, False]
    assert [second[key] for key in keys] == [320, 256, 0, 1, True]
    for result, model in zip((first, second), models, strict=True):
        found = czsl.load(model).predict([own_photos / image for image in new.image], 1)
        right = np.array([best[0][:2] for best in found]) == new[["attribute", "object"]].to_numpy()
        expected = 100 * np.array([*right.mean(0), right.all(1).mean()])
        assert result["held_out"]["images"] == 64
        assert list(result["held_out"]["accuracy"].values()) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("options", [(), ("--split", "test")])
def test_evaluate_holds_out_the_pipelines_test_photos(shop, photos, options):
    table = pd.read_csv(shop / "data/results/cofad/pairs.csv")
    printed = run("czsl", "evaluate", shop / "data/models/cofad", photos, *options)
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
    [found] = json.loads(project.run("czsl", "evaluate", "data/models/probe", own_photos, "--json"))
    assert (found["trained_on"], found["related"], found["held_out"]["images"]) == (95, 2, 80)
