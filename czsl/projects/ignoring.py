"""Keeping git, and so DVC's experiments, away from the user's own files in the project.

An experiment is a commit. Applying one would put old labels back, and turn links into text files.
"""

import os
import re
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

from czsl.errors import warn


def ignore(place: Path, root: Path) -> None:
    """In this clone's own list, which no experiment reverts. What git tracks stays tracked."""

    def git(*arguments: str) -> str:
        command = ["git", "--literal-pathspecs", "-C", str(root), *arguments]
        return os.fsdecode(subprocess.run(command, capture_output=True, check=True).stdout)

    name = Path(os.path.relpath(place, root)).as_posix()
    if name.partition("/")[0] in (".", ".."):
        return
    with suppress(OSError, subprocess.CalledProcessError):  # as outside a repository
        if git("ls-files", "--", name):
            warn(
                f"git tracks {name}, so `dvc exp apply` would undo your edits there. To stop that, "
                f"and keep the files, run `git rm -r --cached {shlex.quote(name)}` and commit."
            )
        elif git("ls-files", "--others", "--exclude-standard", "--", name):
            inside = git("rev-parse", "--show-prefix").rstrip("\n") + name
            pattern = re.sub(r"[][*?\\ ]", r"\\\g<0>", inside)
            listed = root / git("rev-parse", "--git-path", "info/exclude").rstrip("\n")
            listed.parent.mkdir(exist_ok=True)
            with listed.open("ab") as file:
                file.write(os.fsencode(f"\n/{pattern}\n"))
            warn(f"git now ignores {name}, so that no experiment can undo your edits there.")
