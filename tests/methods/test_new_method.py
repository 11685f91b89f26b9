"""A researcher adds a method, as docs/adding-a-method.md says."""

import re
import shutil
import sys

import pytest
from project import ROOT, Project, run, stages_run

from czsl import methods
from czsl.errors import CzslError
from czsl.formats.artifacts import read_arrays

MANUAL = (ROOT / "docs/adding-a-method.md").read_text()
CODE, BLOCK = (re.search(f"```{kind}\n(.*?)```", MANUAL, re.S)[1] for kind in ("python", "yaml"))


@pytest.fixture
def add(project, monkeypatch):
    """Add the method `added` to the project. This process forgets it afterwards."""
    monkeypatch.setattr(methods, "__path__", list(methods.__path__))
    monkeypatch.setattr(sys, "path", list(sys.path))
    (project / "methods").mkdir()
    yield (project / "methods/added.py").write_text
    sys.modules.pop("czsl.methods.added", None)


def test_a_missing_block_is_explained(project, add):
    add(CODE)
    with pytest.raises(CzslError, match=r"add the line `added: \{\}`"):
        project.set({"methods": ["added"]}).stages()


def test_the_example_learns_with_an_empty_block(project, add):
    add(CODE)
    curve = project.fit("added").json("data/results/added/results.json")["training"]
    assert sum(curve[-1]["losses"].values()) < sum(curve[0]["losses"].values()) / 2


def test_a_method_gets_the_inputs_that_its_params_make(project, add):
    hook = (
        "    def make_inputs(self, vocabulary, prompts, seed):\n        return {'k': prompts[:3]}\n"
    )
    add(CODE.replace("\n\nclass Mine(", f"\n{hook}\n\nclass Mine("))
    project.set({"added.train.epochs": 1}).fit("added")
    assert len(read_arrays(project / "data/models/added/fixed.safetensors")["inputs/k"]) == 3


def test_a_method_gets_cofads_clusters_as_the_manual_says(project, add):
    declaration = re.search(r"`(class MineParams\(Clustering.*?)`", MANUAL)[1]
    code = CODE.replace("class MineParams(MethodParams)", declaration)
    check = "        assert task.inputs['memberships'].shape == (8, 3)\n        self.head ="
    add(
        "from czsl.graph.clustering import Clustering\n"
        + code.replace("        self.head =", check)
    )
    project.set({"added.train.epochs": 1, "added.eta": 3}).fit("added")


def test_parameters_that_nothing_trains_are_refused(project, add):
    add(CODE.replace("train: Training = Training()", "pass"))
    with pytest.raises(CzslError, match="added has parameters, but nothing would train them"):
        project.fit("added")


@pytest.mark.parametrize("ending", ["", "METHOD = MineParams", "METHOD = 'Mine'"])
def test_a_file_that_names_no_method_is_explained(project, add, ending):
    add(CODE.replace("METHOD = Mine", ending))
    with pytest.raises(CzslError, match=r"added\.py should end with `METHOD = `"):
        project.fit("added")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("    Params = MineParams\n", "", "added has a `train` block, but takes no steps"),
        ('("attributes", "objects")', '("attribute", "object")', "branches can be attributes"),
        ("text), pairs)", "text), pairs[1:])", "scorer should give"),
        ("def scorer", "def score", "Mine needs a `scorer"),
    ],
)
def test_a_likely_mistake_is_explained(project, add, old, new, message):
    add(CODE.replace(old, new))
    with pytest.raises(CzslError, match=message):
        project.set({"added.train.epochs": 1}).fit("added")


def test_a_draft_that_is_not_listed_stops_nothing(project, add):
    add("import a_package_that_is_missing")
    assert project.set({"methods": ["baseline"]}).fit("baseline").metrics("baseline")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("task.dim)\n", "task.dim)\n        self.idle = nn.Linear(1, 1)\n", "reaches method.idle"),
        ("(images.embedding)", "(images.embedding - images.embedding.mean(0))", "of its batch"),
        ("task.dim)\n", "task.dim)\n        self.scale = random.uniform(9, 99)\n", "a saved copy"),
    ],
)
def test_the_shared_checks_find_a_fault(project, add, old, new, message):
    add(f"import random\n{CODE.replace(old, new)}")
    assert message in project.run("czsl", "check-method", "added", ok=False)


def test_a_name_that_czsl_has_is_refused(project, add):
    (project / "methods/cofad.py").write_text(CODE)
    with pytest.raises(CzslError, match="are methods of one name"):
        project.stages()


def test_the_example_in_a_project_of_ones_own(toy_params, photos, tmp_path):
    run("czsl", "init", tmp_path / "mine")
    project = Project(tmp_path / "mine")
    with (project / "params.yaml").open("a") as file:
        file.write(BLOCK)
    (project / "methods/_width.py").write_text("SCALE = 1")
    (project / "methods/mine.py").write_text(f"from methods._width import SCALE\n{CODE}")
    assert project.run("czsl", "check-method", "mine").count("passed") == 3

    settings = "-Smethods=[baseline,mine]", "-Smine.train.lr=0.01"
    project.set(toy_params).commit().run("dvc", "exp", "run", *settings)
    result = project.json("data/results/mine/results.json")
    assert result["settings"]["params"]["train"]["lr"] == 0.01
    assert result["metrics"]["val"]["closed"]["auc"] > 20
    model, photo = project / "data/models/mine", photos / "images/001.png"
    assert "red" in run("czsl", "predict", model, photo, cwd=tmp_path)
    (project / "methods/_width.py").write_text("SCALE = 2")
    assert stages_run(project.run("dvc", "repro")) == {
        "fingerprint",
        "configure@mine",
        "train@mine",
        "evaluate@mine",
        "report",
    }


@pytest.mark.slow
def test_in_a_clone_the_shared_tests_find_the_example(prepared, tmp_path):
    project, name = Project(tmp_path).with_source(), "from_the_manual"
    with (project / "params.yaml").open("a") as file:
        file.write(BLOCK.replace("mine:", f"{name}:"))
    (project / f"czsl/methods/{name}.py").write_text(CODE)
    shutil.copytree(ROOT / "tests", project / "tests")
    shutil.copy(ROOT / "pyproject.toml", project.folder)
    chosen = "tests/test_every_method.py", "tests/config", "-k", name
    chosen += (f"--basetemp={prepared.folder.parent / 'nested'}",)  # beside what is built already
    output = project.run("python", "-m", "pytest", "--verbose", *chosen)
    assert len(re.findall(rf"{name}-\w+.* PASSED", output)) == 9  # three tests in three modes
    project.run("ruff", "check", "czsl/methods")
