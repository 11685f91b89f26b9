"""Where methods are defined: in czsl/methods, and in the `methods` folder of a project."""

from pathlib import Path

from czsl.config import paths

BUILT_IN = Path(__file__).parent.parent / "methods"


def project_folders(*places: Path) -> list[Path]:
    """Return the `methods` folder, for users' own methods, of each relevant czsl project.

    Those are the projects that contain one of `places` or the working directory.
    """
    roots = (paths.project_of(place) for place in (*places, Path()))
    return list(dict.fromkeys(root / paths.METHODS for root in roots if root))


def names(*places: Path) -> list[str]:
    """Return the sorted names of all available methods, without importing them.

    They are the built-in ones, and those in the `methods` folder of any project that contains one
    of `places` or the working directory.
    """
    folders = BUILT_IN, *project_folders(*places)
    return sorted({file.stem for folder in folders for file in folder.glob("[!_.]*.py")})
