"""The stages of dvc.yaml, each run as `python -m stages.<name> [method]`."""

import os
import sys

from czsl.compute import error_handling, processes, startup
from czsl.config import paths
from czsl.errors import CzslError


def method_argument() -> str:
    if len(sys.argv) != 2:
        raise CzslError("This stage takes the name of one method, such as fusion.")
    return sys.argv[1]


def _start(stage: str) -> None:
    way_back = ""  # DVC has removed a stage's outputs before it starts
    if stage.startswith("evaluate@"):
        way_back = f"`dvc checkout {stage}` brings back any earlier data/models/{sys.argv[-1]}."
    elif stage == "split":
        way_back = "`dvc checkout split` brings back any earlier split."
    error_handling.install_handlers(
        "Run `dvc repro` to go on from here.", way_back, processes.is_outermost()
    )
    if processes.JOB not in os.environ:  # of a job, SLURM tells
        error_handling.track_kills(paths.scratch(), f"The stage {stage}")
    processes.take_gpus(paths.scratch())
    startup.defer_garbage_collection()


if sys.argv[0] == "-m" and (module := sys.orig_argv[-len(sys.argv)]).startswith("stages."):
    _start("@".join([module.removeprefix("stages."), *sys.argv[1:]]))  # before its large imports
