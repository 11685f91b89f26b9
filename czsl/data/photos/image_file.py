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
        """Return the image in RGB, and raise if the file no longer has the recorded hash.

        The bytes that are hashed are the ones decoded, so no other picture can pass for this one.
        """
        content = read_bytes(self.path)
        if fingerprint(content) != self.hash:
            raise_changed([self])
        return decode(content, self.path)


def raise_changed(files: list[ImageFile]) -> NoReturn:
    """Raise the error that says these images changed after the split stage read them."""
    raise CzslError(
        f"{len(files):,} of the images changed or vanished after the split stage read them:"
        f"{bullets(str(file.path) for file in files)}\n"
        "Run `dvc repro`. If they are of a built-in data set, first delete its folder and run "
        "`dvc repro --force --single-item download`."
    )
