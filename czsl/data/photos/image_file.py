"""Image files that are read only under the hash that the split recorded."""

from pathlib import Path
from typing import NamedTuple

from PIL import Image

from czsl.data.photos.opening import decode, read_bytes
from czsl.errors import CzslError, bullets
from czsl.formats.artifacts import fingerprint


class ImageFile(NamedTuple):
    """A file as the split stage found it."""

    path: Path
    hash: str

    def open(self) -> Image.Image:
        """The very bytes that have the hash, so that no other picture can pass under it."""
        content = read_bytes(self.path)
        if fingerprint(content) != self.hash:
            raise changed([self])
        return decode(content, self.path)


def changed(files: list[ImageFile]) -> CzslError:
    return CzslError(
        f"{len(files):,} of the images changed or vanished after the split stage read them:"
        f"{bullets(str(file.path) for file in files)}\n"
        "Run `dvc repro`. If they are of a built-in data set, first delete its folder and run "
        "`dvc repro --force --single-item download`."
    )
