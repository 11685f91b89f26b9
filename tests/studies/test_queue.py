"""A study beside other work in DVC's queue, in a project inside a larger git repository."""

import contextlib

import pytest

from czsl.projects import experiments
from czsl.studies import running


@pytest.mark.slow
def test_a_study_runs_its_own_experiments_on_the_current_commit(prepared, tmp_path, monkeypatch):
    project = prepared.copy(tmp_path / "research/czsl").set({"methods": ["probe"]}).with_dvc()
    (project / ".git").rename(tmp_path / ".git")
    (project / "one.yaml").write_text("{seeds: [0], variants: {only: {}}}")
    project.commit().run("dvc", "exp", "run", "--queue", "--name", "mine", "-S", "seed=7")
    assert "one queue" in (refusal := project.run("czsl", "study", "one", ok=False))
    assert "mine" in refusal and "mine" in project.run("dvc", "queue", "status")
    project.run("dvc", "queue", "remove", "mine")

    def killed(*_):
        raise SystemExit

    monkeypatch.setattr(running, "_run_queue", killed)
    with contextlib.chdir(project.folder), pytest.raises(SystemExit):
        running.run("one", [])
    table = project.commit().run("czsl", "study", "one")
    assert "probe" in table and project.run("czsl", "table", "one") == table

    with contextlib.chdir(project.folder):
        with experiments.repository() as repo:
            [name] = experiments.finished(repo)
        experiments.fetch(name, project / "data/models/probe", tmp_path / "fetched")
    assert (tmp_path / "fetched/model.json").is_file()
