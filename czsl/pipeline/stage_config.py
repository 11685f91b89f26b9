"""A stage's settings, and its check that they still describe what it reads.

DVC knows the code, the params and the user's files only through the file that `settings` wrote.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from czsl.config import params, paths
from czsl.config.params import Compute
from czsl.errors import CzslError
from czsl.formats.artifacts import read_json
from czsl.pipeline import code_hashes, external_inputs
from czsl.pipeline.external_inputs import Survey


def settings(stage: str, method: str | None = None) -> dict[str, Any]:
    own = read_json(paths.settings(f"{stage}/{method}" if method else stage))
    expect(own["code"] == code_hashes.stage(stage, method), "code")
    return own


@contextmanager
def watching(what: str, recorded: str | None, look: Callable[[], Survey | None]) -> Iterator[None]:
    """Files that DVC cannot watch must be as `settings` found them, from start to end."""
    before = look()
    expect(before is None or before.hash == recorded, what)
    yield
    expect(look() == before, what)


def expect(unchanged: bool, what: str) -> None:
    if not unchanged:
        raise CzslError(
            f"There was a change to the {what} after the settings stage ran, so this stage's "
            "result would not belong to its inputs. Run `dvc repro`."
        )


@contextmanager
def with_backbone(stage: str) -> Iterator[tuple[dict[str, Any], Compute]]:
    """The settings of a stage that encodes, and how it is to run."""
    own = settings(stage)
    with watching(
        "backbone's files", own["files"], lambda: external_inputs.weights(own["backbone"])
    ):
        yield own, params.load().compute.model_copy(update={"precision": own["precision"]})
