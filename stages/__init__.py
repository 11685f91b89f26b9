"""The stages of dvc.yaml, each run as `python -m stages.<name> [method]`."""

import sys

from czsl import endings, startup


def _way_back(command: list[str]) -> str:
    """DVC has removed a stage's outputs before it starts."""
    match command[-2:]:
        case ["stages.evaluate", method]:
            return f"`dvc checkout evaluate@{method}` brings back any earlier data/models/{method}."
        case [_, "stages.split"]:
            return "`dvc checkout split` brings back any earlier split."
    return ""


if sys.argv[0] == "-m":  # a stage is starting, and has yet to import its libraries
    endings.explain("Run `dvc repro` to go on from here.", _way_back(sys.orig_argv))
startup.start_quickly()
