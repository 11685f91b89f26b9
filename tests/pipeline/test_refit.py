"""Models that are trained on all photos, and judged by cross-validation."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import toy
from project import EVERY, FEATURES, Project
from samples import CPU

import czsl
from czsl.config import params
from czsl.data.vocabulary import SPLITS
from czsl.formats.artifacts import read_arrays, read_json
from czsl.formats.feature_file import FeatureReader
from czsl.model.classifier import Classifier
from czsl.pipeline import refit_tasks
from czsl.pipeline.settings import resolve
from czsl.report import rendering, tables
from czsl.training import cross_validation
from czsl.training.folds import make_folds


def test_its_figures_hold_on_later_photos(shop, new_photos):
    truth = pd.read_csv(new_photos / "labels.csv").assign(
        pair=lambda t: t.attribute + " " + t.object
    )
    found = czsl.load(shop / "data/final/fusion").tag(new_photos / image for image in truth.image)
    metrics, figures = (
        shop.json("metrics/final/fusion.json"),
        shop.json("data/final/fusion/model.json")["figures"],
    )
    assert metrics["majority"] == {"attribute": 25, "object": 25, "pair": 6.25}
    for kind, own in figures.items():
        later = 100 * np.mean([answer[kind]["name"] for answer in found] == truth[kind])
        assert own["low"] <= later <= own["high"] and metrics["accuracy"][kind] == own["accuracy"]


def test_no_photo_is_answered_by_a_model_that_learned_from_its_product(
    tagged, tmp_path, monkeypatch
):
    learned, fit, summary, judged = {}, cross_validation.fit, cross_validation._outcomes, []

    def noted(model, rows, *rest):
        learned[model] = set(rows.products)
        assert np.array_equal(model.vocabulary.seen, np.unique(rows.labels, axis=0))
        outputs = rows.parts.to("cpu")["output"]
        assert model.alignment.mean_output(32) == pytest.approx(outputs.mean(0), abs=1e-4)
        return fit(model, rows, *rest)

    def checked(folds, scoring):
        judged.append(sum(len(fold.dataset) for fold in folds))
        assert all(learned[fold.model].isdisjoint(fold.dataset.products) for fold in folds)
        return summary(folds, scoring)

    monkeypatch.setattr(cross_validation, "fit", noted)
    monkeypatch.setattr(cross_validation, "_outcomes", checked)
    tagged.copy(tmp_path / "copy").stages("refit fusion")
    assert judged == [256, 204, 256]


def test_its_promises_hold_with_pairs_that_nobody_labelled(
    toy_params, own_photos, new_photos, tmp_path
):
    def is_hidden(table):
        return (table.attribute + " " + table.object).isin(["red bar", "blue pole", "green ball"])

    table, new = (pd.read_csv(folder / "labels.csv") for folder in (own_photos, new_photos))
    table[~is_hidden(table)].drop(columns="split").to_csv(own_photos / "labels.csv", index=False)
    changes = {"datasets.custom.source": str(own_photos), "datasets.custom.split.unseen": 0}
    changes |= {"methods": ["fusion"], "refit": ["fusion"], "fusion.train.epochs": 8}
    project = Project(tmp_path / "project").set(toy_params | changes).stages(*FEATURES)
    project.fit("fusion").stages("refit fusion", "report")

    model = czsl.load(project / "data/final/fusion")
    answers = pd.DataFrame(
        entry["pair"] for entry in model.tag((new_photos / i for i in new.image), accept=0.8)
    )
    right = answers.name == new.attribute + " " + new.object
    assert right[answers.accepted].mean() >= 0.8
    figures = project.json("data/final/fusion/model.json")["figures"]["pair"]
    assert (
        0 < figures["unseen_low"] < figures["unseen"] < figures["unseen_high"] < figures["accuracy"]
    )
    assert project.json("metrics/final/fusion.json")["unseen"]["pair"] == figures["unseen"]
    assert (
        f"<td>{figures['unseen']:.1f} <small>" in (project / "data/report/index.html").read_text()
    )


def test_it_names_pairs_that_nobody_labelled(project, monkeypatch):
    """The features are the sum of an attribute's effect, an object's effect and noise."""
    monkeypatch.chdir(project.set({"fusion.experts": ["layers", "gaussian"]}).folder)
    settings, scoring = resolve(params.load(), "fusion")
    task = refit_tasks.RefitTasks(CPU).pair(settings)
    labels = task.dataset.labels
    torch.manual_seed(0)

    def additive(part):
        attribute, obj = 0.35 * torch.randn(2, 4, part.shape[1])
        return attribute[labels[:, 0]] + obj[labels[:, 1]] + torch.randn_like(part)

    photos = replace(task.dataset, parts=task.dataset.parts.to("cpu").map(additive))
    is_hidden = labels[:, 0] == labels[:, 1]
    train, hidden = (photos.subset(np.flatnonzero(mask)) for mask in (~is_hidden, is_hidden))
    folds = make_folds(train.labels, np.arange(len(train)), 5)
    model, rule, *_ = cross_validation.refit(task.build, train, folds, scoring, None, project / "s")
    classifier = Classifier(model, rule)
    answers = classifier.choices.pairs[classifier(hidden.parts).scores.argmax(1)]
    assert rule.bias["open"] >= 0 and (answers == hidden.labels).all(1).mean() > 0.7


def test_tags_are_learned_and_one_that_the_photos_do_not_show_is_plain_to_see(tagged):
    accuracy, majority, unseen = tagged.json("metrics/final/fusion.json").values()
    assert unseen == dict.fromkeys(accuracy)  # since every pair has photos
    assert list(accuracy) == list(majority) == ["attribute", "object", "pair", "Tone", "batch"]
    assert accuracy["Tone"] > majority["Tone"] + 30 and accuracy["batch"] < majority["batch"] + 5
    first_screen = (tagged / "data/report/index.html").read_text().partition("</section>")[0]
    assert re.findall(r"(\w+) <small>not clearly better", first_screen) == ["batch"]
    assert list(pd.read_csv(tagged / "data/split/split.csv"))[5:] == ["Tone", "batch"]


def test_tags_rerun_none_of_the_papers_work(tagged, tmp_path):
    plain = (
        tagged.copy(tmp_path / "copy").set({"datasets.custom.columns.tags": []}).stages(*FEATURES)
    )
    for name in ("split/manifest.json", "features/text.safetensors", "config/fusion/train.json"):
        assert (plain / f"data/{name}").read_bytes() == (tagged / f"data/{name}").read_bytes()


def test_with_no_unseen_pairs_the_figures_that_need_them_are_null(tagged):
    assert tagged.json("data/results/fusion/results.json")["counts"]["seen_pairs"] == 16
    for worlds in tagged.metrics("fusion").values():
        for figures in worlds.values():
            assert [name for name, x in figures.items() if x is None] == ["unseen", "hm", "auc"]
            assert figures["accuracy"] == figures["seen"] > 50
    rows = tables.group([read_json(tagged / "data/results/fusion/results.json")])
    assert "| –" in rendering.render(tables.summary(rows, "test", None), "markdown")


def test_several_splits_read_as_one(shop):
    path, rows = shop / "data/features/images.safetensors", np.array([255, 0, 96, 95, 176])
    whole = np.concatenate([FeatureReader(path, split).read()["output"] for split in SPLITS])
    assert np.array_equal(FeatureReader(path, SPLITS).read(rows)["output"], whole[rows])


@pytest.mark.parametrize(
    ("method", "tuning"), [case for case in EVERY if case[1] == "heads"] + [("dpjl", "adapters")]
)
def test_every_method_is_refitted(project, new_photos, method, tuning, monkeypatch):
    monkeypatch.setattr(refit_tasks, "FOLDS", 2)
    project.set({"tuning": tuning, "photos_per_pair": 4, "methods": [method], "refit": [method]})
    project.stages(f"refit {method}")
    assert (
        len(read_arrays(project / f"data/final/{method}/fixed.safetensors")["photos/train"]) == 256
    )
    truth = pd.read_csv(new_photos / "labels.csv")[::4]
    tagged = czsl.load(project / f"data/final/{method}").tag(new_photos / i for i in truth.image)
    assert np.mean([own["attribute"]["name"] for own in tagged] == truth.attribute) > 0.5


def test_it_has_seen_the_pairs_of_val_and_test_and_no_others(toy_params, own_photos, tmp_path):
    table = pd.read_csv(own_photos / "labels.csv")
    lacking = (table.attribute == "red") & (table.object == "bar")
    table[~lacking].to_csv(own_photos / "labels.csv", index=False)
    changes = {"datasets.custom.source": str(own_photos), "refit": ["baseline"]}
    project = Project(tmp_path / "project").set(toy_params | changes)
    model = czsl.load(project.stages(*FEATURES, "refit baseline") / "data/final/baseline")
    [every] = model.predict(own_photos / table.image[0], top_k=16)
    assert len(every) == 16
    assert [pair[:2] for pair in every if not pair.seen] == [("red", "bar")]


def test_separate_towers_get_their_map_from_all_photos(toy_params, tmp_path):
    params = {**toy_params, "backbone": toy.write_towers(tmp_path), "refit": ["baseline"]}
    project = Project(tmp_path / "project").set(params).stages(*FEATURES).fit("baseline")
    fixed = read_arrays(project.stages("refit baseline") / "data/final/baseline/fixed.safetensors")
    outputs = FeatureReader(project / "data/features/images.safetensors", SPLITS).read()["output"]
    assert fixed["alignment/mean/output"] == pytest.approx(outputs.mean(0), abs=1e-4)
