"""This module lists the image files in a folder.

Its source is copied into the script of an exported bundle.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from czsl.errors import CzslError, bullets, pluralize, warn

MAX_DEPTH = 100  # levels of nested folders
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
    """Return whether a file or folder is hidden, or was left by a desktop or by Excel."""
    return name.startswith(".") or is_left_by_desktop(name)


def is_left_by_desktop(name: str) -> bool:
    """Return whether a file or folder is one that a desktop or Excel makes for its own use."""
    return name.startswith(("._", "~$", ".Trash", ".thumbnails")) or name.lower() in CLUTTER


def has_image_suffix(name: str) -> bool:
    """Return whether a file name ends in an image format's suffix."""
    return name[name.rfind(".") :].lower() in SUFFIXES


def list_files(folder: Path, repeats: list[str] | None = None) -> Iterator[str]:
    """Yield the relative paths of all files under a folder, in a fixed order.

    Hidden files and system leftovers such as Thumbs.db are skipped. Links are followed. A linked
    folder whose files are already listed under another path is skipped, and its path is appended to
    `repeats`.
    """

    def fail(error: OSError) -> None:
        """Raise an error that `os.walk` would otherwise ignore."""
        raise error

    visited = set()
    root = folder.resolve()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        real_path = Path(os.path.realpath(parent))
        parts = Path(parent).relative_to(folder).parts
        if len(parts) > MAX_DEPTH:
            raise CzslError(
                f"{folder / parts[0]} has folders nested deeper than the limit of {MAX_DEPTH}. "
                "Move its images up, or move it away."
            )
        real_parts = real_path.relative_to(root).parts if real_path.is_relative_to(root) else parts
        is_listed_elsewhere = real_parts != parts and not any(map(is_clutter, real_parts))
        if real_path in visited or is_listed_elsewhere:
            folders.clear()
            if repeats is not None:
                repeats.append("/".join(parts))
            continue
        visited.add(real_path)
        folders[:] = sorted(name for name in folders if not is_clutter(name))
        yield from ("/".join((*parts, name)) for name in sorted(files) if not is_clutter(name))


def list_images(folder: Path) -> Iterator[str]:
    """Yield the relative paths of the image files under a folder, in a fixed order."""
    return filter(has_image_suffix, list_files(folder))


def warn_about_ignored_files(folder: Path) -> None:
    """Warn about the files and links in a folder that are skipped when its images are listed.

    These are files with no image suffix, apart from those of a review, and links to folders that
    are listed already. The warning keeps any input from being left out unnoticed.
    """
    repeats: list[str] = []
    ignored = [
        name
        for name in list_files(folder, repeats)
        if not has_image_suffix(name) and name not in ("reviewed.csv", "reviewed.log")
    ]
    if ignored:
        warn(
            f"{folder} has {pluralize(len(ignored), 'file')} with no image's suffix, left out:"
            + bullets(
                name if (folder / name).exists() else f"{name}, a broken link" for name in ignored
            )
        )
    if repeats:
        warn(f"These links repeat another folder, and are left out:{bullets(repeats)}")


def walk(folder: Path) -> Iterator[Path]:
    """Yield the full paths of the image files under a folder, in a fixed order."""
    return (folder / name for name in list_images(folder))


def expand_image_paths(places: list[Path]) -> list[Path]:
    """Return the given paths with each folder replaced by its images, and raise if none remain."""
    files = [file for path in places for file in (walk(path) if path.is_dir() else [path])]
    for folder in filter(Path.is_dir, places):
        warn_about_ignored_files(folder)
    if not files:
        raise CzslError(f"There are no images in {', '.join(map(str, places))}.")
    return files
