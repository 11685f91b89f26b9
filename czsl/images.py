"""Image files as people have them: finding them, and reading them under their hash."""

import io
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from PIL import Image, UnidentifiedImageError

from czsl import opening
from czsl.artifacts import fingerprint
from czsl.errors import CzslError, bullets, counted, first_line, warn

MAX_BYTES = 2**31
MAX_DEPTH = 100  # of folders in folders
# Some that Pillow cannot read, such as camera RAW, are listed so that they are reported.
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif"}
    | {".ppm", ".pgm", ".heic", ".heif", ".dng", ".cr2", ".cr3", ".jp2", ".jxl", ".nef", ".arw"}
    | {".mpo", ".hif", ".apng", ".pnm", ".pbm", ".pjpeg", ".jif"}
)
CLUTTER = frozenset(
    {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "@eadir", "$recycle.bin"}
)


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
        "Run `dvc repro`. If they are of a built-in data set, first delete its folder and run "
        "`dvc repro --force --single-item download`."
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
            return opening.to_rgb(image)
    except UnidentifiedImageError:
        reason = "not an image that can be read (use JPEG, PNG, WebP or HEIC)"
    except Image.DecompressionBombError:
        reason = f"more than the limit of {opening.MAX_PIXELS:,} pixels"
    except MemoryError:
        raise  # the file is not to blame
    except Exception as error:  # each of Pillow's decoders has its own way to fail
        reason = first_line(error)
        if "MAX_TEXT" in reason:
            reason = f"more than the limit of {opening.MAX_METADATA // 2**20} MiB of metadata"
    raise CzslError(f"{origin}: {reason}")


def opens_anew(path: Path) -> bool:
    """Whether formats 1 and 2 read the file otherwise: they took any colours and any 16 bits."""
    try:
        with Image.open(path) as image:
            if opening.is_deep(image):
                opening.to_rgb(image)
            return opening.conversion(image) is not None
    except Exception:  # decoding it says why
        return True
