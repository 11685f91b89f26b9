import csv
import itertools
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from dvc.utils.hydra import apply_overrides
from project import ROOT, Project, run

from czsl.config.params import load
from czsl.errors import CzslError
from czsl.pipeline.settings import resolve_all
from czsl.report import figures, learning_curve, mean_curves, rendering, tables
from czsl.studies import definition, planning

FITTED_FIRST = """
from czsl.methods.cofad import METHOD as Base

class METHOD(Base):
    def prepare(self, images, labels):
        self.counts = labels.pair.bincount()

    def forward(self, images, text, labels):
        assert len(self.counts) == 12 and self.counts.all()
        return super().forward(images, text, labels)
"""


def result(seed, auc, dataset="shapes", backbone="b", tuning="heads", **params):
    figures = {"seen": 1, "unseen": 2, "hm": 100 - auc, "auc": auc}
    return {
        "dataset": "custom",
        "dataset_fingerprint": dataset,
        "backbone": {"name": backbone, "image_size": 32, "fitted_map": False, "weights": "w"},
        "settings": {
            "method": "cofad",
            "seed": seed,
            "version": 1,
            "photos_per_pair": None,
            "tuning": tuning,
            "params": {"eta": 4, **params},
        },
        "scoring": {},
        "evaluation": {"feasibility": None},
        "precision": "float32",
        "metrics": {split: {"closed": figures, "open": figures} for split in ("val", "test")},
    }


def as_csv(table):
    return list(csv.DictReader(rendering.render(table, "csv").splitlines()))


def test_runs_of_different_code_never_share_a_row():
    old = [result(seed, 10) | {"code": "a" * 16} for seed in range(3)]
    rows = as_csv(tables.summary(tables.group([*old, old[0] | {"code": "b" * 16}]), "test", None))
    assert [(x["variant"], x["seeds"]) for x in rows] == [
        ("code=aaaaaa", "3"),
        ("code=bbbbbb", "1"),
    ]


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
    def chosen(*others):
        better_on_test = [result(seed, 20 + seed, eta=8) for seed in range(3)]
        for each in better_on_test:
            each["metrics"]["test"] = result(0, 0)["metrics"]["test"]
        rows = tables.group([*better_on_test, *map(result, range(3), others)])
        return [row["chosen"] for row in tables.summary(rows, "test", "open.hm")]

    assert chosen(10, 10, 11) == ["", "yes"]
    assert chosen(10, 25, 20) == chosen(10) == ["tied", "tied"]


def test_a_row_wins_only_against_another():
    rows = tables.group([result(0, 7), result(0, 1, tuning="prompts"), result(0, 1, "other")])
    marks = [row["chosen"] for row in tables.summary(rows, "test", "open.hm")]
    assert marks == ["", "tied", "tied"]


def test_experiments_keep_their_params_in_latex():
    results = [
        result(0, eta, eta=eta) | {"experiment": name, "changed": {"cofad.eta": eta, "x": "y"}}
        for name, eta in (("agile-cats", 2), ("brave-dogs", 8))
    ]
    table = tables.summary(tables.group(results), "test", None)
    assert [line["changed"] for line in table] == ["cofad.eta=2 x=y", "cofad.eta=8 x=y"]
    assert "agile-cats & eta=2 & " in rendering.render(table, "latex")


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ("grid: {seed: [5, 6]}", "in `seeds`"),
        ("{variants: {a: {cofad: {eta: 2}}}, grid: {cofad.eta: [4]}}", "cofad.eta in `variants`"),
    ],
)
def test_a_study_sets_no_key_that_it_would_override(study, message, tmp_path):
    (tmp_path / "s.yaml").write_text(study)
    with pytest.raises(CzslError, match=message):
        definition.load(str(tmp_path / "s.yaml"))


def test_a_grid_gives_every_combination_and_skips_what_cannot_fit(
    photos, tmp_path, monkeypatch, capsys
):
    project = Project(tmp_path).set({"dataset": "custom", "datasets.custom.source": str(photos)})
    monkeypatch.chdir(project.folder)
    (tmp_path / "dvc.yaml").touch()
    grid = "grid: {cofad.eta: [4, 10], cofad.fuzziness: [1.5, 3]}"
    Path("g.yaml").write_text(f"seeds: [0]\nparams: {{methods: [cofad]}}\n{grid}")
    planned = planning.plan(definition.load("g.yaml"), [])
    kept = {name.split(".")[1]: x for name, x in planning.without_misfits(planned).items()}
    assert len(planned) == 4 and list(kept) == ["eta-4_fuzziness-1p5", "eta-4_fuzziness-3"]
    assert {"cofad.eta=4", "cofad.fuzziness=3"} <= set(kept["eta-4_fuzziness-3"])
    assert "eta-10_fuzziness-3 on custom: cofad.eta is 10" in capsys.readouterr().err


def test_rows_have_their_variants_names_and_can_be_sorted():
    results = [
        result(seed, eta, eta=eta) | {"experiment": f"eta.{name}.{seed}.abc"}
        for seed in (0, 1)
        for name, eta in (("two", 2), ("eight", 8))
    ]
    table = tables.summary(
        tables.sort_by(definition.load("eta").rows(results), "open.auc", "test"), "test", None
    )
    assert [line["name"] for line in table] == ["eight", "two"]
    latex = rendering.render(table, "latex")
    assert "\neight & " in latex and "eta=" not in latex and r"\hline" not in latex
    assert r"\multicolumn{4}{c}{Closed world} & \multicolumn{4}{c}{Open world}" in latex
    assert r"\cmidrule(lr){2-5} \cmidrule(lr){6-9}" in latex


def test_the_mean_curve_lies_between_the_seeds_and_under_no_legend():
    results = [result(seed, 10) for seed in (0, 1)]
    for each, end in zip(results, (40, 60), strict=True):
        curve = {"seen": [end, 0], "unseen": [0, end]}
        each["curves"] = {"test": {"closed": curve, "open": curve}}
    figure = mean_curves.draw(tables.group(results))
    unseen, seen = figure.axes[0].lines[0].get_data()
    assert (unseen[-1], seen[0]) == (50, 50) and unseen + seen == pytest.approx(50)
    [bar] = figure.axes[0].collections[-1].get_segments()
    assert bar[:, 0] == pytest.approx([50 - 200**0.5, 50 + 200**0.5])
    assert figures.to_bytes(figure, "pdf").startswith(b"%PDF")
    figure.draw_without_rendering()
    legend = figure.legends[0].get_window_extent()
    assert not any(legend.overlaps(axes.get_window_extent()) for axes in figure.axes)


@pytest.mark.slow
def test_a_dry_run_estimates_and_runs_nothing(toy_params, tmp_path):
    project = Project(tmp_path / "project").set(toy_params).with_dvc()
    (project / "methods/fitted.py").write_text(FITTED_FIRST)
    project.set({"fitted": project.params()["cofad"]}).commit()
    study = "seeds: [0]\nparams: {methods: [cofad, fitted]}\ngrid: {cofad.scoring: [log, paper]}"
    (tmp_path / "s.yaml").write_text(study)
    output = project.run("czsl", "study", tmp_path / "s.yaml", "--dry-run")
    assert "256 images of custom are still to be encoded" in output and "Every run fits" in output
    assert re.search(r"s.scoring-log.0.\w+ +\| cofad +\| \d\.\d +\| \d\.\d", output)
    assert re.search(r"s.scoring-paper.0.\w+ +\| cofad +\| shared", output)
    assert not project.run("dvc", "exp", "list").strip() and not (project / "data/split").exists()


def test_names_stay_text():
    table = tables.summary(
        tables.group([result(0, 1, backbone=name) for name in ("=1+1", "50%_off|$5 <b>")]),
        "test",
        None,
    )
    assert r"50\%\_off\textbar{}\$5 \textless{}b\textgreater{}" in rendering.render(table, "latex")
    assert r"50%\_off\|\$5 \<b\>" in rendering.render(table, "markdown")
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
    assert len(planning.plan(study, [])) == len(study.variants) * (len(study.datasets) or 1)


@pytest.mark.parametrize(
    ("setting", "message"), [("cofad.etta=2", "etta"), ("cofad.fuzziness=1", "greater than 1")]
)
def test_a_bad_setting_stops_a_study_before_it_is_queued(setting, message, tmp_path, monkeypatch):
    monkeypatch.chdir(Project(tmp_path).folder)
    (tmp_path / "dvc.yaml").touch()
    with pytest.raises(CzslError, match=message):
        planning.plan(definition.load("eta"), [setting])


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
    study, found = definition.load("dpjl-paper-table2").model_copy(update={"seeds": [0]}), {}
    schedules = {}
    shutil.copy(ROOT / params, "params.yaml")
    leftovers = {"dpjl.train.epochs": 6, "adapters.blocks": 2, "datasets.cgqa.lr": 1}
    leftovers["backbones.clip-vit-l-14.batch_size"] = 999
    Project(tmp_path).upgraded().set(leftovers | {"compute.workers": 3, "dpjl.scoring": "log"})
    for overrides in planning.plan(study, []).values():
        apply_overrides(path := Path(shutil.copy("params.yaml", "run.yaml")), overrides)
        p, [(settings, scoring)] = load(path), resolve_all(path).values()
        assert (p.backbone_name, p.evaluation.filter_may_drop) == ("clip-vit-l-14", 1)
        assert (settings.tuning, settings.params.attention) == ("adapters", "authors")
        assert (p.evaluation.feasibility, p.adapters.blocks, p.compute.workers) == (
            "glove",
            "all",
            3,
        )
        found[p.dataset] = scoring.scoring, scoring.alpha
        schedules[p.dataset] = settings.train.epochs, settings.train.lr, settings.train.batch_size
    alphas = {"ut-zappos": 0.3, "mit-states": 0.7, "cgqa": "unweighted"}
    assert found == {dataset: ("released", alpha) for dataset, alpha in alphas.items()}
    assert list(schedules.values()) == [(20, 5e-4, 16), (15, 5e-4, 32), (20, 5e-5, 32)]
    [only] = planning.plan(study, ["dataset=cgqa"]).values()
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
    assert "nan" not in rendering.render(study.table(rows, "test"), "markdown")
    assert len(study.table(rows, "val")) == 2
    assert "0.43" in rendering.render(
        definition.load("cofad-paper-table2").table(rows, "test"), "latex"
    )
    assert study.table(own := tables.group([result(0, 10)]), "test") == tables.summary(
        own, "test", None
    )


def test_a_measured_row_shows_its_difference_from_the_published_row_that_it_matches():
    variants = [{"clusters": True}, {"clusters": False}, {"clusters": True, "pair_loss": "discard"}]
    rows = tables.group([result(0, 40, **own) | {"dataset": "ut-zappos"} for own in variants])
    table = definition.load("cofad-paper-table3").table(rows, "test")
    gaps = [(line["closed AUC − published"], line["open AUC − published"]) for line in table[:3]]
    assert gaps == [(-0.7, ""), (4.2, ""), (31.4, "")]
    _, *quoted = definition.load("ut-zappos").table(rows[:1], "test")
    aucs = {line["method"]: (line["closed AUC"].mean, line["open AUC"].mean) for line in quoted}
    assert (aucs["csp"], aucs["cofad"]) == ((33.0, 22.7), (40.7, 34.0))


@pytest.mark.parametrize(("file", "gap"), [("feasibility_ut-zappos.pt (abc123)", 6.0), (None, "")])
def test_the_open_world_is_set_against_a_published_row_only_if_it_is_filtered_too(file, gap):
    own = result(0, 40) | {"dataset": "ut-zappos", "evaluation": {"feasibility": file}}
    measured, *_ = definition.load("ut-zappos").table(tables.group([own]), "test")
    assert (measured["closed AUC − published"], measured["open AUC − published"]) == (-0.7, gap)


def test_a_table_names_the_scoring_rule_even_if_all_rows_share_it():
    rows = tables.group(
        [result(0, 10, eta=eta) | {"scoring": {"scoring": "log"}} for eta in (2, 4)]
    )
    for style in ("markdown", "latex"):
        assert "scoring: log" in rendering.render(tables.summary(rows, "test", None), style)


def test_a_methods_params_are_compared_across_tuning_modes():
    heads = result(0, 10, tuning="heads") | {"scoring": {"alpha": 0.5}}
    prompts = result(0, 10, tuning="prompts") | {"scoring": {"alpha": 0.3}}
    prompts["settings"]["prompts"] = {"dropout": 0.3}
    table = tables.summary(tables.group([heads, prompts]), "test", None)
    assert [line["variant"] for line in table] == ["alpha=0.5", "alpha=0.3"]


def test_another_feasibility_file_of_the_same_name_is_another_experiment(tmp_path, monkeypatch):
    monkeypatch.chdir(Project(tmp_path).set({"evaluation.feasibility": "f.pt"}).folder)
    (tmp_path / "dvc.yaml").touch()
    study, names = definition.load("seeds").model_copy(update={"seeds": [0]}), set()
    for content in ("first", "second", "first"):
        Path("f.pt").write_text(content)
        names.update(planning.plan(study, []))
    assert len(names) == 2


def test_a_shared_setting_shows_between_methods_and_in_a_difference():
    results = [result(seed, 10 + seed) for seed in (0, 1)] + [result(s, 9 * s) for s in (0, 1)]
    for index, own in enumerate(results):
        own["evaluation"] = {"filter": True, "filter_may_drop": index // 2, "feasibility": None}
        own["settings"] |= {"method": ("cofad", "dpjl")[index // 2], "version": index // 2}
        own["settings"]["prompts"] = {"dropout": 0.3} if index < 2 else None
    rows = tables.group(results)
    variants = [line["variant"] for line in tables.summary(rows, "test", None)]
    assert variants == ["filter_may_drop=0", "filter_may_drop=1"]
    found = tables.difference(rows, 1, 2, "test")[0]["difference"]
    assert found == "(cofad filter_may_drop=0) − (dpjl filter_may_drop=1)"


def test_cofads_feasibility_is_not_the_filters():
    results = [result(0, 10, feasibility=value) for value in (True, False)]
    assert len(tables.group([own | {"evaluation": {"feasibility": None}} for own in results])) == 2


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")
def test_the_latex_compiles_with_awkward_names(tmp_path):
    if subprocess.run(["kpsewhich", "booktabs.sty"], capture_output=True).returncode:
        pytest.skip("needs the LaTeX package booktabs")
    names = "50%_off|$5 <b>", r"[a]\input{x}^~#&", "*é«η»深😀", 'a\n\n"b"--!`\x07'
    rows = tables.group([result(0, 1, backbone=name) for name in names])
    parts = [tables.summary(own, "test", None) for own in (rows, *([row] for row in rows))]
    body = "".join(rendering.render(table, "latex") for table in parts)  # alone, each is a caption
    document = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    document += rf"\begin{{document}}{body}\listoftables\end{{document}}"
    (tmp_path / "t.tex").write_text(document, "utf-8")
    for _ in range(2):
        run("pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t.tex", cwd=tmp_path)
    assert not re.search(
        r"Overfull \\hbox \(\d{3}", (tmp_path / "t.log").read_text("latin-1").partition("t.lot")[0]
    )
    assert "[U+6DF1]" in (tmp_path / "t.lot").read_text()


def test_latex_has_no_row_numbers_and_the_best_of_each_data_set_in_bold():
    results = [result(0, auc, data, eta=auc) for data, auc in [("a", 10), ("a", 20), ("b", 30)]]
    results[2]["dataset"] = "cgqa"
    latex = rendering.render(tables.summary(tables.group(results), "test", None), "latex")
    assert "Data & Variant & S & U" in latex and "Row" not in latex
    bold = [
        re.findall(r"textbf\{(\d\d.0)", line) for line in latex.splitlines() if line.startswith("c")
    ]
    assert bold == [[], ["90.0"] * 2, ["20.0"] * 2]
