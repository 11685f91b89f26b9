"""This module decodes a picture as a viewer shows it: upright, in 8-bit sRGB, and over white.

Its source is copied into the script of an exported bundle.
"""

import io
import re
import threading
import warnings
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, PngImagePlugin, UnidentifiedImageError

from czsl.errors import CzslError, first_line

with suppress(ImportError):  # a bundle may run without it
    import pillow_heif

    pillow_heif.register_heif_opener()

MAX_BYTES = 2**31
MAX_PIXELS = 150_000_000
MAX_ASPECT = 500
MAX_METADATA = 2**26  # bytes of a PNG's text or profile, unpacked
LIMIT_OF_14_BITS = 2**14  # a camera with up to 14 bits stays below this
EXIF_TRANSPOSES = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
PROFILE_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}  # by an ICC profile's colour space
IGNORED_WARNINGS = (  # as entries of `warnings.filters`
    ("ignore", None, Image.DecompressionBombWarning, None, 0),  # MAX_PIXELS decides
    ("ignore", re.compile(".*EXIF data", re.I), Warning, re.compile("PIL"), 0),  # so no rotation
)

NO_FILE_ADVICE = "no such file"
UNKNOWN_FORMAT_ADVICE = "not an image that can be read (use JPEG, PNG, WebP or HEIC)"
TOO_MANY_BYTES_ADVICE = f"more than the limit of {MAX_BYTES // 2**30} GiB"
TOO_MANY_PIXELS_ADVICE = f"more than the limit of {MAX_PIXELS:,} pixels"
TOO_MUCH_METADATA_ADVICE = f"more than the limit of {MAX_METADATA // 2**20} MiB of metadata"


class _PillowSettings:
    """A context that gives Pillow czsl's limits, for as long as any thread is inside it.

    Pillow's limits and Python's warning filters are global, and belong to the host program.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                # `catch_warnings` would undo other threads' changes.
                filters: Any = warnings.filters
                for ignored in IGNORED_WARNINGS:
                    filters.insert(0, ignored)
                    self._undo.callback(_discard, filters, ignored)
                for name in ("MAX_TEXT_CHUNK", "MAX_TEXT_MEMORY"):
                    limit = getattr(PngImagePlugin, name)
                    self._undo.callback(setattr, PngImagePlugin, name, limit)
                    setattr(PngImagePlugin, name, MAX_METADATA)

    def __exit__(self, *_error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


def _discard(items: list[Any], item: Any) -> None:
    """Remove an item from a list, if it is still there."""
    with suppress(ValueError):
        items.remove(item)


_PILLOW_SETTINGS = _PillowSettings()


def read_bytes(path: Path) -> bytes:
    """Return a file's bytes, or raise an error that names it if it is unreadable or too large."""
    try:
        if path.stat().st_size <= MAX_BYTES:
            return path.read_bytes()
        reason = TOO_MANY_BYTES_ADVICE
    except FileNotFoundError:
        reason = NO_FILE_ADVICE
    except (OSError, ValueError) as error:  # the latter for a name with a null character
        reason = first_line(error)
    raise CzslError(f"{path}: {reason}")


def decode(content: bytes, origin: Path | str) -> Image.Image:
    """Decode an image file's bytes to upright RGB, or raise an error that names `origin`."""
    try:
        with _PILLOW_SETTINGS, Image.open(io.BytesIO(content)) as image:
            return to_rgb(image)
    except UnidentifiedImageError:
        reason = UNKNOWN_FORMAT_ADVICE
    except Image.DecompressionBombError:
        reason = TOO_MANY_PIXELS_ADVICE
    except MemoryError:
        raise  # the file is not to blame
    except Exception as error:  # each of Pillow's decoders has its own way to fail
        reason = first_line(error)
        if "MAX_TEXT" in reason:
            reason = TOO_MUCH_METADATA_ADVICE
    raise CzslError(f"{origin}: {reason}")


def is_picture(path: Path) -> bool:
    """Return whether a file's content is an image that Pillow recognises, whatever its suffix."""
    try:
        with _PILLOW_SETTINGS:
            Image.open(path).close()
    except Exception:  # each of Pillow's readers has its own way to fail
        return False
    return True


def is_plain_srgb(path: Path) -> bool:
    """Return whether an image file's stored values can be used as sRGB colours as they are.

    They cannot if the file has a colour profile to apply, cannot be opened, or has 16-bit values
    for which it is unclear what number stands for white.
    """
    try:
        with _PILLOW_SETTINGS, Image.open(path) as image:
            if has_high_bit_depth(image):
                to_rgb(image)
            return srgb_transform(image) is None
    except Exception:  # decoding the file will report the cause
        return False


def to_rgb(image: Image.Image) -> Image.Image:
    """Return the image as 8-bit sRGB, turned upright, with any transparency blended onto white.

    Raise a ValueError if it is too large or too elongated, or if the range of its values is
    unknown.
    """
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(TOO_MANY_PIXELS_ADVICE)
    if max(image.size) > MAX_ASPECT * min(image.size):
        raise ValueError(f"one side is more than {MAX_ASPECT} times the other")
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range (save it with 8 or 16 bits)")
    high_bit_depth = has_high_bit_depth(image)
    image.load()  # which turns a TIFF upright, and removes its tag
    transform = srgb_transform(image)
    transpose = None
    # Not ImageOps.exif_transpose, which also rewrites the EXIF and fails on one malformed field.
    with suppress(Exception):  # broken metadata means no rotation
        transpose = EXIF_TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if transpose is not None:
        image = image.transpose(transpose)
    if high_bit_depth:
        image = _to_eight_bits(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if transform:
        image = transform.apply(image.convert(transform.input_mode))
    if alpha:
        image.putalpha(alpha)
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def has_high_bit_depth(image: Image.Image) -> bool:
    """Return whether an image that is not yet loaded has 16 or 32 bits for each value."""
    tiles = getattr(image, "tile", ())
    return image.mode[0] == "I" or any(re.search(";16[BLN]", str(tile[3])) for tile in tiles)


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Return an image of 16 or 32 bits per value as 8 bits, by keeping the upper byte of 16.

    Raise a ValueError if it is unclear what number stands for white: the values go beyond 16 bits,
    or all fit in 14. Only grey images are converted here, since Pillow would clip them instead of
    scaling. Colour images, which Pillow has already reduced, are only checked.
    """
    grey = image.mode[0] == "I"
    values = np.asarray(image if grey else image.convert("RGB"))
    low = int(values.min())
    high = int(values.max())
    if not grey:
        high = 256 * high + 255  # the most that it can have been before Pillow cut it
    if low < 0 or high >= 2**16:
        raise ValueError("its values go beyond 16 bits, so white is unknown (save it with 8 bits)")
    if high < LIMIT_OF_14_BITS:
        raise ValueError(
            f"it has 16 bits or more, but no value above {high:,} of 65,535, so it may be from a "
            "camera with 10, 12 or 14 bits, or just dark (save it with 8 bits)"
        )
    return Image.fromarray((values >> 8).astype(np.uint8)) if grey else image


def srgb_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from an image's colour profile to sRGB, or None if it needs none.

    A broken profile, or one for other channels than the image has, is taken to mean sRGB.
    """
    profile = image.info.get("icc_profile")
    mode = image.mode
    transform = (
        _build_srgb_transform(profile) if isinstance(profile, bytes) and mode != "LAB" else None
    )
    suits = {"CMYK": mode == "CMYK", "L": Image.getmodebase(mode) == "L", "RGB": mode != "CMYK"}
    return transform if transform and suits[transform.input_mode] else None


@lru_cache(16)
def _build_srgb_transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from an ICC profile to sRGB, or None if it is broken or sRGB already."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = PROFILE_MODES[source.profile.xcolor_space]
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, KeyError, ValueError, ImageCms.PyCMSError):
        return None
    # The many profiles of sRGB itself differ by rounding, which is not worth a conversion.
    grid = np.mgrid[0:256:15, 0:256:15, 0:256:15].reshape(3, 1, -1).transpose(1, 2, 0)
    sample = Image.fromarray(grid.astype(np.uint8)).convert(mode)
    change = np.asarray(transform.apply(sample), int) - np.asarray(sample.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None
