"""The methods that were in `methods` at the last run, and are not now."""

from contextlib import suppress
from pathlib import Path

import yaml

from czsl import paths
from czsl.errors import warn


def clear(methods: list[str]) -> None:
    """These folders are deps, so a file left in them would make a clone's hashes differ."""
    for file in (*paths.REPORTED.glob("*.json"), *paths.EVALUATED.glob("*")):
        if file.stem not in methods:
            file.unlink()


def note(methods: list[str]) -> None:
    earlier = []
    with suppress(OSError, KeyError, TypeError, yaml.YAMLError):
        lock = yaml.load(
            Path("dvc.lock").read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        )
        earlier = lock["stages"]["clusters"]["params"]["params.yaml"]["methods"]
    if gone := [method for method in earlier if method not in methods]:
        warn(
            f"No longer in `methods`: {', '.join(gone)}. DVC may remove their models and results "
            "from data/, but keeps them in its cache. To get them back, list them again with the "
            "same params and run `dvc repro`."
        )
