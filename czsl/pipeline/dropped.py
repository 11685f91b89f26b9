"""The methods that were in `methods` at the last run, and are not now."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from czsl import paths
from czsl.errors import warn


def clear(methods: list[str]) -> None:
    """These folders are deps, so a file left in them would make a clone's hashes differ."""
    for file in (*paths.REPORTED.glob("*.json"), *paths.EVALUATED.glob("*")):
        if file.stem not in methods:
            file.unlink()


def note() -> None:
    """Before the params are checked, since DVC has removed the files even if they are refused."""
    with suppress(OSError, KeyError, TypeError, ValueError, RecursionError, yaml.YAMLError):
        earlier = _read(Path("dvc.lock"))["stages"]["clusters"]["params"]["params.yaml"]["methods"]
        now = _read(paths.PARAMS)["methods"]
        if gone := [method for method in earlier if method not in now]:
            warn(
                f"No longer in `methods`: {', '.join(gone)}. DVC may remove their models and "
                "results from data/, but keeps them in its cache. This brings them back, with no "
                f"training while the other params are the same:\n"
                f"  dvc exp run -S 'methods=[{','.join(earlier)}]'"
            )


def _read(path: Path) -> Any:
    return yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
