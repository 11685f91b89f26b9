"""Where methods are defined: in czsl/methods, and in the `methods` folder of a project."""

from pathlib import Path

from czsl.config import paths

BUILT_IN = Path(__file__).parent.parent / "methods"


def own_folders(*places: Path) -> list[Path]:
    """Of the project that holds each place, and of the one that holds the current folder."""
    found = (paths.project_of(place) for place in (*places, Path()))
    return list(dict.fromkeys(root / paths.METHODS for root in found if root))


def names(*places: Path) -> list[str]:
    """They are found without importing them."""
    folders = BUILT_IN, *own_folders(*places)
    return sorted({file.stem for folder in folders for file in folder.glob("[!_.]*.py")})
