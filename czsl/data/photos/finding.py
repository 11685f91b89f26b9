"""The image files in a folder. A bundle's script holds this very source."""

import os
from collections.abc import Iterator
from pathlib import Path

from czsl.errors import CzslError, bullets, pluralize, warn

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
    names = (
        name
        for name in all_names(folder, repeats)
        if not has_suffix(name) and name != "reviewed.csv"
    )
    others = [name if (folder / name).exists() else f"{name}, a broken link" for name in names]
    if others:
        count = pluralize(len(others), "file")
        warn(f"{folder} has {count} with no image's suffix, left out:{bullets(others)}")
    if repeats:
        warn(f"These links repeat another folder, and are left out:{bullets(repeats)}")


def walk(folder: Path) -> Iterator[Path]:
    return (folder / name for name in names(folder))


def files_at(places: list[Path]) -> list[Path]:
    """The files that are named, and the images in the folders that are."""
    files = [file for at in places for file in (walk(at) if at.is_dir() else [at])]
    for folder in filter(Path.is_dir, places):
        note_others(folder)
    if not files:
        raise CzslError(f"There are no images in {', '.join(map(str, places))}.")
    return files
