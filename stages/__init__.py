"""The stages of dvc.yaml, each run as `python -m stages.<name> [method]`.

A stage reads its params and files, calls the library, and writes its outputs.
"""

import os
import sys
from importlib.util import find_spec

from czsl.compute import error_handling, processes, startup
from czsl.config import paths
from czsl.errors import CzslError


def method_argument() -> str:
    """Return the stage's one command-line argument, a method's name such as "fusion"."""
    if len(sys.argv) != 2:
        raise CzslError("This stage takes the name of one method, such as fusion.")
    return sys.argv[1]


def _prepare_process(module: str) -> None:
    """Set up error messages, GPUs and garbage collection before a DVC stage runs.

    `module` is the stage's module, such as "stages.train". Raise if it does not exist.
    """
    stage = "@".join([module.removeprefix("stages."), *sys.argv[1:]])
    advice = ""  # DVC has removed a stage's outputs before it starts
    if stage.startswith("evaluate@"):
        advice = f"`dvc checkout {stage}` brings back any earlier data/models/{sys.argv[-1]}."
    elif stage == "split":
        advice = "`dvc checkout split` brings back any earlier split."
    error_handling.install_handlers(
        "Run `dvc repro` to go on from here.", advice, processes.is_outermost()
    )
    if not find_spec(module):
        raise CzslError(
            f"This czsl has no stage {stage}, so dvc.yaml is of another release. "
            "Run `czsl upgrade`, which keeps your values."
        )
    if processes.JOB not in os.environ:  # SLURM itself says when it kills a job
        error_handling.track_kills(paths.scratch(), f"The stage {stage}")
    processes.take_gpus(paths.scratch())
    startup.write_utf8()
    startup.defer_garbage_collection()


# `python -m` imports this package before the stage's module, and so before its large imports.
if sys.argv[0] == "-m" and sys.orig_argv[-len(sys.argv)].startswith("stages."):
    _prepare_process(sys.orig_argv[-len(sys.argv)])
