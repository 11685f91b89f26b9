"""Image files as people have them, opened as upright 8-bit RGB."""

import io
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from czsl.artifacts import fingerprint
from czsl.errors import CzslError, bullets, counted, first_line, warn

MAX_PIXELS = 150_000_000
MAX_BYTES = 2**31
MAX_ASPECT = 500
MAX_METADATA = 2**26  # bytes of a PNG's text or profile, unpacked
MAX_DEPTH = 100  # of folders in folders
NARROW = 2**14  # 16-bit values that all lie under this give a dark picture
VALUES = "czsl values"  # the key in `Image.info` of an `OddRange`
# Some that Pillow cannot read, such as camera RAW, are listed so that they are reported.
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif"}
    | {".ppm", ".pgm", ".heic", ".heif", ".dng", ".cr2", ".cr3", ".jp2", ".jxl", ".nef", ".arw"}
    | {".mpo", ".hif", ".apng", ".pnm", ".pbm", ".pjpeg", ".jif"}
)
CLUTTER = frozenset(
    {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "@eadir", "$recycle.bin"}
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
warnings.filterwarnings("ignore", ".*EXIF data", module="PIL")  # broken metadata means no rotation
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY = MAX_METADATA
pillow_heif.register_heif_opener()


class OddRange(NamedTuple):
    """Of a file with 16 or 32 bits, whose values do not fill 0 to 65,535 or go beyond it."""

    low: int
    high: int


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by a desktop or by Excel."""
    return name.startswith((".", "~$")) or name.lower() in CLUTTER


def has_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def is_picture(path: Path) -> bool:
    """By its content."""
    try:
        Image.open(path).close()
    except Exception:  # each of Pillow's readers has its own way to fail
        return False
    return True


def all_names(folder: Path, repeats: list[str] | None = None) -> Iterator[str]:
    """The files under a folder but for clutter, relative to it, in a fixed order.

    A linked folder whose files are found under another name is passed over, and joins `repeats`.
    """

    def fail(error: OSError) -> None:
        raise error

    visited, top = set(), folder.resolve()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        real, start = os.path.realpath(parent), Path(parent).relative_to(folder).parts
        if len(start) > MAX_DEPTH:
            raise CzslError(
                f"{folder / start[0]} has folders nested deeper than the limit of {MAX_DEPTH}. "
                "Move its images up, or move it away."
            )
        own = Path(real).relative_to(top).parts if Path(real).is_relative_to(top) else start
        if real in visited or (own != start and not any(map(is_clutter, own))):
            folders.clear()
            if repeats is not None:
                repeats.append("/".join(start))
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not is_clutter(name))
        yield from ("/".join((*start, name)) for name in sorted(files) if not is_clutter(name))


def names(folder: Path) -> Iterator[str]:
    """Of the image files."""
    return filter(has_suffix, all_names(folder))


def note_others(folder: Path) -> None:
    """Where a folder's images are the input, no other file is left out in silence."""
    repeats: list[str] = []
    names = (name for name in all_names(folder, repeats) if not has_suffix(name))
    others = [name if (folder / name).exists() else f"{name}, a broken link" for name in names]
    if others:
        count = counted(len(others), "file")
        warn(f"{folder} has {count} with no image's suffix, left out:{bullets(others, 10)}")
    if repeats:
        warn(f"These links repeat another folder, and are left out:{bullets(repeats, 10)}")


def walk(folder: Path) -> Iterator[Path]:
    return (folder / name for name in names(folder))


def note_odd_ranges(found: Mapping[str, OddRange]) -> None:
    """Nothing in a file says whether it has 12 bits of 16, or is a dark picture."""
    if found:
        lines = (f"{name}: {own.low:,} to {own.high:,}" for name, own in found.items())
        warn(
            "16 or 32 bits are read as the range 0 to 65,535. These files use only the low part of "
            "that range, and come out nearly black, or they go beyond it. Scale them to the whole "
            f"range, or save them with 8 bits:{bullets(lines, 100)}"
        )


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
        f"{bullets((str(file.path) for file in files), 20)}\n"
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


def to_rgb(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise CzslError(f"more than the limit of {MAX_PIXELS:,} pixels")
    if max(image.size) > MAX_ASPECT * min(image.size):
        raise CzslError(f"one side is more than {MAX_ASPECT} times the other")
    if image.mode == "F":
        raise CzslError("floating-point pixels have no fixed range (save it with 8 or 16 bits)")
    deep = any(re.search(";16[BLN]", str(tile.args)) for tile in getattr(image, "tile", ()))
    image.load()  # which turns a TIFF upright, and removes its tag
    turn, odd = None, None
    # Not ImageOps.exif_transpose, which also rewrites the EXIF and fails on one malformed field.
    with suppress(Exception):  # broken metadata means no rotation
        turn = UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if turn is not None:
        image = image.transpose(turn)
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits instead of scaling
        values = np.asarray(image)
        if values.min() < 0 or not NARROW <= values.max() < 2**16:
            odd = OddRange(int(values.min()), int(values.max()))
        image = Image.fromarray((values.clip(0, 65535) >> 8).astype(np.uint8))
    elif deep:  # colour with 16 bits, of which Pillow has kept the upper 8
        values = np.asarray(image.convert("RGB"))
        if (high := 256 * int(values.max()) + 255) < NARROW:
            odd = OddRange(256 * int(values.min()), high)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    if odd:
        image.info[VALUES] = odd
    return image
