"""Image files as people have them, opened as upright 8-bit RGB."""

import io
import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from czsl.artifacts import fingerprint
from czsl.errors import CzslError, bullets, first_line

MAX_PIXELS = 150_000_000
MAX_BYTES = 2**31
MAX_ASPECT = 500
# Some that Pillow cannot read, such as HEIC and camera RAW, are listed so that they are reported.
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif"}
    | {".ppm", ".pgm", ".heic", ".heif", ".dng", ".cr2", ".cr3", ".jp2", ".jxl", ".nef", ".arw"}
)
CLUTTER = frozenset({"thumbs.db", "__macosx", "@eadir"})
UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS decides


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by a desktop."""
    return name.startswith(".") or name.lower() in CLUTTER


def names(folder: Path) -> Iterator[str]:
    """The image files under a folder, relative to it, in a fixed order, following links once."""

    def fail(error: OSError) -> None:
        raise error

    visited = set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        real, start = os.path.realpath(parent), Path(parent).relative_to(folder).parts
        folders[:] = [] if real in visited else sorted(f for f in folders if not is_clutter(f))
        for name in [] if real in visited else sorted(files):
            if not is_clutter(name) and name[name.rfind(".") :].lower() in SUFFIXES:
                yield "/".join((*start, name))
        visited.add(real)


def walk(folder: Path) -> Iterator[Path]:
    return (folder / name for name in names(folder))


class ImageFile(NamedTuple):
    """A file as the split stage found it."""

    path: Path
    hash: str

    def open(self) -> Image.Image:
        """The very bytes that have the hash, so that no other picture can pass under it."""
        content = read_bytes(self.path)
        if fingerprint(content) != self.hash:
            raise _changed([self])
        return decode(content, self.path)


def check_unchanged(files: Sequence[ImageFile]) -> None:
    """Name the changed files at once, and not one by one in the middle of a long run."""

    def changed(start: int) -> list[ImageFile]:
        chunk = files[start : start + 256]
        return [f for f in chunk if not f.path.is_file() or fingerprint(f.path) != f.hash]

    with ThreadPoolExecutor(8) as pool:
        found = [file for chunk in pool.map(changed, range(0, len(files), 256)) for file in chunk]
    if found:
        raise _changed(found)


def _changed(files: list[ImageFile]) -> CzslError:
    return CzslError(
        f"{len(files):,} of the images changed or vanished after the split stage read them:"
        f"{bullets(str(file.path) for file in files[:20])}\n"
        "Run `dvc repro --force --single-item split`, and then `dvc repro`."
    )


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size <= MAX_BYTES:
            return path.read_bytes()
        reason = f"more than the limit of {MAX_BYTES // 2**30} GiB"
    except FileNotFoundError:
        reason = "no such file"
    except (OSError, ValueError) as error:  # the latter for a name with a null character
        reason = first_line(error)
    raise CzslError(f"{path}: {reason}")


def decode(content: bytes, origin: Path | str) -> Image.Image:
    try:
        with Image.open(io.BytesIO(content)) as image:
            return to_rgb(image)
    except UnidentifiedImageError:
        reason = "not an image that can be read (use JPEG, PNG or WebP)"
    except Image.DecompressionBombError:
        reason = f"more than the limit of {MAX_PIXELS:,} pixels"
    except Exception as error:  # each of Pillow's decoders has its own way to fail
        reason = first_line(error)
    raise CzslError(f"{origin}: {reason}")


def to_rgb(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise CzslError(f"more than the limit of {MAX_PIXELS:,} pixels")
    if max(image.size) > MAX_ASPECT * min(image.size):
        raise CzslError(f"one side is more than {MAX_ASPECT} times the other")
    if image.mode == "F":
        raise CzslError("floating-point pixels have no fixed range (save it with 8 or 16 bits)")
    image.load()  # which turns a TIFF upright, and removes its tag
    # Not ImageOps.exif_transpose, which also rewrites the EXIF and fails on one malformed field.
    if (turn := UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))) is not None:
        image = image.transpose(turn)
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits instead of scaling
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
