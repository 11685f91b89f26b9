"""Creates a new project for `czsl init`: the files that its user edits, and none of czsl's code."""

import getpass
import os
import shutil
import subprocess
from pathlib import Path

from czsl.config import paths
from czsl.errors import CzslError, bullets, warn
from czsl.formats.artifacts import write_text
from czsl.projects import git

# pyproject.toml puts the same files into the wheel.
COPIED = ("dvc.yaml", ".gitignore", ".gitattributes", ".dvcignore", "data/README.md")
COPIED_FOR_DVC = (".dvc/config", ".dvc/.gitignore", ".dvc/plots/curves.json")
# A copy of a clone's params.yaml as it is shipped, since its users edit that one.
DEFAULT_PARAMS = Path(__file__).with_name("default_params.yaml")
ABOUT_METHODS = """\
Put your own methods here, one Python file each. A file's name is its name in `methods` in
params.yaml, and `czsl check-method NAME` tests it. The page "Adding a method" of czsl's manual has
an example.
"""


def files() -> dict[Path, str]:
    """Return the text of each file of a new project, by its path inside the project."""
    package = Path(__file__).parent.parent
    root = package / "_project"  # where an installed wheel has the files
    if not root.is_dir():
        root = package.parent  # a clone of czsl is itself a project
    copies = {Path(name): (root / name).read_text("utf-8") for name in (*COPIED, *COPIED_FOR_DVC)}
    copies[paths.PARAMS] = DEFAULT_PARAMS.read_text("utf-8")
    return copies | {paths.METHODS / "README.md": ABOUT_METHODS}


def create(folder: Path) -> None:
    """Write a new project into `folder`, and commit it to a new git repository there.

    If the folder has a repository or any of the project's files, it raises and writes nothing.
    """
    if not shutil.which("git"):
        raise CzslError("DVC needs git, which is not installed. Install it and try again.")
    sources = files()
    existing = [name for name in [*sources, Path(".git")] if os.path.lexists(folder / name)]
    if existing:
        raise CzslError(
            f"{folder} already has these, and nothing was written. Choose a new folder:"
            f"{bullets(sorted({name.parts[0] for name in existing}))}"
        )
    for name, text in sources.items():
        write_text(folder / name, text)

    try:
        git.run("init", folder=folder)
        git.run("add", "--", *sources, folder=folder)
        # DVC's experiments are commits, so they need an author too.
        if not git.run("var", "GIT_COMMITTER_IDENT", folder=folder, check=False).strip():
            git.run("config", "user.name", getpass.getuser(), folder=folder)
            git.run("config", "user.email", f"{getpass.getuser()}@localhost", folder=folder)
            warn("git has no user.name and user.email here, so this project's are your login name.")
        git.run("commit", "--message", "Start a czsl project", folder=folder)
    except subprocess.CalledProcessError as error:
        raise CzslError(
            f"The files are in {folder}, but git failed: {os.fsdecode(error.stderr).strip()}"
        ) from None
