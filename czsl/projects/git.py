"""Runs git, for the modules that create a project, ignore its files and record its commit."""

import os
import subprocess
from pathlib import Path


def run(*arguments: str | Path, folder: Path = Path(), check: bool = True) -> str:
    """Run git with these arguments in `folder`, and return its standard output unstripped.

    It raises OSError if git is not installed and, with `check`, CalledProcessError if git fails.
    The output is decoded as file names are, so a name that is not valid Unicode survives.
    """
    # Without optional locks, a command that only reads never blocks another git process.
    command: list[str | Path] = ["git", "--no-optional-locks", "-C", folder, *arguments]
    process = subprocess.run(command, capture_output=True, check=check)
    return os.fsdecode(process.stdout)
