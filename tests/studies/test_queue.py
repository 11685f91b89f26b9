"""A study in DVC's queue: beside other work, and when a worker quits or dies."""

import contextlib
import os
import signal

import pytest
from slurm_cluster import until

from czsl.errors import CzslError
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
    with contextlib.chdir(project.folder), experiments.repository() as repo, repo.lock:
        assert "lock" in project.run("czsl", "study", "one", ok=False)
        assert len(list(repo.experiments.celery_queue.iter_queued())) == 1
    table = project.commit().run("czsl", "study", "one")
    assert "probe" in table

    # DVC holds this lock for as long as a study or an experiment runs.
    with contextlib.chdir(project.folder), experiments.repository() as repo, repo.lock:
        assert project.run("czsl", "table", "one") == table
        [name] = experiments.finished(repo)
        experiments.fetch(name, project / "data/models/probe", tmp_path / "fetched")
    assert (tmp_path / "fetched/model.json").is_file()


@pytest.mark.slow
def test_a_study_goes_on_when_dvcs_worker_quits(prepared, tmp_path):
    project = prepared.copy(tmp_path / "project").set({"methods": ["probe"]}).with_dvc()
    (project / "two.yaml").write_text("{seeds: [0, 1], variants: {only: {}}}")
    queue = project / ".dvc/tmp/exps"
    with project.started("czsl", "study", "two", timeout=600) as study:
        until(lambda: list(queue.glob("run/*/*.pid")))
        worker = queue / "celery/dvc-exp-worker-1.pid"
        first_worker = worker.read_text()
        os.kill(int(first_worker), signal.SIGTERM)  # it finishes its experiment, as after its fault
    assert study.returncode == 0, (project / "printed").read_text()
    assert worker.read_text() != first_worker
    with contextlib.chdir(project.folder), experiments.repository() as repo:
        assert len(experiments.finished(repo)) == 2


@pytest.mark.slow
def test_a_study_runs_an_experiment_again_only_once_its_worker_has_died(prepared, tmp_path):
    project = prepared.copy(tmp_path / "project").set({"methods": ["probe"]}).with_dvc()
    (project / "one.yaml").write_text("{seeds: [0], variants: {only: {}}}")
    with project.started("czsl", "study", "one") as study:
        until(lambda: list(project.folder.glob(".dvc/tmp/exps/run/*/*.pid")))
        os.killpg(study.pid, signal.SIGKILL)
    with contextlib.chdir(project.folder), experiments.repository() as repo:
        queue = repo.experiments.celery_queue
        [entry] = queue.iter_active()
        experiment = queue.proc[entry.stash_rev].pid
        os.kill(experiment, signal.SIGSTOP)  # so that it cannot finish meanwhile
        try:
            running._fail_abandoned_experiments(queue)
            assert list(queue.iter_active()) == [entry]
        finally:
            os.killpg(os.getpgid(experiment), signal.SIGKILL)  # with its worker
    with project.started("czsl", "study", "one") as study:
        pass
    assert study.returncode == 0, (project / "printed").read_text()
    assert "probe" in project.run("czsl", "table", "one")
    assert "Failed" not in project.run("dvc", "queue", "status")


@pytest.mark.slow
def test_a_study_ends_although_an_experiment_is_killed_and_another_removed(prepared, tmp_path):
    project = prepared.copy(tmp_path / "project").set({"methods": ["probe"]}).with_dvc()
    (project / "three.yaml").write_text("{seeds: [0, 1, 2], variants: {only: {}}}")
    with project.started("czsl", "study", "three", timeout=600) as study:
        until(lambda: list(project.folder.glob(".dvc/tmp/exps/run/*/*.pid")))
        with contextlib.chdir(project.folder), experiments.repository() as repo:
            queue = repo.experiments.celery_queue
            [killed] = queue.iter_active()
            os.killpg(os.getpgid(queue.proc[killed.stash_rev].pid), signal.SIGKILL)
            kept, removed = queue.iter_queued()
        project.run("dvc", "queue", "remove", removed.name)
    assert study.returncode == 1
    complaint = (project / "printed").read_text().partition("have no results")[2]
    assert killed.name in complaint and removed.name in complaint and kept.name not in complaint
    assert "probe" in project.run("czsl", "table", "three")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("jobs", "order"), [(1, ["a.0", "b.0", "a.1", "b.1"]), (2, ["a.0", "a.1", "b.0", "b.1"])]
)
def test_experiments_that_start_together_have_different_seeds(
    prepared, tmp_path, monkeypatch, jobs, order
):
    project = prepared.copy(tmp_path / "project").set({"methods": ["probe"]}).with_dvc()
    (project / "s.yaml").write_text("{seeds: [0, 1], variants: {a: {}, b: {evaluation.top_k: 2}}}")
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(running, "_run_queue", lambda *_: None)
    with pytest.raises(CzslError, match="no results"):
        running.run("s", [], jobs)
    with experiments.repository() as repo:
        queued = [entry.name.split(".") for entry in repo.experiments.celery_queue.iter_queued()]
    assert [f"{variant}.{seed}" for _, variant, seed, _ in queued] == order
