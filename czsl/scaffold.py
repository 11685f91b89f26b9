"""`czsl init`: a project of one's own, copied from the pipeline that this package came with."""

import getpass
import os
import shutil
import subprocess
from pathlib import Path

from czsl.errors import CzslError, bullets, warn

# pyproject.toml puts the same files into the wheel.
PROJECT = (
    "dvc.yaml",
    "params.yaml",
    "stages",
    ".gitignore",
    ".dvcignore",
    ".dvc/config",
    ".dvc/.gitignore",
)
PACKAGE = Path(__file__).parent


def create(folder: Path) -> None:
    if not shutil.which("git"):
        raise CzslError("DVC needs git, which is not installed. Install it and try again.")
    sources = _sources()
    taken = [name for name in [*sources, Path(".git")] if os.path.lexists(folder / name)]
    if taken:
        raise CzslError(
            f"{folder} already has these, and nothing was written. Choose a new folder:"
            f"{bullets(sorted({name.parts[0] for name in taken}))}"
        )
    for name, source in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)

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


def _sources() -> dict[Path, Path]:
    """Each file of a new project, and the file that it is a copy of."""
    packed = PACKAGE / "_project"
    root = packed if packed.is_dir() else PACKAGE.parent  # a wheel, or a checkout
    places = {Path(name): root / name for name in PROJECT} | {Path("czsl"): PACKAGE}
    return {
        name / file.relative_to(place): file
        for name, place in places.items()
        for file in (sorted(place.rglob("*")) if place.is_dir() else [place])
        if file.is_file() and {"__pycache__", "_project"}.isdisjoint(file.relative_to(place).parts)
    }
