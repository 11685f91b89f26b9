"""A stage's check that what it reads is what DVC will cache it under.

DVC knows the code and the user's files only through the file that `settings` wrote for the stage,
and it records the params when the stage has ended.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from czsl import code_hashes, params, paths
from czsl.artifacts import fingerprint, read_json
from czsl.errors import CzslError, listed

STAMP = "stamp"  # of files' dates, which differ between machines and so are never recorded

# What a stage reads besides its deps, under the names by which a message calls it. None is absent.
Look = Callable[[params.Params], dict[str, Any]]


def settings(stage: str, method: str | None = None) -> dict[str, Any]:
    own = read_json(paths.settings(f"{stage}/{method}" if method else stage))
    if own["code"] != code_hashes.stage(stage, method):
        raise _changed(["the code"])
    return own


@contextmanager
def inputs(stage: str, look: Look) -> Iterator[params.Params]:
    """They must be as `settings` found them, from the stage's start to its end."""
    recorded, p = settings(stage)["outside"], params.load()
    before = look(p)
    compare(recorded, before)
    yield p
    after = look(params.load())
    compare(recorded, after)
    if before.get(STAMP) != after.get(STAMP):
        raise _changed(["the files"])


def compare(recorded: dict[str, Any], found: dict[str, Any]) -> None:
    known = (key for key, value in found.items() if key != STAMP and value is not None)
    if keys := [key for key in known if fingerprint(found[key]) != fingerprint(recorded.get(key))]:
        raise _changed([f"the {key}" for key in keys])


def _changed(what: list[str]) -> CzslError:
    return CzslError(
        f"There was a change to {listed(what)} after the settings stage ran, so this stage's "
        "result would not belong to its inputs. Run `dvc repro`."
    )
