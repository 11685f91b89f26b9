"""`czsl init`: a project of one's own. It holds what its user edits, and none of czsl's code."""

import getpass
import os
import shutil
import subprocess
from pathlib import Path

from czsl.config import paths
from czsl.errors import CzslError, bullets, warn
from czsl.formats.artifacts import write_text

# pyproject.toml puts the same files into the wheel.
COPIED = ("dvc.yaml", "params.yaml", ".gitignore", ".dvcignore")
COPIED_FOR_DVC = (".dvc/config", ".dvc/.gitignore", ".dvc/plots/curves.json")
ABOUT_METHODS = """\
Put your own methods here, one Python file each. A file's name is its name in `methods` in
params.yaml, and `czsl check-method NAME` tests it. The page "Adding a method" of czsl's manual has
an example.
"""


def files() -> dict[Path, str]:
    """Of a new project."""
    package = Path(__file__).parent.parent
    root = packed if (packed := package / "_project").is_dir() else package.parent  # or a clone
    copies = {Path(name): (root / name).read_text("utf-8") for name in (*COPIED, *COPIED_FOR_DVC)}
    return copies | {paths.METHODS / "README.md": ABOUT_METHODS}


def create(folder: Path) -> None:
    if not shutil.which("git"):
        raise CzslError("DVC needs git, which is not installed. Install it and try again.")
    sources = files()
    taken = [name for name in [*sources, Path(".git")] if os.path.lexists(folder / name)]
    if taken:
        raise CzslError(
            f"{folder} already has these, and nothing was written. Choose a new folder:"
            f"{bullets(sorted({name.parts[0] for name in taken}))}"
        )
    for name, text in sources.items():
        write_text(folder / name, text)

    def git(*arguments: str | Path, check: bool = True) -> str:
        done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, text=True)
        if check and done.returncode:
            raise CzslError(f"The files are in {folder}, but git failed: {done.stderr.strip()}")
        return done.stdout.strip()

    git("init")
    git("add", "--", *sources)
    # DVC's experiments are commits, so they need an author too.
    if not git("var", "GIT_COMMITTER_IDENT", check=False):
        git("config", "user.name", getpass.getuser())
        git("config", "user.email", f"{getpass.getuser()}@localhost")
        warn("git has no user.name and user.email here, so this project's are your login name.")
    git("commit", "--message", "Start a czsl project")
