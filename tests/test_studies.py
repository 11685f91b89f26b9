import csv
import itertools
import shutil
from pathlib import Path

import pytest
from dvc.utils.hydra import apply_overrides
from project import ROOT, Project

from czsl.errors import CzslError
from czsl.params import load
from czsl.pipeline.settings import resolve_all
from czsl.report import learning_curve, tables
from czsl.studies import definition, running


def result(seed, auc, dataset="shapes", backbone="b", tuning="heads", **params):
    figures = {"seen": 1, "unseen": 2, "hm": 100 - auc, "auc": auc}
    return {
        "dataset": "custom",
        "dataset_fingerprint": dataset,
        "backbone": {"name": backbone, "image_size": 32, "fitted_map": False, "weights": "w"},
        "settings": {
            "method": "cofad",
            "seed": seed,
            "tuning": tuning,
            "params": {"eta": 4, **params},
        },
        "scoring": {},
        "evaluation": {},
        "metrics": {split: {"closed": figures, "open": figures} for split in ("val", "test")},
    }


def as_csv(table):
    return list(csv.DictReader(tables.render(table, "csv").splitlines()))


def test_only_seeds_are_averaged():
    others = [
        result(3, 50, dataset="x"),
        result(4, 50, backbone="x"),
        result(5, 50, tuning="x"),
        result(6, 50, eta=8),
    ]
    rows = as_csv(
        tables.summary(
            tables.group([result(0, 9), result(0, 10), result(1, 12), result(2, 17), *others]),
            "test",
            None,
        )
    )
    assert [(r["seeds"], r["closed AUC mean"], r["closed AUC std"]) for r in rows] == [
        ("3", "13.0", "3.61")
    ] + [("1", "50.0", "")] * 4
    assert [row["variant"] for row in rows[:2]] == ["eta=4", "eta=8"]


def test_the_difference_is_paired_by_seed():
    first = [result(seed, auc) for seed, auc in [(0, 11), (1, 32), (2, 53), (3, 99)]]
    rows = tables.group(
        first + [result(seed, auc, eta=8) for seed, auc in [(2, 50), (1, 30), (0, 10)]]
    )
    auc = tables.difference(rows, 1, 2, "test")[3]
    # Differences 1, 2, 3: mean 2, standard error 1/√3, and t(0.975, 2) = 4.303.
    assert (auc["seeds"], auc["mean"], auc["95% low"], auc["95% high"]) == (3, 2, -0.48, 4.48)
    with pytest.raises(CzslError, match="two seeds"):
        tables.difference(tables.group([result(0, 1), result(0, 1, eta=8)]), 1, 2, "test")


def test_the_choice_is_made_on_validation():
    better_on_test = result(0, 20, eta=8)
    better_on_test["metrics"]["test"] = result(0, 0)["metrics"]["test"]
    table = tables.summary(tables.group([better_on_test, result(0, 10)]), "test", "open.hm")
    assert [row["chosen"] for row in table] == ["", "yes"]


def test_names_stay_text():
    table = tables.summary(
        tables.group([result(0, 1, backbone=name) for name in ("=1+1", "50%_off|$5 <b>")]),
        "test",
        None,
    )
    assert r"50\%\_off\textbar{}\$5 \textless{}b\textgreater{}" in tables.render(table, "latex")
    assert r"50%\_off\|\$5 \<b\>" in tables.render(table, "markdown")
    assert as_csv(table)[1]["backbone"].startswith("'=1+1")


@pytest.mark.parametrize(
    "path", sorted(definition.BUILT_IN.glob("*.yaml")), ids=lambda path: path.stem
)
def test_a_built_in_study_is_valid_and_can_be_copied(path, tmp_path, monkeypatch):
    monkeypatch.chdir(Project(tmp_path).folder)
    (tmp_path / "dvc.yaml").touch()
    study = definition.load(path.stem)
    assert definition.load(str(shutil.copy(path, tmp_path))) == study
    study = study.model_copy(update={"seeds": [0]})
    assert len(running.plan(study, [])) == len(study.variants) * (len(study.datasets) or 1)


@pytest.mark.parametrize(
    ("setting", "message"), [("cofad.etta=2", "etta"), ("cofad.fuzziness=1", "greater than 1")]
)
def test_a_bad_setting_stops_a_study_before_it_is_queued(setting, message, tmp_path, monkeypatch):
    monkeypatch.chdir(Project(tmp_path).folder)
    (tmp_path / "dvc.yaml").touch()
    with pytest.raises(CzslError, match=message):
        running.plan(definition.load("eta"), [setting])


def test_a_learning_curve_has_a_line_for_each_method():
    results = []
    for method, size, seed in itertools.product(("cofad", "fusion"), (None, 10, 2), (0, 1)):
        results.append(result(seed, (size or 30) + seed + 20 * (method == "fusion")))
        results[-1]["settings"] |= {"method": method, "photos_per_pair": size}
    rows = tables.group(results)
    variants = [line["variant"] for line in tables.summary(rows, "test", None)]
    assert variants == [f"photos_per_pair={size}" for size in (2, 10, "all")] * 2
    axes = learning_curve.draw(rows, "test").axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["2", "10", "all"]
    assert {line.get_label(): list(line.get_ydata()) for line in axes.lines} == {
        "cofad": [2.5, 10.5, 30.5],
        "fusion": [22.5, 30.5, 50.5],
    }


@pytest.mark.parametrize("params", ["params.yaml", "tests/fixtures/format-1/project/params.yaml"])
def test_a_papers_table_has_the_papers_setting(params, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dvc.yaml").touch()
    study, found = definition.load("dpjl-paper-table2").model_copy(update={"seeds": [0]}), {}
    shutil.copy(ROOT / params, "params.yaml")
    for overrides in running.plan(study, []).values():
        apply_overrides(path := Path(shutil.copy(ROOT / params, "run.yaml")), overrides)
        p, [(settings, scoring)] = load(path), resolve_all(path).values()
        assert (p.backbone_name, p.evaluation.filter_may_drop) == ("clip-vit-l-14", 1)
        assert (settings.tuning, settings.params.attention) == ("adapters", "authors")
        found[p.dataset] = scoring.scoring, scoring.alpha
    alphas = {"ut-zappos": 0.3, "mit-states": 0.7, "cgqa": "unweighted"}
    assert found == {dataset: ("released", alpha) for dataset, alpha in alphas.items()}
    [only] = running.plan(study, ["dataset=cgqa"]).values()
    assert [setting for setting in only if setting.startswith("dataset=")] == ["dataset=cgqa"]


def test_published_rows_follow_the_measured_ones_of_their_data_set_and_are_marked():
    study = definition.load("cofad-paper-table3")
    rows = tables.group([result(0, 10) | {"dataset": name} for name in ("ut-zappos", "cgqa")])
    table = as_csv(study.table(rows, "test"))
    assert [(line["row"], line["figures"]) for line in table] == [
        line
        for number in "12"
        for line in [(number, "measured"), *[("", "published, CoFAD's Table 3")] * 11]
    ]
    own = [line for line in table[13:] if line["method"] == "cofad"]
    assert {line["variant"]: line["closed AUC mean"] for line in own} == {
        "": "40.7",
        "pair_loss=masking": "41.1",
        "pair_loss=discard": "8.6",
        "clusters=false": "35.8",
    }
    assert {(line["data"], line["open AUC mean"]) for line in own} == {("ut-zappos", "")}
    assert "nan" not in tables.render(study.table(rows, "test"), "markdown")
    assert len(study.table(rows, "val")) == 2
    assert "0.43" in tables.render(
        definition.load("cofad-paper-table2").table(rows, "test"), "latex"
    )
    assert study.table(own := tables.group([result(0, 10)]), "test") == tables.summary(
        own, "test", None
    )


def test_another_feasibility_file_of_the_same_name_gives_other_params(tmp_path, monkeypatch):
    monkeypatch.chdir(Project(tmp_path).set({"evaluation.feasibility": "f.pt"}).folder)
    (tmp_path / "dvc.yaml").touch()
    study, found = definition.load("seeds").model_copy(update={"seeds": [0]}), {}
    for content in ("first", "second"):
        Path("f.pt").write_text(content)
        [(name, overrides)] = running.plan(study, []).items()
        apply_overrides(path := Path(shutil.copy("params.yaml", "run.yaml")), overrides)
        found[name] = Path(load(path).evaluation.feasibility)
    assert [path.read_text() for path in found.values()] == ["first", "second"]
