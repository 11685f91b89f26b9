"""Checks and writes the files that commands make for the user, so that nobody's work is lost.

An output must not lie where DVC would delete it, nor replace a file that a person has edited. A
receipt, which is a hidden file beside each output, holds the hash of what czsl wrote. czsl replaces
a file only if it still has that hash.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from czsl.config import paths
from czsl.errors import CzslError
from czsl.formats.artifacts import atomic_write, fingerprint, write_text
from czsl.projects import ignoring


def check_location(path: Path) -> None:
    """Raise if an output file or folder at `path` is unwritable, or the pipeline would erase it."""
    for full_path in (path.absolute(), path.resolve()):
        for root in _enclosing_projects(full_path):
            relative = Path(os.path.normpath(full_path.relative_to(root)))
            for folder in paths.REWRITTEN:
                if relative.is_relative_to(folder):
                    names = (relative.name, f"my-{relative.name}")
                    free_name = next(name for name in names if not (root / name).is_dir())
                    raise CzslError(
                        f"{path} would be lost, since the pipeline rewrites {folder}. "
                        f"Choose another place, such as {root / free_name}."
                    )
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise CzslError(f"The output {path} cannot be written, since {folder} takes no new file.")


def check_file(path: Path, suffixes: tuple[str, ...]) -> None:
    """Raise if `path` is unfit as an output file. Call it before any long computation.

    Call it before the long computation whose result the file is to hold. It is unfit if its suffix
    is not in `suffixes`, its folder is unwritable or is erased by the pipeline, or it holds content
    that czsl did not write.
    """
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise CzslError(f"The output {path} should be a file that ends in {' or '.join(suffixes)}.")
    check_location(path)
    _check_unedited(path)


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` when the block ends.

    Raise instead if `path` then holds content that czsl did not write, such as a person's edits.
    The new file's hash is kept in a hidden file beside it, to detect later edits, and git is told
    to ignore the file.
    """
    with atomic_write(path) as partial:
        yield partial
        new_hash = fingerprint(partial)
        old_hashes = _check_unedited(path)
        # The receipt lists both for a moment, so that the old file is still recognised if the
        # process is killed before it is replaced.
        write_text(_receipt_path(path), "\n".join([*old_hashes, new_hash]))
    write_text(_receipt_path(path), new_hash)
    keep_from_experiments(path)


def keep_from_experiments(path: Path) -> None:
    """Make git ignore `path` in every project around it, so that no DVC experiment reverts it."""
    for root in _enclosing_projects(path.resolve()):
        ignoring.ignore(path.resolve(), root)


def _enclosing_projects(path: Path) -> list[Path]:
    """Return the folders above `path` that have a params.yaml."""
    return [root for root in path.parents if (root / paths.PARAMS).is_file()]


def _receipt_path(path: Path) -> Path:
    """Return the hidden file that records the hash of what czsl wrote to `path`."""
    return path.with_name(f".{path.name}.czsl")


def _check_unedited(path: Path) -> list[str]:
    """Raise unless the file at `path` is absent, empty, or exactly as czsl wrote it.

    Return a list with the file's hash, or an empty list if the file is absent or empty.
    """
    if not (path.is_file() and path.stat().st_size):
        return []
    file_hash = fingerprint(path)
    receipt = _receipt_path(path)
    if not (receipt.is_file() and file_hash.encode() in receipt.read_bytes().split()):
        raise CzslError(
            f"{path} "
            + ("has changed since czsl wrote it" if receipt.is_file() else "may hold your own work")
            + ", and is not overwritten. Give another name, or move or delete it."
        )
    return [file_hash]
