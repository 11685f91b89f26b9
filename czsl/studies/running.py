"""A study's experiments, through DVC's own queue."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch

from czsl.compute import processes
from czsl.config import params, paths
from czsl.config.schema import read_yaml
from czsl.errors import CzslError, bullets
from czsl.formats import artifacts
from czsl.graph import feasibility_file
from czsl.pipeline import code_hashes, external_inputs, settings
from czsl.projects import experiments, provenance
from czsl.report import rendering, tables
from czsl.studies import definition


def run(name: str, extra: list[str], jobs: int = 1) -> None:
    """Run those of the experiments that have not been run on this code, data and params."""
    study = definition.load(name)
    params.load()
    with experiments.repository() as repo:
        untracked = repo.scm.untracked_files()
        if code := [file for file in untracked if Path(file).parts[0] in provenance.SOURCE]:
            raise CzslError(
                f"Queued experiments see only files that git tracks. `git add`:{bullets(code)}"
            )
        planned, done = plan(study, extra), experiments.finished(repo)
        if lost := [name for name in planned if name in done and not experiments.kept(repo, name)]:
            repo.experiments.remove(lost)  # DVC would not run a name again
            done = experiments.finished(repo)
        todo = {name: planned[name] for name in planned if name not in done}
        waiting = {entry.name for entry in repo.experiments.celery_queue.iter_queued()}
        for experiment, overrides in todo.items():
            if experiment not in waiting:
                repo.experiments.run(queue=True, name=experiment, params=overrides)
    print(f"{len(todo)} of {len(planned)} experiments to run.", file=sys.stderr)
    if todo:
        _run_queue(min(jobs, len(todo)), _params(next(iter(todo.values()))).compute)
    with experiments.repository() as repo:
        done = experiments.finished(repo)
    if failed := [experiment for experiment in planned if experiment not in done]:
        raise CzslError(
            f"These experiments failed; `dvc queue logs NAME` says why:{bullets(failed)}"
        )
    rows = tables.group(experiments.results(planned.__contains__))
    print(rendering.render(study.table(rows, "test"), "markdown"), end="")
    if study.plot:
        from czsl.report import figures, learning_curve  # matplotlib is slow to import

        path = paths.STUDIES / f"{study.name}.png"
        figures.save_png(learning_curve.draw(rows, "test"), path)
        print(f"The plot is {path}.", file=sys.stderr)


def _run_queue(jobs: int, compute: params.Compute) -> None:
    dvc, slots = [sys.executable, "-m", "dvc"], "" if jobs == 1 else gpu_slots(jobs, compute)
    env = os.environ | {processes.SLOTS: slots}
    try:
        subprocess.run(
            [*dvc, "exp", "run", "--run-all", f"--jobs={jobs}"], stdout=sys.stderr, env=env
        )
    except KeyboardInterrupt:  # DVC's workers would go on in the background, and their jobs too
        with experiments.repository() as repo:
            (queue := repo.experiments.celery_queue).shutdown()
            queue.kill([entry.stash_rev for entry in queue.iter_active()])  # as Ctrl-C does
        raise


def gpu_slots(jobs: int, compute: params.Compute) -> str:
    """Each experiment gets GPUs of its own, as long as there are enough."""
    count, size = torch.cuda.device_count(), compute.processes
    if compute.cluster or compute.device == "cpu" or count < size:
        return ""
    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")
    groups = [",".join(names[i : i + size]) for i in range(0, count - size + 1, size)]
    return ";".join(itertools.islice(itertools.cycle(groups), jobs))


def plan(study: definition.Study, extra: list[str]) -> dict[str, list[str]]:
    """Each experiment's name and its overrides, all validated before any is queued."""
    planned, files = {}, dict[Any, Any]()
    _state.cache_clear()
    chosen = any(setting.lstrip("+").startswith("dataset=") for setting in extra)
    for dataset in [None] if chosen or not study.datasets else study.datasets:
        shared = _overrides(study.params | ({"dataset": dataset} if dataset else {}))
        for seed, (variant, own) in itertools.product(study.seeds, study.variants.items()):
            # A study's table is of the papers' protocol, in which a refitted model has no part.
            overrides = [*shared, *extra, *_overrides({**own, "seed": seed, "refit": []})]
            planned[study.experiment(variant, seed, _fingerprint(overrides, files))] = overrides
    return planned


def _overrides(values: dict[str, Any]) -> list[str]:
    """KEY=VALUE in the syntax of `dvc exp run -S`, from dotted or nested keys."""
    flat = tables.flatten(values).items()
    return [f"{key}={json.dumps(value, ensure_ascii=False, default=str)}" for key, value in flat]


def _params(overrides: list[str]) -> params.Params:
    with _applied(overrides) as path:
        return params.load(path)


@contextmanager
def _applied(overrides: list[str]) -> Iterator[Path]:
    """A checked copy of params.yaml."""
    from dvc.utils.hydra import apply_overrides

    with tempfile.TemporaryDirectory() as folder:
        path = Path(shutil.copy(paths.PARAMS, folder))
        try:
            apply_overrides(path, overrides)
            settings.resolve_all(path)
        except Exception as error:  # DVC wraps the errors of Hydra, which name the key
            cause = str(error.__cause__ or error).replace(str(path), str(paths.PARAMS))
            raise CzslError(f"With {' '.join(overrides)}: {cause}") from None
        yield path


def _fingerprint(overrides: list[str], files: dict[Any, Any]) -> str:
    """Of the experiment's params and code, and of the user's files, whose hashes `files` keeps."""
    with _applied(overrides) as path:
        p, content = params.load(path), read_yaml(path)
    content["compute"] = p.compute.model_dump(include={"device", "precision", "deterministic"})
    if (key := (external_inputs.folder(p), p.backbone_name)) not in files:
        surveys = external_inputs.photos(key[0]), external_inputs.weights(key[1])
        files[key] = [survey and survey.hash for survey in surveys]
    given = feasibility_file.identity(feasibility_file.locate(p))
    return artifacts.fingerprint(content, _state(Path.cwd(), tuple(p.methods)), files[key], given)


@cache
def _state(root: Path, methods: tuple[str, ...]) -> str:
    return artifacts.fingerprint(code_hashes.stages(methods), read_yaml(root / "dvc.yaml"))
