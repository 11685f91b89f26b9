"""Records which git commit a result came from, and which files differed from that commit."""

import subprocess
from typing import Any

from czsl.config import paths
from czsl.projects import git

# The pipeline itself rewrites these, so they do not count as changes.
OUTPUTS = ("dvc.lock", paths.DRAWN_SPLIT, paths.METRICS, paths.PLOTS)
# In these folders, even a file that git does not track can change a result.
SOURCE = ("czsl", "stages", "methods")


def describe() -> dict[str, Any]:
    """Return the git state to record with a result, as a dict.

    `commit` is HEAD's hash, `changed_files` lists edited files and untracked source files, apart
    from the pipeline's outputs, and `tree_changed` says whether there are any. Outside a git
    repository, `commit` and `tree_changed` are None.
    """
    exclusions = [f":(exclude){path}" for path in OUTPUTS]
    try:
        commit = git.run("rev-parse", "HEAD").strip()
        edited = git.run("diff", "HEAD", "--name-only", "--relative", "-z", "--", ".", *exclusions)
        untracked = untracked_source()
    except (OSError, subprocess.CalledProcessError):
        return {"commit": None, "tree_changed": None, "changed_files": []}
    files = sorted(edited.split("\0")[:-1] + untracked)
    return {"commit": commit, "tree_changed": bool(files), "changed_files": files}


def untracked_source() -> list[str]:
    """Return the project's source files that git neither tracks nor ignores."""
    names = git.run("ls-files", "--others", "--exclude-standard", "-z", "--", *SOURCE)
    return names.split("\0")[:-1]


def history() -> list[str]:
    """Return the hashes of the current commit and its ancestors, newest first."""
    return git.run("rev-list", "HEAD").split()
