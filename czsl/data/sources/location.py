"""This module records where a data set's images lie, for the stages after `download`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from czsl.config import paths
from czsl.errors import CzslError
from czsl.formats.artifacts import read_json, write_json


@dataclass(frozen=True)
class Location:
    """A location names a data set's folder, either in czsl's store or elsewhere."""

    name: str
    in_store: bool  # then `name` is relative to the store, and the same on every machine

    def path(self) -> Path:
        """Return where the data set's folder should be, without checking that it exists.

        Its name is taken relative to czsl's on-disk cache if `in_store`, or else to the project.
        """
        return (paths.store() if self.in_store else paths.project_root()) / self.name

    def folder(self) -> Path:
        """Return the data set's folder on this machine, and raise if it does not exist."""
        folder = self.path()
        if not folder.is_dir():
            raise CzslError(
                f"There is no folder of images at {folder}. "
                + (
                    "Run `dvc repro --force --single-item download` to get them."
                    if self.in_store
                    else "Copy them there, or set the data set's source to their absolute path."
                )
            )
        return folder

    def write(self, path: Path) -> None:
        """Write the data set folder's name, and whether it is in czsl's on-disk cache, as JSON."""
        write_json(path, asdict(self))

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the record of where a data set's folder lies from a JSON file."""
        return cls(**read_json(path))
