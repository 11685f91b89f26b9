"""Running a study's experiments through DVC's own queue."""

import hashlib
import itertools
import os
import subprocess
import sys
from contextlib import suppress
from typing import Any

import psutil
import torch

from czsl.compute import processes
from czsl.config import params, paths
from czsl.errors import CzslError, bullets
from czsl.projects import experiments, provenance
from czsl.report import rendering, tables
from czsl.studies import definition, planning

SECONDS_BETWEEN_QUEUE_CHECKS = 20


def run(name: str, extra: list[str], jobs: int = 1, dry: bool = False) -> None:
    """Run a study, a named set of DVC experiments, and print its test results as a table.

    Experiments that already have results are skipped. `extra` has KEY=VALUE overrides for all of
    them, and `jobs` is how many run at once. The study's plots are saved too. With `dry`, only
    print how much time and memory the experiments would take.
    """
    from dvc.repo import lock_repo

    study = definition.load(name)
    params.load()
    with experiments.repository() as repo:
        if code := provenance.untracked_source():
            raise CzslError(
                f"Queued experiments see only files that git tracks. `git add`:{bullets(code)}"
            )
        planned = planning.without_misfits(planning.plan(study, extra))
        if dry:
            done = experiments.finished(repo)
            return _estimate({name: planned[name] for name in planned if name not in done})
        if jobs > 1:  # Two variants that start together would each train the models they share.
            planned = dict(sorted(planned.items()))  # by variant, and then by seed
        with lock_repo(repo):  # so that a second study stops before it changes the queue
            _fail_abandoned_experiments(repo.experiments.celery_queue)
            todo = _still_to_run(repo, planned)
            if todo:
                _enqueue(repo, todo)
    print(f"{len(todo)} of {len(planned)} experiments to run.", file=sys.stderr)
    if todo:
        compute = planning.params_with(next(iter(todo.values()))).compute
        _run_queue(set(todo), min(jobs, len(todo)), compute)
    with experiments.repository() as repo:
        done = experiments.finished(repo)
    if done.keys() & planned.keys():
        rows = study.rows(experiments.results(planned.__contains__))
        print(rendering.render(study.table(rows, "test"), "markdown"), end="")
        _save_plots(study, rows)
    if missing := [experiment for experiment in planned if experiment not in done]:
        raise CzslError(
            "These experiments have no results. Run the study again to retry them. If one ended "
            f"with an error, `dvc queue logs NAME` shows it:{bullets(missing)}"
        )


def _estimate(todo: dict[str, list[str]]) -> None:
    """Print how much time and memory the experiments that are still to run would take."""
    if not todo:
        return print("Every experiment of this study has been run.")
    from czsl.studies import estimating  # which imports the backbones' libraries

    estimating.print_estimate(todo)


def _save_plots(study: definition.Study, rows: list[tables.ResultRow]) -> None:
    """Save the rows' mean curves, and any learning curve, as PDF and PNG in data/studies."""
    from czsl.report import figures, learning_curve, mean_curves  # matplotlib is slow to import

    plots = {f"{study.name}-curves": mean_curves.draw(rows)}
    if study.plot:
        plots[study.name] = learning_curve.draw(rows, "test")
    for name, figure in plots.items():
        for suffix in ("pdf", "png"):
            figures.save(figure, paths.STUDIES / f"{name}.{suffix}")
        print(f"A plot is in {paths.STUDIES / name}.pdf and .png.", file=sys.stderr)


def _still_to_run(repo: Any, planned: dict[str, list[str]]) -> dict[str, list[str]]:
    """Return the planned experiments that have no results, and remove those that lost theirs."""
    done = experiments.finished(repo)
    lost = [
        name for name in planned if name in done and not experiments.has_cached_results(repo, name)
    ]
    if lost:
        repo.experiments.remove(lost)  # DVC would not run a name again
    return {name: planned[name] for name in planned if name not in done or name in lost}


def _fail_abandoned_experiments(queue: Any) -> None:
    """Mark the running experiments as failed if their workers have all died, as in a power cut.

    DVC would wait for them forever. `dvc queue kill` marks them too, but first signals their
    process ids, which after a reboot may belong to other programs.
    """
    if not _has_live_worker(queue):
        for result, _entry in queue._iter_active_tasks():
            queue.celery.backend.mark_as_failure(result.id, None)


def _has_live_worker(queue: Any) -> bool:
    """Return whether a process on this machine has the name that DVC gives this queue's workers.

    Asking the workers is no use, since one that is finishing its last experiment does not answer.
    The name may stand inside a word, as Celery retitles its process if setproctitle is there.
    """
    name = f"dvc-exp-{hashlib.sha256(queue.wdir.encode()).hexdigest()[:6]}-"
    commands = (process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"]))
    return any(name in word for command in commands for word in command)


def _enqueue(repo: Any, todo: dict[str, list[str]]) -> None:
    """Queue the experiments on the current commit. Raise if others wait, since they would run."""
    from dvc.repo.experiments.queue.remove import remove_tasks

    queue = repo.experiments.celery_queue
    waiting = [entry.name or entry.stash_rev[:7] for entry in queue.iter_queued()]
    if others := [name for name in waiting if name not in todo]:
        raise CzslError(
            "DVC has one queue, so the study would also run these experiments. First run them with "
            f"`dvc exp run --run-all`, or drop them with `dvc queue remove NAME`:{bullets(others)}"
        )
    if waiting:  # each keeps the commit that it was queued on
        queue.clear(queued=True)
    # An earlier attempt would pass for the new one in `dvc queue logs` and `czsl table`.
    remove_tasks(queue, [run.entry for run in queue.iter_failed() if run.entry.name in todo])
    active = {entry.name for entry in queue.iter_active()}  # DVC's workers outlive a terminal
    for name, overrides in todo.items():
        if name not in active:
            repo.experiments.run(queue=True, name=name, params=overrides)


def _run_queue(names: set[str], jobs: int, compute: params.Compute) -> None:
    """Run the queued experiments, `jobs` at a time. On Ctrl-C, stop those in `names`."""
    env = os.environ | {processes.SLOTS: "" if jobs == 1 else gpu_slots(jobs, compute)}
    try:
        _run_all(jobs, env)
    except KeyboardInterrupt:  # DVC's workers would go on in the background, and their jobs too
        with experiments.repository() as repo:
            queue = repo.experiments.celery_queue
            queue.shutdown()
            queue.remove([entry.name for entry in queue.iter_queued() if entry.name in names])
            queue.kill([entry.stash_rev for entry in queue.iter_active() if entry.name in names])
        raise


def _run_all(jobs: int, env: dict[str, str]) -> None:
    """Run `dvc exp run --run-all` until the queue is empty, and replace its workers if all quit.

    DVC would wait forever for an experiment that was removed from the queue or whose worker died.
    A worker also quits after its current experiment if it reads a half-written message:
    https://github.com/treeverse/dvc/issues/10428. The queue must be idle at two checks in a row,
    since it also is for a moment between experiments.
    """
    dvc = [sys.executable, "-m", "dvc"]
    run_all = [*dvc, "exp", "run", "--run-all", f"--jobs={jobs}"]
    start_workers = [*dvc, "queue", "start", f"--jobs={jobs}"]
    with subprocess.Popen(run_all, stdout=sys.stderr, env=env) as process:
        try:
            idle_checks = 0
            while not _ends_within(process, SECONDS_BETWEEN_QUEUE_CHECKS):
                waiting = _waiting_in_idle_queue()
                idle_checks = 0 if waiting is None else idle_checks + 1
                if idle_checks == 2:
                    if waiting == 0:
                        break
                    subprocess.run(start_workers, stdout=sys.stderr, env=env)
                    idle_checks = 0
        finally:
            process.kill()


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    """Wait at most `seconds` for a process, and return whether it has ended."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def _waiting_in_idle_queue() -> int | None:
    """Return how many experiments wait in DVC's queue, or None if one may be running.

    Those whose workers have died are first marked as failed.
    """
    with suppress(CzslError, OSError), experiments.repository() as repo:
        queue = repo.experiments.celery_queue
        _fail_abandoned_experiments(queue)
        waiting = len(list(queue.iter_queued()))
        if not any(queue.iter_active()):
            return waiting
    return None


def gpu_slots(jobs: int, compute: params.Compute) -> str:
    """Return the GPUs for each of the experiments that run at once, as in "0,1;2,3".

    Each gets GPUs of its own, as long as there are enough. Return "" on a cluster, on the CPU, or
    if there are too few GPUs for even one experiment.
    """
    count = torch.cuda.device_count()
    size = compute.processes
    if compute.cluster or compute.device == "cpu" or count < size:
        return ""
    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")
    groups = [",".join(names[i : i + size]) for i in range(0, count - size + 1, size)]
    return ";".join(itertools.islice(itertools.cycle(groups), jobs))
