"""Image files as people have them, opened as upright 8-bit RGB."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from czsl.errors import CzslError, first_line

MAX_PIXELS = 150_000_000
MAX_ASPECT = 500
# Some that Pillow cannot read, such as HEIC and camera RAW, are listed so that they are reported.
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif"}
    | {".ppm", ".pgm", ".heic", ".heif", ".dng", ".cr2", ".cr3", ".jp2", ".jxl", ".nef", ".arw"}
)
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
    return name.startswith(".") or name.lower() in {"thumbs.db", "__macosx", "@eadir"}


def walk(folder: Path) -> Iterator[Path]:
    """The image files under a folder, in a fixed order, following each link once."""

    def fail(error: OSError) -> None:
        raise error

    visited = set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in visited else sorted(f for f in folders if not is_clutter(f))
        for name in [] if real in visited else sorted(files):
            if not is_clutter(name) and (path := Path(parent, name)).suffix.lower() in SUFFIXES:
                yield path
        visited.add(real)


def open_image(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            return to_rgb(image)
    except FileNotFoundError:
        reason = "no such file"
    except UnidentifiedImageError:
        reason = "not an image that can be read (use JPEG, PNG or WebP)"
    except Image.DecompressionBombError:
        reason = f"more than the limit of {MAX_PIXELS:,} pixels"
    except Exception as error:  # each of Pillow's decoders has its own way to fail
        reason = first_line(error)
    raise CzslError(f"{path}: {reason}")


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
