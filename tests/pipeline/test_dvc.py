"""The pipeline through the real DVC, on the tiny CLIP."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml
from PIL import Image
from project import ROOT, Project, stages_run

METHODS = ("baseline", "cofad", "dpjl")


def of(method):
    return {"fingerprint", f"configure@{method}", f"train@{method}", f"evaluate@{method}"}


@pytest.fixture(scope="module")
def finished(once, toy_params):
    def build(folder):
        project = Project(folder).set(toy_params).with_source().with_dvc()
        project.run("dvc", "repro")
        project.commit()

    return Project(once("finished", build))


@pytest.fixture
def project(finished, tmp_path):
    return finished.copy(tmp_path / "project")


def experiment(project, *settings, **options):
    return project.run("dvc", "exp", "run", *(f"-S{setting}" for setting in settings), **options)


def test_repro_gives_metrics_and_then_has_nothing_to_do(project):
    for method in METHODS:
        layout = {
            split: {world: list(m) for world, m in worlds.items()}
            for split, worlds in project.metrics(method).items()
        }
        figures = ["seen", "unseen", "hm", "auc", "accuracy"]
        assert layout == {split: {"closed": figures, "open": figures} for split in ("val", "test")}
    zero_shot = project.metrics("baseline")["test"]["closed"]
    assert zero_shot["seen"] > 50 and zero_shot["unseen"] > 75  # chance is 1 in 12, and 1 in 2
    assert stages_run(project.run("dvc", "repro")) == {"fingerprint"}


def test_eta_reruns_cofad_alone_and_shows_in_the_diffs(project):
    assert stages_run(experiment(project, "cofad.eta=2")) == of("cofad") | {
        "clusters@cofad",
        "report",
    }
    assert list(json.loads(project.run("dvc", "metrics", "diff", "--json"))) == [
        "metrics/cofad.json"
    ]
    plots = json.loads(project.run("dvc", "plots", "diff", "--json"))
    [curve] = plots["data"]["plots/training/cofad/plots/metrics/val_auc.tsv"]
    assert sorted(curve["revisions"]) == ["HEAD", "workspace"] and not plots.get("errors")
    [plot] = plots["data"]["plots/closed.csv"]
    drawn = {(row["rev"], row["method"]) for row in plot["content"]["data"]["values"]}
    assert drawn == {(rev, method) for rev in ("HEAD", "workspace") for method in METHODS}
    project.run("dvc", "plots", "show")
    assert "Open world, test split" in (project / "dvc_plots/index.html").read_text()


def test_alpha_reruns_dpjls_evaluation_alone(project):
    assert stages_run(experiment(project, "dpjl.alpha=0.3")) == {
        "fingerprint",
        "configure@dpjl",
        "evaluate@dpjl",
        "report",
    }


def test_a_seed_reruns_neither_split_nor_features(project):
    ran = stages_run(experiment(project, "seed=1", "methods=[cofad]"))
    assert ran == of("cofad") - {"configure@cofad"} | {"align", "clusters@cofad", "report"}
    assert "dpjl" not in (project / "plots/open.csv").read_text()


def test_refit_reruns_alone_and_only_for_its_own_methods(project):
    ran = stages_run(experiment(project, "refit=[dpjl]"))
    assert ran == {"fingerprint", "refit_train@dpjl", "refit@dpjl", "report"}
    assert "metrics/final/dpjl.json" in project.run("dvc", "metrics", "diff")
    assert project.json("data/final/dpjl/model.json")["refitted"]
    ran = stages_run(experiment(project, "refit=[baseline,dpjl]", "cofad.scoring=paper"))
    assert {name for name in ran if "refit" in name} == {"refit_train@baseline", "refit@baseline"}
    ran = stages_run(experiment(project, "dpjl.alpha=0.2"))
    assert {name for name in ran if "refit" in name} == {"refit_train@dpjl", "refit@dpjl"}
    experiment(project, "refit=[]")
    assert not list(project.folder.glob("data/final/*"))


@pytest.mark.parametrize("setting", ["cofad.train.lr=0.02", "datasets.custom.lr=0.02"])
def test_downstream_records_no_old_model_under_a_new_value(project, setting):
    output = project.run(
        "dvc", "exp", "run", f"-S{setting}", "--downstream", "train@cofad", ok=False
    )
    assert "would not belong to its inputs" in output
    assert project.run("dvc", "exp", "list", "--name-only").split() == []


def test_dvc_names_the_stages_that_read_a_param(project):
    project.set({"seed": 1, "compute.workers": 0})
    status = json.loads(project.run("dvc", "status", "--json"))
    readers = {
        f"{stage}@{method}" for stage in ("clusters", "train", "evaluate") for method in METHODS
    }
    assert status.keys() == {"fingerprint", "align", *readers}
    assert readers <= stages_run(project.run("dvc", "repro", "--dry"))
    diff = json.loads(project.run("dvc", "params", "diff", "--deps", "--json"))
    assert diff == {"params.yaml": {"seed": {"old": 0, "new": 1, "diff": 1}}}


def test_a_dry_run_works_in_a_new_project(tmp_path):
    output = Project(tmp_path).with_dvc().run("dvc", "repro", "--dry", "--force")
    assert {"download", "train@fusion", "report"} <= stages_run(output)


def test_an_earlier_params_file_gets_one_message(project):
    shutil.copy(ROOT / "tests/fixtures/format-2/project/params.yaml", project.folder)
    output = project.run("dvc", "repro", ok=False)
    assert output.count("`czsl upgrade`") == 1 and stages_run(output) == {"fingerprint"}


def edit(project, file, line):
    with (project / file).open("a") as source:
        source.write(f"{line}\n")


def test_a_comment_reruns_nothing_and_an_edit_to_a_method_reruns_it_alone(project):
    for file in ("czsl/model/model.py", "czsl/methods/dpjl.py", "stages/image_features.py"):
        edit(project, file, '"""A docstring."""  # and a comment')
    assert stages_run(project.run("dvc", "repro")) == {"fingerprint"}
    edit(project, "czsl/methods/dpjl.py", "EDITED = True")
    assert stages_run(project.run("dvc", "repro")) == of("dpjl") | {"report"}


def test_a_new_reader_message_or_version_encodes_and_trains_nothing(project):
    edit(project, "czsl/data/labels/workbook.py", "EDITED = True")
    edit(project, "czsl/__init__.py", '__version__ = "9.0.0"')
    loop = project / "czsl/training/loop.py"
    assert "Label more," in loop.read_text()
    loop.write_text(loop.read_text().replace("Label more,", "Please label more,"))
    assert stages_run(project.run("dvc", "repro")) == {"fingerprint", "split"}


def test_training_again_reruns_the_evaluation_only_with_other_code(project):
    project.run("dvc", "repro", "--force", "--single-item", "train@cofad")
    assert stages_run(project.run("dvc", "repro")) == {"fingerprint"}
    before = project.json("data/results/cofad/results.json")
    edit(project, "czsl/training/loop.py", "EDITED = True")
    project.run("dvc", "repro")
    after = project.json("data/results/cofad/results.json")
    assert after["metrics"] == before["metrics"] and after["code"] != before["code"]
    edit(project, "czsl/cli.py", "EDITED = True")
    for rerun in ({"fingerprint", "report"}, {"fingerprint"}):  # the first records the changed tree
        project.run("dvc", "repro", "--force", "--single-item", "evaluate@cofad")
        assert stages_run(project.run("dvc", "repro")) == rerun
    assert {"train_seconds", "evaluate_seconds", "device", "precision"} <= set(
        project.json("data/results/cofad/cost.json")
    )


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("cofad.eta=abc", "cofad.eta is 'abc'"),
        ("dataset=zappos", "dataset is 'zappos'"),
        ("methods=[cofda]", "methods is ['cofda']"),
    ],
)
def test_a_bad_value_stops_the_run_before_any_heavy_work(project, setting, message):
    output = experiment(project, setting, "datasets.custom.split.seed=1", ok=False)
    assert message in output
    assert {stage.partition("@")[0] for stage in stages_run(output)} <= {"fingerprint", "configure"}


@pytest.mark.slow
def test_a_queued_experiment_reuses_the_features(project):
    before = (project / "params.yaml").read_text()
    project.run("dvc", "exp", "run", "--queue", "--name", "two", "-S", "cofad.eta=2")
    project.run("dvc", "exp", "run", "--run-all")
    assert stages_run(project.run("dvc", "queue", "logs", "two")) == of("cofad") | {
        "clusters@cofad",
        "report",
    }
    assert "metrics/cofad.json" in project.run("dvc", "metrics", "diff", "HEAD", "two")
    assert "changed: cofad.eta=2;" in project.run("czsl", "table")
    assert (project / "params.yaml").read_text() == before


@pytest.mark.slow
def test_experiments_reuse_a_training_in_a_clone_whose_cache_is_empty(project, tmp_path):
    project.run("git", "clone", "--quiet", ".", tmp_path / "clone")
    clone, shared = (
        Project(tmp_path / "clone"),
        ("dvc", "exp", "run", "--temp", "-Smethods=[cofad]", "-Sseed=1"),
    )
    clone.run(*shared)
    ran = stages_run(clone.run(*shared, "-Scofad.scoring=paper"))
    assert ran == {"fingerprint", "configure@cofad", "evaluate@cofad", "report"}


@pytest.mark.slow
def test_a_failed_stage_is_not_taken_for_finished(project):
    for _ in range(2):
        output = experiment(project, "cofad.attribute_weight=1e300", ok=False)
        assert "The loss of cofad is not finite" in output
        assert not (project / "data/checkpoints/cofad").exists()


@pytest.mark.slow
def test_results_follow_the_photos_and_only_the_photos(project, own_photos, tmp_path):
    (own_photos / "images").symlink_to(shutil.move(own_photos / "images", tmp_path / "linked"))
    experiment(project, f"datasets.custom.source={own_photos}", "methods=[baseline]")
    for name in (".DS_Store", "images/._001.png", "~$labels.xlsx", "notes.txt"):
        (own_photos / name).write_text("x")
    (own_photos / "gone").symlink_to("nowhere")
    (own_photos / "images/003.png").touch()
    assert stages_run(project.run("dvc", "repro")) == {"fingerprint"}
    shutil.move(own_photos / "images/001.png", own_photos / "moved.png")
    assert "001.png: no such file" in project.run("dvc", "repro", ok=False)
    shutil.copy(own_photos / "images/002.png", own_photos / "images/001.png")
    ran = stages_run(project.run("dvc", "repro"))
    assert {"split", "image_features", "evaluate@baseline"} <= ran and "text_features" not in ran


@pytest.mark.slow
def test_results_are_shared_through_a_remote_without_the_photos(project, own_photos, tmp_path):
    experiment(project, f"datasets.custom.source={own_photos}", "methods=[cofad]")
    project.run("dvc", "remote", "add", "--default", "shared", tmp_path / "remote")
    project.commit().run("dvc", "push")
    project.run("git", "clone", "--quiet", ".", tmp_path / "clone")
    shutil.rmtree(own_photos)
    clone = Project(tmp_path / "clone")
    clone.run("dvc", "pull")
    # The report's folder of results had those of the methods that were dropped.
    assert stages_run(clone.run("dvc", "repro")) == {"fingerprint", "report"}
    assert (clone / "plots/open.csv").read_text() == (project / "plots/open.csv").read_text()
    model = "data/models/cofad/model.json"
    assert clone.json(model) == project.json(model)
    assert stages_run(experiment(clone, "cofad.eta=2")) == of("cofad") | {
        "clusters@cofad",
        "report",
    }
    assert "Copy them there" in experiment(clone, "tuning=adapters", ok=False)


@pytest.mark.slow
def test_a_model_that_a_failure_or_a_shorter_list_removed_comes_back_as_told(project):
    before = (model := project / "data/models/dpjl/weights.safetensors").read_bytes()
    project.set({"dpjl.dropout": 0.1})
    output = project.run("dvc", "repro", "--single-item", "evaluate@dpjl", ok=False)
    assert not model.exists()
    project.run(*re.search("`(dvc checkout .*?)`", output)[1].split())
    assert model.read_bytes() == before

    project.run("git", "checkout", ".")
    both = project.run("sh", "-c", "dvc exp run -S 'methods=[baseline]' 2>&1")
    assert "No longer in `methods`: cofad, dpjl" in both
    project.run("git", "checkout", "params.yaml")
    assert "train@dpjl" not in stages_run(project.run("dvc", "repro"))
    assert model.read_bytes() == before


@pytest.mark.slow
def test_a_mistyped_method_names_the_command_that_brings_the_models_back(project):
    before = (model := project / "data/models/dpjl/weights.safetensors").read_bytes()
    output = experiment(project, "methods=[baseline,dpjk]", ok=False)
    ran = stages_run(project.run("sh", "-c", re.search("  (dvc exp run .*)", output)[1]))
    assert model.read_bytes() == before and "train@dpjl" not in ran


@pytest.mark.slow
def test_a_failed_refit_keeps_the_last_model_and_no_experiment_inherits_one(project):
    experiment(project, "refit=[baseline]")
    before = (model := project / "data/final/baseline/fixed.safetensors").read_bytes()
    edit(project, "czsl/pipeline/refit_tasks.py", "raise SystemExit('broken')")
    assert "broken" in project.run("dvc", "repro", ok=False)
    assert model.read_bytes() == before
    project.run("git", "checkout", "czsl")
    experiment(project, "refit=[cofad]")
    assert {path.name for path in (project / "data/final").iterdir()} == {"cofad"}
    experiment(project, "refit=[baseline]")
    assert model.read_bytes() == before and not (project / "data/final/cofad").exists()


@pytest.mark.slow
@pytest.mark.parametrize("place", ["data/custom", "my photos"])
def test_git_and_experiments_leave_photos_in_the_project_alone(project, own_photos, place):
    (folder := project / place).mkdir()
    (folder / "images").symlink_to(own_photos / "images")
    table = Path(shutil.copy(own_photos / "labels.csv", folder))
    settings = f"-Sdatasets.custom.source={place}", "-Smethods=[baseline]"
    project.run("dvc", "exp", "run", "--name", "first", *settings)
    table.write_text(edited := table.read_text().replace("red", "tan"))
    project.run("dvc", "exp", "apply", "first")
    assert table.read_text() == edited and (folder / "images").is_symlink()
    assert "labels.csv" not in project.commit().run("git", "ls-files")


@pytest.mark.slow
def test_no_split_is_cached_under_labels_that_it_did_not_read(project, own_photos):
    experiment(project, f"datasets.custom.source={own_photos}", "methods=[baseline]")
    original = (table := own_photos / "labels.csv").read_text()
    table.write_text(original.replace("red", "tan"))
    output = project.run("dvc", "repro", "--force", "--single-item", "split", ok=False)
    assert "a change to the photos or labels" in output
    project.run("dvc", "repro", "split")
    table.write_text(original)
    project.run("dvc", "repro")
    assert "red" in project.json("data/models/baseline/model.json")["vocabulary"]["attributes"]


@pytest.mark.slow
def test_a_study_its_table_and_a_comparison_in_the_report(project):
    study = "seeds: [0, 1]\nparams: {methods: [cofad]}\n"
    study += "variants: {full: {}, plain: {cofad: {clusters: false}}}\n"
    (project / "mine.yaml").write_text(study)
    before = (project / "params.yaml").read_text()
    printed = project.run("czsl", "study", "mine.yaml", "-S", "cofad.train.epochs=2")
    assert "clusters=false" in printed and "seeds: 2" in printed and "±" in printed
    assert (project / "params.yaml").read_text() == before
    assert project.run("czsl", "table", "mine.yaml") == printed and "| plain " in printed
    assert (project / "data/studies/mine-curves.pdf").is_file()
    assert "95% low" in project.run("czsl", "table", "--diff", "1", "2", "--format", "csv")
    names = project.run("dvc", "exp", "list", "--name-only").split()
    assert not any(
        "image_features" in stages_run(project.run("dvc", "queue", "logs", name)) for name in names
    )
    assert project.run("czsl", "study", "mine.yaml", "-S", "cofad.train.epochs=2") == printed
    assert project.run("dvc", "exp", "list", "--name-only").split() == names
    project.run("dvc", "gc", "--workspace", "--force")
    assert project.run("czsl", "study", "mine.yaml", "-S", "cofad.train.epochs=2") == printed
    assert stages_run(experiment(project, f"report.compare={names[0]}")) == {
        "fingerprint",
        "report",
    }
    report = (project / "data/report/index.html").read_text()
    assert f">cofad in {names[0]}</th>" in report
    assert re.search(r">cofad\.train\.epochs</th><td>\d+</td><td>2</td>", report)


@pytest.mark.slow
def test_a_learning_curve(project):
    study = yaml.safe_load((ROOT / "czsl/studies/learning-curve.yaml").read_text())
    study |= {"seeds": [0], "variants": {name: study["variants"][name] for name in ("one", "all")}}
    (project / "short.yaml").write_text(yaml.safe_dump(study))
    printed = project.commit().run("czsl", "study", "short.yaml", "-S", "methods=[probe]")
    assert printed.index("photos_per_pair=1") < printed.index("photos_per_pair=all")
    assert Image.open(project / "data/studies/short.png").width > 1000
