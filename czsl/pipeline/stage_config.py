"""A stage's params, and its checks that DVC will record its result under the right inputs.

`--downstream` and `--single-item` skip earlier stages, and a file can be edited during a long run.
Either could leave a result under params, code or photos that did not make it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from string import Template
from typing import Any, NamedTuple

from czsl.config import params, paths
from czsl.config.schema import read_yaml
from czsl.errors import CzslError
from czsl.formats.artifacts import read_json
from czsl.pipeline.code_hashes import CodeHasher


class StageConfig(NamedTuple):
    """What a stage runs with."""

    params: params.Params
    code: str  # the hash of its code
    files: str | None  # the hash of the photos or other files that it reads and DVC cannot watch


class FileHashes(NamedTuple):
    """Two hashes of a set of files."""

    content: str
    stamp: str  # also changes when a file is changed and then put back


@contextmanager
def running(stage: str, method: str | None = None) -> Iterator[StageConfig]:
    """Wrap a DVC stage's work, and yield its params and the hashes of its code and input files.

    Raise at the start if the code has changed since the `fingerprint` stage hashed it. Raise at the
    end if one of the stage's params was edited meanwhile, since DVC would record the result under
    the new value.
    """
    config = params.load()
    before = _declared_params(stage, method)
    recorded = read_json(paths.fingerprint(stage, method))
    require_current(recorded["code"] == CodeHasher().of_stage(stage, method), "code", "fingerprint")
    yield StageConfig(config, recorded["code"], recorded.get("files"))
    require_current(_declared_params(stage, method) == before, "params", stage)


@contextmanager
def watching(
    what: str, recorded: str | None, hash_files: Callable[[], FileHashes | None]
) -> Iterator[None]:
    """Raise if input files have changed before the `with` block starts, or change during it.

    `hash_files` hashes them, or returns None if they are absent, which is allowed. `recorded` is
    the content hash expected at the start, and `what` names the files in the error.
    """
    before = hash_files()
    require_current(before is None or before.content == recorded, what, "fingerprint")
    yield
    require_current(hash_files() == before, what, "fingerprint")


def require_current(is_current: bool, what: str, earlier_stage: str) -> None:
    """Raise an error that tells the user to rerun the pipeline, unless `is_current` is true.

    The message says that `what`, such as "params", changed after `earlier_stage` read it.
    """
    if not is_current:
        raise CzslError(
            f"There was a change to the {what} since the {earlier_stage} stage read them, so a "
            "result would not belong to its inputs. Run `dvc repro`, or `dvc exp run` without "
            "--downstream and --single-item."
        )


def _declared_params(stage: str, method: str | None) -> list[Any]:
    """Return the present values of the params that dvc.yaml lists for the stage."""
    if not paths.PIPELINE.is_file():
        return []
    definition = read_yaml(paths.PIPELINE)["stages"].get(stage, {})
    content = read_yaml(paths.PARAMS)
    values = []
    for key in definition.get("do", definition).get("params", []):
        value = content
        for name in Template(str(key)).safe_substitute(content, item=method).split("."):
            value = value.get(name) if isinstance(value, dict) else None
        values.append(value)
    return values
