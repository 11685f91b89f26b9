"""A researcher adds a method, as docs/adding-a-method.md says."""

import re
import shutil
import sys

import pytest
from project import ROOT, Project, stages_run

from czsl import methods, params
from czsl.errors import CzslError

MANUAL = (ROOT / "docs/adding-a-method.md").read_text()
CODE, BLOCK = (re.search(f"```{kind}\n(.*?)```", MANUAL, re.S)[1] for kind in ("python", "yaml"))


@pytest.fixture
def add(tmp_path, monkeypatch):
    """Add the method `added`, in this process alone."""

    def write(code):
        (tmp_path / "added.py").write_text(code)
        names = [*params.method_names(), "added"]
        monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(tmp_path)])
        for module in (methods, params):
            monkeypatch.setattr(module, "method_names", lambda: names)

    yield write
    sys.modules.pop("czsl.methods.added", None)


def test_the_example_learns_with_no_block(project, add):
    add(CODE)
    curve = project.fit("added").json("data/results/added/results.json")["training"]
    assert sum(curve[-1]["losses"].values()) < sum(curve[0]["losses"].values()) / 2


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
        ("def scorer", "def score", "Mine needs a `scorer`"),
    ],
)
def test_a_likely_mistake_is_explained(project, add, old, new, message):
    add(CODE.replace(old, new))
    with pytest.raises(CzslError, match=message):
        project.set({"added.train.epochs": 1}).fit("added")


def test_a_draft_that_is_not_listed_stops_nothing(project, add):
    add("import a_package_that_is_missing")
    assert project.set({"methods": ["baseline"]}).fit("baseline").metrics("baseline")


@pytest.mark.slow
def test_the_example_runs_through_dvc_and_the_shared_tests_find_it(toy_params, tmp_path):
    project, name = Project(tmp_path), "from_the_manual"
    with (project / "params.yaml").open("a") as file:
        file.write(BLOCK.replace("mine:", f"{name}:"))
    project.with_dvc()
    (project / f"czsl/methods/{name}.py").write_text(CODE)
    shutil.copytree(ROOT / "tests", project / "tests")
    shutil.copy(ROOT / "pyproject.toml", project.folder)
    chosen = "tests/test_every_method.py", "tests/test_params.py", "-k", f"{name} or test_params"
    output = project.run("python", "-m", "pytest", "--verbose", *chosen)
    assert len(re.findall(rf"{name}-\w+.* PASSED", output)) == 9  # three tests in three modes
    project.run("ruff", "check", "czsl/methods")

    settings = f"-Smethods=[{name}]", f"-S{name}.train.lr=0.01"
    output = project.set(toy_params).commit().run("dvc", "exp", "run", *settings)
    assert f"train@{name}" in stages_run(output)
    result = project.json(f"data/results/{name}/results.json")
    assert result["settings"]["params"]["train"]["lr"] == 0.01
    assert result["metrics"]["val"]["closed"]["auc"] > 20
