"""A picture as a viewer shows it: upright, in sRGB, with 8 bits, and over white.

A bundle's script holds this very source.
"""

import io
import re
import warnings
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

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
NARROW = 2**14  # what a camera with up to 14 bits can reach
UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
PROFILE_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS decides
warnings.filterwarnings("ignore", ".*EXIF data", module="PIL")  # broken metadata means no rotation
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY = MAX_METADATA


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
        reason = "not an image that can be read (use JPEG, PNG, WebP or HEIC)"
    except Image.DecompressionBombError:
        reason = f"more than the limit of {MAX_PIXELS:,} pixels"
    except MemoryError:
        raise  # the file is not to blame
    except Exception as error:  # each of Pillow's decoders has its own way to fail
        reason = first_line(error)
        if "MAX_TEXT" in reason:
            reason = f"more than the limit of {MAX_METADATA // 2**20} MiB of metadata"
    raise CzslError(f"{origin}: {reason}")


def is_picture(path: Path) -> bool:
    """By its content."""
    try:
        Image.open(path).close()
    except Exception:  # each of Pillow's readers has its own way to fail
        return False
    return True


def is_plain(path: Path) -> bool:
    """Whether the file's values are its colours, with no profile to follow and a known white."""
    try:
        with Image.open(path) as image:
            if is_deep(image):
                to_rgb(image)
            return conversion(image) is None
    except Exception:  # decoding it says why
        return False


def to_rgb(image: Image.Image) -> Image.Image:
    """A ValueError says why a picture is refused."""
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"more than the limit of {MAX_PIXELS:,} pixels")
    if max(image.size) > MAX_ASPECT * min(image.size):
        raise ValueError(f"one side is more than {MAX_ASPECT} times the other")
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range (save it with 8 or 16 bits)")
    deep = is_deep(image)
    image.load()  # which turns a TIFF upright, and removes its tag
    turn, transform = None, conversion(image)
    # Not ImageOps.exif_transpose, which also rewrites the EXIF and fails on one malformed field.
    with suppress(Exception):  # broken metadata means no rotation
        turn = UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if turn is not None:
        image = image.transpose(turn)
    if deep:
        image = _in_eight_bits(image)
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


def is_deep(image: Image.Image) -> bool:
    """Whether a file that is not yet loaded has 16 or 32 bits a value."""
    tiles = getattr(image, "tile", ())
    return image.mode[0] == "I" or any(re.search(";16[BLN]", str(tile[3])) for tile in tiles)


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow keeps the upper 8 bits of a colour, but would clip a grey instead of scaling it."""
    grey = image.mode[0] == "I"
    values = np.asarray(image if grey else image.convert("RGB"))
    low, high = int(values.min()), int(values.max()) if grey else 256 * int(values.max()) + 255
    if low < 0 or high >= 2**16:
        raise ValueError("its values go beyond 16 bits, so white is unknown (save it with 8 bits)")
    if high < NARROW:
        raise ValueError(
            f"it has 16 bits or more, but no value above {high:,} of 65,535, so it may be from a "
            "camera with 10, 12 or 14 bits, or just dark (save it with 8 bits)"
        )
    return Image.fromarray((values >> 8).astype(np.uint8)) if grey else image


def conversion(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """From its colour profile to sRGB. A broken profile, or one for other channels, means sRGB."""
    profile, mode = image.info.get("icc_profile"), image.mode
    transform = _transform(profile) if isinstance(profile, bytes) and mode != "LAB" else None
    suits = {"CMYK": mode == "CMYK", "L": Image.getmodebase(mode) == "L", "RGB": mode != "CMYK"}
    return transform if transform and suits[transform.input_mode] else None


@lru_cache(16)
def _transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = PROFILE_MODES[source.profile.xcolor_space]
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, KeyError, ValueError, ImageCms.PyCMSError):
        return None
    # The many profiles of sRGB itself differ by rounding, which is not worth a conversion.
    grid = np.mgrid[0:256:15, 0:256:15, 0:256:15].reshape(3, 1, -1).transpose(1, 2, 0)
    sample = Image.fromarray(grid.astype(np.uint8)).convert(mode)
    moved = np.asarray(transform.apply(sample), int) - np.asarray(sample.convert("RGB"))
    return transform if np.abs(moved).max() > 1 else None
