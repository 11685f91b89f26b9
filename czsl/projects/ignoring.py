"""Keeps git, and so DVC's experiments, away from the user's own files in the project.

An experiment is a commit. If it held those files, applying it would put old labels back, and turn
links into text files.
"""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from czsl.errors import warn
from czsl.projects import git


def ignore(place: Path, root: Path) -> None:
    """Make git ignore the file or folder `place`, if it lies inside the project at `root`.

    The pattern goes into this clone's .git/info/exclude, which no experiment reverts. A file that
    git already tracks stays tracked, and a note tells the user to move it. Merely untracking it
    would not do, since going to an older commit and back would then delete it.
    """

    def run_git(*arguments: str) -> str:
        """Run git in the project, taking `*` and the like in a path literally."""
        return git.run("--literal-pathspecs", *arguments, folder=root)

    try:
        name = Path(os.path.relpath(place, root)).as_posix()
    except ValueError:  # on Windows, it lies on another drive
        return
    if name.partition("/")[0] in (".", ".."):
        return
    with suppress(OSError, subprocess.CalledProcessError):  # there may be no git or no repository
        if run_git("ls-files", "--", name):
            warn(
                f"git tracks {name}, so `dvc exp apply` can undo your edits there. To stop that, "
                "move it out of the project, commit, and use it from its new place."
            )
        elif not git.run("check-ignore", "--", f"./{name}", folder=root, check=False):
            path_in_repository = run_git("rev-parse", "--show-prefix").rstrip("\n") + name
            pattern = re.sub(r"[][*?\\ ]", r"\\\g<0>", path_in_repository)
            exclude_file = root / run_git("rev-parse", "--git-path", "info/exclude").rstrip("\n")
            exclude_file.parent.mkdir(exist_ok=True)
            with exclude_file.open("ab") as file:
                file.write(os.fsencode(f"\n/{pattern}\n"))
            warn(f"git now ignores {name}, so that no experiment can undo your edits there.")
