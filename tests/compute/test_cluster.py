"""Stages as jobs of a real SLURM."""

import signal
import subprocess
import sys

import pytest
import slurm
from project import Project, assert_trained_alike, environment, stages_run
from samples import same

from czsl.compute import cluster
from czsl.config import params
from czsl.errors import CzslError

ADAPTERS = {"tuning": "adapters", "methods": ["cofad"], "cofad.train.lr": 1e-5}
TWO = {"compute.cluster": {"nodes": 2, "time": 10}}


@pytest.fixture(scope="module")
def conf():
    if not slurm.is_possible():
        pytest.skip("needs root, and SLURM's and MUNGE's daemons")
    with slurm.started() as path:
        yield path


@pytest.fixture
def ask(conf, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(conf))
    return lambda *command: subprocess.run(
        command, capture_output=True, text=True, check=True
    ).stdout.split()


def training(project):
    command = [sys.executable, "-m", "stages.train", "cofad"]
    log = (project / "printed").open("w")
    return subprocess.Popen(
        command,
        cwd=project.folder,
        env=environment(),
        stderr=log,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@pytest.mark.slow
def test_dvc_repro_on_two_nodes_gives_one_machines_figures(ask, toy_params, project, tmp_path):
    wide = Project(tmp_path / "it's 100% wide").set(toy_params | ADAPTERS | TWO).with_dvc()
    wide.run("dvc", "repro", "evaluate")
    [log] = wide.folder.glob("data/scratch/jobs/image_features-*.log")
    assert all(f"Process {i} of 2 has encoded 128" in log.read_text() for i in (1, 2))
    jobs = dict(
        job.split("=") for job in ask("squeue", "--noheader", "--states=all", "--format=%j=%D")
    )
    assert (jobs["czsl-train-cofad"], jobs["czsl-evaluate-cofad"]) == ("2", "1")
    assert same(wide.features(), project.set(ADAPTERS).fit("cofad").features())
    assert_trained_alike(wide, project, "cofad")
    assert wide.metrics("cofad") == project.metrics("cofad")
    assert stages_run(wide.set({"compute.cluster": None}).run("dvc", "repro", "evaluate")) == {
        "settings"
    }


@pytest.mark.slow
def test_a_job_resumes_after_a_requeue_a_time_limit_and_ctrl_c(ask, project, tmp_path):
    one = project.set(ADAPTERS | {"cofad.train.epochs": 30}).copy(tmp_path / "one")

    def once_it_has_saved(*command):
        earlier = {f.stat().st_mtime_ns for f in project.folder.glob("data/scratch/*/state")}
        slurm.until(
            lambda: (
                {f.stat().st_mtime_ns for f in project.folder.glob("data/scratch/*/state")}
                - earlier
            )
        )
        [job] = ask("squeue", "--noheader", "--format=%i")
        ask("scontrol", "suspend", job)  # so that it cannot finish meanwhile
        ask(*(word.format(job) for word in command))

    with training(project.set(TWO).stages()) as process:
        once_it_has_saved("kill", "-INT", str(process.pid))
    assert process.returncode == 130
    slurm.until(lambda: not ask("squeue", "--noheader"))
    with training(project) as process:
        once_it_has_saved("scontrol", "requeue", "{}")
        slurm.until(lambda: ask("squeue", "--noheader", "--format=%T") == ["PENDING"])
        once_it_has_saved("scontrol", "update", "JobId={}", "EndTime=now")
    printed = (project / "printed").read_text()
    assert process.returncode == 0 and printed.count("cofad resumes") == 3, printed
    assert "ended with TIMEOUT" in printed
    assert_trained_alike(project, one.stages("train cofad"), "cofad")


@pytest.mark.slow
def test_a_failed_job_shows_its_error_and_names_its_log(ask, project):
    project.set(TWO | {"cofad.attribute_weight": 1e300}).stages()
    printed = project.run("python", "-m", "stages.train", "cofad", ok=False)
    [log] = project.folder.glob("data/scratch/jobs/*.log")
    assert (
        "error: The loss of cofad is not finite" in printed
        and f"FAILED. Its log is {log}" in printed
    )
    with pytest.raises(CzslError, match=r"(?s)SLURM refuses.*invalid partition"):
        project.set({"compute.cluster": {"partition": "none"}}).stages("train cofad")


@pytest.mark.slow
def test_a_study_runs_experiments_at_once(ask, project):
    (project / "two.yaml").write_text("{seeds: [0, 1], variants: {short: {methods: [probe]}}}")
    project.set({"methods": ["probe"]}).with_dvc().run("dvc", "repro", "align", "clusters")
    project.set({"compute.cluster": {"nodes": 1}}).commit()
    assert "seeds: 2" in (table := project.run("czsl", "study", "two", "--jobs", 2))
    assert ask("squeue", "--noheader", "--states=all", "--format=%j").count("czsl-train-probe") == 2
    assert project.commit().run("czsl", "table", "two") == table


def test_without_sbatch_one_message_says_so(project, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(CzslError, match="has no `sbatch`"):
        project.set(TWO).stages("image_features")


def test_a_task_for_each_gpu_and_one_gpu_for_a_narrow_stage(tmp_path):
    text = (Project(tmp_path) / "params.yaml").read_text()
    own = "  cluster: {nodes: 2, gpus_per_node: 'a100:4', time: 4:00:00, exclusive: true}"
    (tmp_path / "params.yaml").write_text(text.replace("  cluster:", own))
    compute = params.load(tmp_path / "params.yaml").compute
    wide, narrow = (
        set(cluster._arguments(compute, tmp_path, "x", ("x",), w)) for w in (True, False)
    )
    assert {"--nodes=2", "--ntasks-per-node=4", "--gpus-per-node=a100:4"} <= wide
    assert {"--nodes=1", "--ntasks-per-node=1", "--gpus-per-node=a100:1"} <= narrow
    assert {"--time=4:00:00", "--exclusive", "--requeue"} <= wide & narrow
