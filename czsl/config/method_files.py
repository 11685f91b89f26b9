"""Where methods are defined: in czsl/methods, and in the `methods` folder of a project."""

from pathlib import Path

from czsl.config import paths

BUILT_IN = Path(__file__).parent.parent / "methods"


def project_folders(*places: Path) -> list[Path]:
    """Return the `methods` folder of the current project, and of those that hold the paths."""
    roots = (paths.project_of(place) for place in (*places, Path()))
    return list(dict.fromkeys(root / paths.METHODS for root in roots if root))


def names(*places: Path) -> list[str]:
    """Return the names of czsl's methods and of the projects' own, without importing them."""
    folders = BUILT_IN, *project_folders(*places)
    return sorted({file.stem for folder in folders for file in folder.glob("[!_.]*.py")})
