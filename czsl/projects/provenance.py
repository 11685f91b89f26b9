"""Which commit a result came from, and what differed from it."""

import os
import subprocess
from typing import Any

from czsl.config import paths

OUTPUTS = ("dvc.lock", paths.METRICS, paths.PLOTS)  # which the pipeline itself rewrites
SOURCE = ("czsl", "stages", "methods")  # where a file that git does not track can change a result


def describe() -> dict[str, Any]:
    """Outside a git repository, the commit and whether the tree was changed are None."""
    try:
        [commit] = _git("rev-parse", "HEAD").split()
        ignored = (f":(exclude){path}" for path in OUTPUTS)
        listed = _git("diff", "HEAD", "--name-only", "--relative", "-z", "--", ".", *ignored)
        listed += _git("ls-files", "--others", "--exclude-standard", "-z", "--", *SOURCE)
    except (OSError, subprocess.CalledProcessError):
        return {"commit": None, "tree_changed": None, "changed_files": []}
    files = sorted(filter(None, listed.split("\0")))
    return {"commit": commit, "tree_changed": bool(files), "changed_files": files}


def history() -> list[str]:
    """The current commit and those before it."""
    return _git("rev-list", "HEAD").split()


def _git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", *arguments]
    return os.fsdecode(subprocess.run(command, capture_output=True, check=True).stdout)
