"""Where a command may write for the user, so that neither it nor DVC destroys anyone's work.

A hidden file beside each output holds the hash of what czsl wrote. By that it knows its own
untouched output, which alone it replaces.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from czsl.config import paths
from czsl.errors import CzslError
from czsl.formats.artifacts import atomic, fingerprint, write_text
from czsl.projects import ignoring


def check_place(path: Path) -> None:
    """For a file or a folder."""
    for place in (path.absolute(), path.resolve()):
        for root in _projects(place):
            own = Path(os.path.relpath(place, root))
            for folder in filter(own.is_relative_to, paths.REWRITTEN):
                free = next(n for n in (own.name, f"my-{own.name}") if not (root / n).is_dir())
                raise CzslError(
                    f"{path} would be lost, since the pipeline rewrites {folder}. "
                    f"Choose another place, such as {os.path.relpath(root / free)}."
                )
    folder = next(filter(Path.exists, path.absolute().parents))
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise CzslError(f"The output {path} cannot be written, since {folder} takes no new file.")


def check_file(path: Path, suffixes: tuple[str, ...]) -> None:
    """Before the long work whose result it is to hold."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise CzslError(f"The output {path} should be a file that ends in {' or '.join(suffixes)}.")
    check_place(path)
    _untouched(path)


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield a name to write to. It looks again, since a person may have saved the file since."""
    with atomic(path) as partial:
        yield partial
        new = fingerprint(partial)
        # Both, so that a kill before the file is replaced leaves that one known.
        write_text(_receipt(path), "\n".join([*_untouched(path), new]))
    write_text(_receipt(path), new)
    keep_from_experiments(path)


def keep_from_experiments(path: Path) -> None:
    for root in _projects(path.resolve()):
        ignoring.ignore(path.resolve(), root)


def _projects(place: Path) -> list[Path]:
    return [root for root in place.parents if (root / paths.PARAMS).is_file()]


def _receipt(path: Path) -> Path:
    return path.with_name(f".{path.name}.czsl")


def _untouched(path: Path) -> list[str]:
    """The hash of any file that is there."""
    if not (path.is_file() and path.stat().st_size):
        return []
    own, receipt = fingerprint(path), _receipt(path)
    if not (receipt.is_file() and own.encode() in receipt.read_bytes().split()):
        cause = "has changed since czsl wrote it" if receipt.is_file() else "may hold your own work"
        raise CzslError(
            f"{path} {cause}, and is not overwritten. Give another name, or move or delete it."
        )
    return [own]
