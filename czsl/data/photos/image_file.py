"""This module opens an image only if it still has the hash that the split stage recorded."""

from pathlib import Path
from typing import NamedTuple, NoReturn

from PIL import Image

from czsl.data.photos.opening import decode, read_bytes
from czsl.errors import CzslError, bullets
from czsl.formats.artifacts import fingerprint


class ImageFile(NamedTuple):
    """This holds an image's path, and the hash that it had when the split stage read it."""

    path: Path
    hash: str

    def open(self) -> Image.Image:
        """Decode the image file to RGB, and raise if its hash differs from the recorded one.

        The file is read once for both hashing and decoding, so it cannot change in between.
        """
        content = read_bytes(self.path)
        if fingerprint(content) != self.hash:
            raise_changed([self])
        return decode(content, self.path)


def raise_changed(files: list[ImageFile]) -> NoReturn:
    """Raise a CzslError that lists these images as changed or missing since the data was split."""
    raise CzslError(
        f"{len(files):,} of the images changed or vanished after the split stage read them:"
        f"{bullets(str(file.path) for file in files)}\n"
        "Run `dvc repro`. If they are of a built-in data set, first delete its folder and run "
        "`dvc repro --force --single-item download`."
    )
