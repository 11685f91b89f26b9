"""czsl installed outside the checkout, and the project that `czsl init` makes from it."""

import shutil
import sys
import sysconfig

import pytest
import yaml
from project import ROOT, Project, environment, run, stages_run

import czsl
from czsl.projects import scaffold


def test_init_never_overwrites(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    assert "params.yaml" in run("czsl", "init", tmp_path, ok=False)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        ("params.yaml", "mine")
    ]


def test_nothing_in_a_project_or_in_a_message_points_to_the_manuals_folder():
    sources = [
        file.read_text() for name in ("czsl", "stages") for file in (ROOT / name).rglob("*.py")
    ]
    assert not [text for text in (*sources, *scaffold.files().values()) if "docs/" in text]


def test_make_repro_works_where_the_path_has_a_space(tmp_path):
    clone = tmp_path / "my clone's folder"
    (clone / ".venv").mkdir(parents=True)
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy2(ROOT / name, clone)
    (clone / ".venv/bin").symlink_to(sysconfig.get_path("scripts"))
    (clone / ".venv/installed").touch()
    shutil.copytree(ROOT / ".dvc", clone / ".dvc", ignore=shutil.ignore_patterns("cache", "tmp"))
    (clone / ".gitignore").write_text(".venv")
    (clone / "dvc.yaml").write_text("stages: {where: {cmd: command -v python > found}}")
    run("make", "repro", cwd=clone, MAKEFLAGS="", VENV=".venv")
    assert (clone / "found").read_text() == f"{clone}/.venv/bin/python\n"


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_package_makes_a_working_project(route, toy_params, tmp_path):
    source = Project(tmp_path / "source").with_source().with_dvc()
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source.folder)
    requirement = f"git+{source.commit().folder.as_uri()}"
    if route == "wheel":
        source.run(sys.executable, "-m", "build")
        [requirement] = (source / "dist").glob("*.whl")

    # A new environment that borrows this one's libraries, but not its czsl.
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python, [site] = tmp_path / "venv/bin/python", tmp_path.glob("venv/lib/*/site-packages")
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        requirement,
        PYTHONPATH="",
    )
    assert sorted(path.name.split("-")[0] for path in site.iterdir()) == ["czsl", "czsl", "stages"]
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source.folder)

    path = {"PATH": f"{python.parent}:{environment()['PATH']}", "PYTHONPATH": ""}
    run(python.with_name("czsl"), "init", tmp_path / "my project", cwd=tmp_path, **path)
    project = Project(tmp_path / "my project")
    assert project.run("git", "status", "--porcelain") == ""
    assert yaml.safe_load((project / "dvc.yaml").read_text()) == yaml.safe_load(
        (ROOT / "dvc.yaml").read_text()
    )
    assert project.run("git", "ls-files", "*.py") == ""
    assert project.run("czsl", "--version", **path) == f"czsl {czsl.__version__}\n"
    project.set({**toy_params, "methods": ["cofad"]}).run("dvc", "repro", **path)
    output = project.commit().run("dvc", "exp", "run", "-S", "cofad.eta=2", **path)
    assert "train@cofad" in stages_run(output)
    assert "metrics/cofad.json" in project.run("dvc", "metrics", "diff", **path)
