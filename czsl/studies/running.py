"""A study's experiments, through DVC's own queue."""

import itertools
import json
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from czsl.config import params, paths
from czsl.config.schema import read_yaml
from czsl.errors import CzslError, bullets
from czsl.formats import artifacts
from czsl.graph import feasibility_file
from czsl.pipeline import code_hashes, outside, settings
from czsl.projects import experiments, provenance
from czsl.report import rendering, tables
from czsl.studies import definition


def run(name: str, extra: list[str]) -> None:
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
        subprocess.run([sys.executable, "-m", "dvc", "exp", "run", "--run-all"], stdout=sys.stderr)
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


def plan(study: definition.Study, extra: list[str]) -> dict[str, list[str]]:
    """Each experiment's name and its overrides, all validated before any is queued."""
    planned, files = {}, dict[Any, Any]()
    _state.cache_clear()
    chosen = any(setting.lstrip("+").startswith("dataset=") for setting in extra)
    for dataset in [None] if chosen or not study.datasets else study.datasets:
        shared = _overrides(study.params | ({"dataset": dataset} if dataset else {}))
        for seed, (variant, own) in itertools.product(study.seeds, study.variants.items()):
            # A study is for figures, which a refitted model has none of.
            overrides = [*shared, *extra, *_overrides({**own, "seed": seed, "refit": []})]
            planned[study.experiment(variant, seed, _fingerprint(overrides, files))] = overrides
    return planned


def _overrides(values: dict[str, Any]) -> list[str]:
    """KEY=VALUE in the syntax of `dvc exp run -S`, from dotted or nested keys."""
    flat = tables.flatten(values).items()
    return [f"{key}={json.dumps(value, ensure_ascii=False, default=str)}" for key, value in flat]


def _fingerprint(overrides: list[str], files: dict[Any, Any]) -> str:
    """Of the experiment's params and code, and of the user's files, whose hashes `files` keeps."""
    from dvc.utils.hydra import apply_overrides

    with tempfile.TemporaryDirectory() as folder:
        path = Path(shutil.copy(paths.PARAMS, folder))
        try:
            apply_overrides(path, overrides)
            settings.resolve_all(path)
        except Exception as error:  # DVC wraps the errors of Hydra, which name the key
            cause = str(error.__cause__ or error).replace(str(path), str(paths.PARAMS))
            raise CzslError(f"With {' '.join(overrides)}: {cause}") from None
        p = params.load(path)
        state = _state(Path.cwd(), tuple(p.methods))
        if (key := (outside.folder(p), p.backbone_name)) not in files:
            surveys = outside.photos(key[0]), outside.weights(key[1])
            files[key] = [survey and survey.hash for survey in surveys]
        given = feasibility_file.identity(feasibility_file.locate(p))
        return artifacts.fingerprint(read_yaml(path), state, files[key], given)


@cache
def _state(root: Path, methods: tuple[str, ...]) -> str:
    return artifacts.fingerprint(code_hashes.stages(methods), read_yaml(root / "dvc.yaml"))
