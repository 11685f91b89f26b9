import dataclasses
import re

import numpy as np
import pandas as pd
import pytest
import torch
import toy
from hypothesis import given
from hypothesis import strategies as st
from project import FEATURES, Project
from samples import CPU, same

from czsl.data.manifest import Manifest
from czsl.errors import CzslError
from czsl.evaluation import candidates
from czsl.evaluation.metrics import best_epoch
from czsl.methods import Training, fusion
from czsl.training import loop

TRAINED = ("cofad", "dpjl", "fusion", "probe")


@pytest.mark.parametrize("method", ["cofad", "dpjl", "fusion"])
def test_a_step_never_reads_a_value_back_from_the_device(project, method):
    """Tensors on the meta device hold no values, so any synchronisation raises."""
    model, batch = project.model(method, dataclasses.replace(CPU, device=torch.device("meta")))
    optimizer = torch.optim.Adam(model.parameters())  # the fused one has no meta kernel
    losses = loop.train_step(model.losses, optimizer, torch.GradScaler(enabled=False), [batch])
    assert losses and all(loss.is_meta for loss in losses.values())


def test_the_same_params_give_the_same_bytes_and_another_seed_does_not(project, tmp_path):
    twin, other = project.copy(tmp_path / "twin"), project.copy(tmp_path / "other").set({"seed": 1})
    for each in (project, twin, other):
        each.fit("dpjl")
    for file in (
        "metrics/dpjl.json",
        "data/models/dpjl/weights.safetensors",
        "data/models/dpjl/model.json",
    ):
        assert (project / file).read_bytes() == (twin / file).read_bytes()
    assert not same(project.weights("dpjl"), other.weights("dpjl"))


def test_test_images_change_neither_weights_nor_choices(toy_params, own_photos, tmp_path):
    params = {
        **toy_params,
        "backbone": toy.write_towers(tmp_path),
        "datasets.custom.source": str(own_photos),
    }
    before = Project(tmp_path / "before").set(params).stages(*FEATURES).fit(*TRAINED)
    rng, table = np.random.default_rng(5), pd.read_csv(own_photos / "labels.csv")
    for image in table.image[table.split == "test"]:
        toy.draw("red", "bar", rng).save(own_photos / image)
    table.drop(table.index[table.split == "test"][:3]).to_csv(
        own_photos / "labels.csv", index=False
    )
    after = Project(tmp_path / "after").set(params).stages(*FEATURES).fit(*TRAINED)
    for method in TRAINED:
        assert same(before.weights(method), after.weights(method))
        old, new = (p.json(f"data/models/{method}/model.json") for p in (before, after))
        assert (old["threshold"], old["bias"]) == (new["threshold"], new["bias"])
        assert before.metrics(method)["val"] == after.metrics(method)["val"]
        assert before.metrics(method)["test"] != after.metrics(method)["test"]


def test_the_progress_bar_has_the_loss_and_names_its_rule(project, capsys):
    project.set({"cofad.scoring": "paper"}).stages("clusters cofad", "train cofad")
    assert re.search(r"loss=\d.*val closed AUC by rule log=\d", capsys.readouterr().err)


def test_the_best_epoch_is_kept(project):
    project.set({"cofad.train.epochs": 12, "cofad.train.lr": 0.05, "cofad.scoring": "log"}).fit(
        "cofad"
    )
    aucs = [
        entry["val_auc"] for entry in project.json("data/results/cofad/results.json")["training"]
    ]
    assert max(aucs) > aucs[-1]
    assert project.metrics("cofad")["val"]["closed"]["auc"] == round(max(aucs), 2)


def test_fusion_keeps_its_last_epoch_whatever_val_says(project, monkeypatch):
    aucs, validate = iter([90, 80, 70]), loop.validate
    monkeypatch.setattr(loop, "validate", lambda *a: validate(*a) | {"val_auc": next(aucs)})
    misled = project.fit("fusion").weights("fusion")
    assert best_epoch(project.json("data/results/fusion/results.json")["training"])["epoch"] == 3
    aucs = iter([70, 80, 90])
    assert same(misled, project.fit("fusion").weights("fusion"))


def test_the_filter_acts_only_where_val_has_enough_unseen_pairs(project, monkeypatch):
    assert project.fit("cofad").json("data/models/cofad/model.json")["threshold"] is None
    monkeypatch.setattr(candidates, "ENOUGH_PAIRS", 2)
    filtered = project.fit("cofad").metrics("cofad")["val"]["open"]["auc"]
    assert project.json("data/models/cofad/model.json")["threshold"] is not None
    project.set({"evaluation.filter": False}).fit("cofad")
    assert project.json("data/models/cofad/model.json")["threshold"] is None
    assert project.metrics("cofad")["val"]["open"]["auc"] < filtered


def test_the_fields_practice_filters_whatever_val_has(project):
    project.set({"evaluation.filter_may_drop": 1}).fit("cofad")
    assert project.json("data/models/cofad/model.json")["threshold"] is not None


def test_the_automatic_eta_fits_two_attributes(project, own_photos):
    table = pd.read_csv(own_photos / "labels.csv").query("attribute in ('red', 'blue')")
    table.to_csv(own_photos / "labels.csv", index=False)
    project.set({"datasets.custom.source": str(own_photos), "refit": ["cofad"]}).stages(*FEATURES)
    project.fit("cofad").stages("refit cofad")
    assert project.json("data/final/cofad/model.json")["settings"]["params"]["eta"] == 2
    with pytest.raises(CzslError, match="eta"):
        project.set({"cofad.eta": 4}).stages("clusters")


def test_a_loss_that_is_not_finite_stops_the_run(project):
    with pytest.raises(CzslError, match=r"not finite in epoch 1\. Lower cofad\.train\.lr"):
        project.set({"cofad.attribute_weight": 1e300}).fit("cofad")
    assert not (project / "data/checkpoints").exists()


@given(st.integers(6, 90), st.integers(6, 40), st.integers(2, 40), st.integers(1, 3))
def test_an_epoch_has_each_image_once_and_no_batch_of_one(count, batch, micro, world):
    plan = loop.plan_epoch(torch.arange(count), Training(batch_size=batch, micro_batch=micro))
    parts = [part for own in plan for part in own]
    assert sorted(torch.cat(parts).tolist()) == list(range(count))
    assert all(2 <= len(part) <= max(micro, 3) for part in parts)
    ranks = [dataclasses.replace(CPU, rank=rank, world=world) for rank in range(world)]
    for part in parts:
        shares = [part[run.share(len(part))] for run in ranks]
        assert all(map(len, shares)) and torch.cat(shares).unique().equal(part)


def test_eta_is_checked_before_the_clusters(project):
    with pytest.raises(CzslError, match="at most 4 clusters"):
        project.set({"cofad.eta": 5}).stages("clusters")


@pytest.mark.parametrize(
    "changes",
    [
        {"cofad.eta": 5},
        {"cofad.fuzziness": 0.5, "cofad.feasibility": "maybe"},
        {"cofad": 3},
        {"datasets.custom.eta": 0},
    ],
    ids=str,
)
def test_no_setting_of_cofad_stops_a_run_without_it(project, changes):
    project.set({"methods": ["baseline"], **changes}).fit("baseline").stages("report")
    assert "CoFAD" not in (project / "data/report/index.html").read_text()
    assert (project / "plots/clusters.png").exists()


@pytest.mark.parametrize(
    ("method", "batch", "micro", "warns"),
    [
        ("cofad", 16, 4, True),
        ("cofad", 16, 8, False),
        ("cofad", 4, 4, False),
        ("csp", 16, 4, False),
    ],
)
def test_few_images_for_batch_norm_are_warned_of(project, capsys, method, batch, micro, warns):
    train = {"epochs": 1, "batch_size": batch, "micro_batch": micro}
    project.set({f"{method}.train.{key}": value for key, value in train.items()}).fit(method)
    assert ("sees only 4 images" in capsys.readouterr().err) == warns


def test_an_evaluation_does_not_need_the_timings_of_training(project):
    (project.fit("baseline") / "data/timings/baseline.json").unlink()
    assert "train_seconds" not in project.stages("evaluate baseline").json(
        "data/results/baseline/cost.json"
    )


def test_fusion_on_separate_towers_leaves_out_what_needs_zero_shot(toy_params, tmp_path):
    params = {**toy_params, "backbone": toy.write_towers(tmp_path)}
    project = Project(tmp_path / "project").set(params).stages(*FEATURES)
    every = project.fit("fusion").weights("fusion")
    project.set({"fusion.experts": ["words", "layers", "gaussian", "support"]}).fit("fusion")
    assert same(every, project.weights("fusion")) and len(every["method.weights"]) == 4


def test_fusion_leans_on_zero_shot_where_photos_are_few(project):
    def auc(method):
        return project.fit(method).metrics(method)["val"]["closed"]["auc"]

    project.set({"photos_per_pair": 1}).stages("align")
    new, weights = auc("fusion"), project.weights("fusion")["method.weights"]
    project.set({"fusion.experts": ["words", "layers", "gaussian"]})
    assert new > auc("fusion") and new >= auc("baseline") - 5
    assert weights[3:5].sum() > sum(fusion.PRIOR["zero-shot"])


def test_photos_per_pair_hides_the_other_photos_from_every_fit(toy_params, own_photos, tmp_path):
    params = {**toy_params, "backbone": toy.write_towers(tmp_path), "photos_per_pair": 2}
    params |= {"datasets.custom.source": str(own_photos), "seed": 3}
    before = Project(tmp_path / "before").set(params).stages(*FEATURES).fit("fusion")
    manifest = Manifest.read(before / "data/split/manifest.json")
    train, (one, two) = (
        manifest.splits["train"],
        (manifest.sample_training_indices(n, 3) for n in (1, 2)),
    )
    assert set(one) < set(two) != set(manifest.sample_training_indices(2, 4))
    assert np.unique(train.labels[two], axis=0, return_counts=True)[1].tolist() == [2] * 12
    assert before.json("data/results/fusion/results.json")["counts"]["images"]["train"] == 24
    rng = np.random.default_rng(5)
    for image in np.delete(train.images, two):
        toy.draw("red", "bar", rng).save(own_photos / image)
    after = Project(tmp_path / "after").set(params).stages(*FEATURES).fit("fusion")
    assert same(before.weights("fusion"), after.weights("fusion"))
