"""A user's folder, in whichever of the three layouts it has. It is only ever read."""

from pathlib import Path

from czsl.datasets import field, folders, table
from czsl.datasets.listing import Listing
from czsl.errors import CzslError, warn


def read(folder: Path) -> Listing:
    if not folder.is_dir():
        raise CzslError(
            f"{folder} is not a folder. Give the folder that holds the images and labels."
        )
    _note_links(folder)
    tables = sorted(path for path in folder.iterdir() if path.name.lower() in table.NAMES)
    if len(tables) > 1:
        names = " and ".join(path.name for path in tables)
        raise CzslError(f"{folder} has both {names}. Keep only the one that holds the labels.")
    if tables:
        return table.read(tables[0])
    if (folder / field.METADATA).is_file():
        return field.read(folder)
    return folders.read(folder)


def _note_links(folder: Path) -> None:
    for link in filter(Path.is_symlink, folder.rglob("*")):
        if not link.exists():
            warn(f"{link} is a broken link, at which DVC stops. Remove it.")
        elif link.is_dir() and not link.resolve().is_relative_to(folder.resolve()):
            warn(
                f"DVC does not notice changes under the linked folder {link}. After any, run "
                "`dvc repro --force --single-item split`."
            )
