"""Where a data set's images lie, as the download stage records it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from czsl.config import paths
from czsl.errors import CzslError
from czsl.formats.artifacts import read_json, write_json


@dataclass(frozen=True)
class Location:
    name: str
    in_store: bool  # then `name` is relative to the store, and the same on every machine

    def folder(self) -> Path:
        folder = (paths.store() if self.in_store else paths.project_root()) / self.name
        if not folder.is_dir():
            remedy = (
                "Run `dvc repro --force --single-item download` to get them."
                if self.in_store
                else "Copy them there, or set the data set's source to their absolute path."
            )
            raise CzslError(f"There is no folder of images at {folder}. {remedy}")
        return folder

    def write(self, path: Path) -> None:
        write_json(path, asdict(self))

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(**read_json(path))
