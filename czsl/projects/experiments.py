"""The results of DVC experiments, read from DVC's cache without touching the workspace."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from czsl.config import paths
from czsl.errors import CzslError, first_line, warn
from czsl.formats import migrations
from czsl.formats.artifacts import versioned
from czsl.projects import provenance


@contextmanager
def repository() -> Iterator[Any]:
    from dvc.exceptions import DvcException  # here, since stages run without DVC too
    from dvc.repo import Repo

    try:
        with Repo(str(paths.project_root())) as repo:
            yield repo
    except DvcException as error:
        raise CzslError(f"DVC: {first_line(error)}") from None


def finished(repo: Any, commit: str | None = None) -> dict[str, str]:
    """The revision of each experiment on a commit or the current one, by name, from the oldest."""
    found = {name: rev for listed in repo.experiments.ls(commit).values() for name, rev in listed}
    return dict(
        sorted(found.items(), key=lambda item: repo.scm.resolve_commit(item[1]).commit_time)
    )


def _latest(repo: Any, wanted: Callable[[str], bool]) -> dict[str, str]:
    """The wanted experiments of the nearest commit that has some, from the current one back."""
    every = repo.experiments.ls(all_commits=True)
    bases = {commit for commit, listed in every.items() if any(wanted(name) for name, _ in listed)}
    history = provenance.history() if bases else []
    newest = sorted(bases, key=lambda commit: -repo.scm.resolve_commit(commit).commit_time)
    for commit in [*filter(bases.__contains__, history), *newest][:1]:  # which may be rebased away
        if [commit] != history[:1]:
            warn(f"These experiments are of the commit {commit[:7]}, and not of the current one.")
        return {name: rev for name, rev in finished(repo, commit).items() if wanted(name)}
    return {}


def read(repo: Any, rev: str, file: str) -> dict[str, dict[str, Any]]:
    """The JSON file of that name in data/results/<method>, for each method of a revision."""
    from dvc.api import DVCFileSystem
    from dvc.scm import RevError, resolve_rev

    try:
        files = DVCFileSystem(repo.root_dir, rev=resolve_rev(repo.scm, rev))
        methods = yaml.safe_load(files.read_bytes(f"/{paths.PARAMS}"))["methods"]
        places = {method: f"/{(paths.RESULTS / method / file).as_posix()}" for method in methods}
        found = {method: versioned(files.read_bytes(at), at) for method, at in places.items()}
        is_results = file == "results.json"
        return {m: migrations.results(*own) if is_results else own[1] for m, own in found.items()}
    except RevError:
        raise CzslError(
            f"There is no experiment or commit {rev}. `dvc exp list` names them."
        ) from None
    except FileNotFoundError:
        raise CzslError(
            f"The results of {rev} are not in DVC's cache. Run it, or `dvc exp pull` it."
        ) from None


def kept(repo: Any, rev: str) -> bool:
    """Whether its results are still in DVC's cache, from which `dvc gc` deletes them."""
    try:
        read(repo, rev, "results.json")
    except CzslError:
        return False
    return True


def results(wanted: Callable[[str], bool]) -> list[dict[str, Any]]:
    """Every method's results.json, in each experiment whose name is wanted."""
    found: list[dict[str, Any]] = []
    with repository() as repo:
        for name, rev in _latest(repo, wanted).items():
            try:
                found += read(repo, rev, "results.json").values()
            except CzslError as error:
                warn(str(error).replace(rev, name))
    if not found:
        raise CzslError("There is no such experiment. Run `czsl study NAME` or `dvc exp run`.")
    return found


def fetch(rev: str, path: Path, target: Path) -> None:
    """Copy an output, as it was at a commit or in an experiment, from DVC's cache."""
    from dvc.api import DVCFileSystem
    from dvc.scm import RevError, resolve_rev

    with repository() as repo:
        inside = Path(os.path.relpath(path.resolve(), repo.root_dir)).as_posix()
        try:
            files = DVCFileSystem(repo.root_dir, rev=resolve_rev(repo.scm, rev))
            files.get(f"/{inside}", str(target), recursive=True)
        except (RevError, FileNotFoundError):
            raise CzslError(
                f"DVC's cache has no {path} for {rev}. Name a commit or an experiment that made it."
            ) from None
