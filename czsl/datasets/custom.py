"""A user's folder, in whichever of the three layouts it has. It is only ever read."""

from pathlib import Path

from czsl.datasets import field, folders, table
from czsl.datasets.listing import Listing
from czsl.errors import CzslError


def read(folder: Path) -> Listing:
    if not folder.is_dir():
        raise CzslError(
            f"{folder} is not a folder. Give the folder that holds the images and labels."
        )
    tables = sorted(path for path in folder.iterdir() if path.name.lower() in table.NAMES)
    if len(tables) > 1:
        names = " and ".join(path.name for path in tables)
        raise CzslError(f"{folder} has both {names}. Keep only the one that holds the labels.")
    if tables:
        return table.read(tables[0])
    if (folder / field.METADATA).is_file():
        return field.read(folder)
    return folders.read(folder)
