"""This module downloads an archive once, checks it, and unpacks it safely."""

import gzip
import hashlib
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from filelock import FileLock
from tqdm import tqdm

from czsl.config import paths
from czsl.data.labels.benchmark_layout import portable_name
from czsl.data.photos.finding import is_clutter
from czsl.data.sources import download
from czsl.errors import CzslError, bullets, first_line, warn
from czsl.formats.artifacts import atomic_write

MAGIC_BYTES = b"PK", b"\x1f\x8b"  # with which a zip and a gzip file start
DAMAGE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error)

HTML_PAGE_ADVICE = "an HTML page, not an archive"
NOT_AN_ARCHIVE_ADVICE = "not a zip or tar.gz archive"
WRONG_ARCHIVE_ADVICE = "another archive, with no folder {folder}/"
CUT_OFF_ADVICE = "cut off or damaged"
DISCARDED_ADVICE = "what arrived is {fault}"
REJECTED_ADVICE = "what arrived is {fault}. It is kept as {path}"
REJECTED_EARLIER_ADVICE = "what arrived earlier is {fault}. Delete {path} to download it again"


@dataclass(frozen=True)
class Archive:
    """This describes an archive to download, and which of its folders is unpacked where."""

    file: str
    size: int  # bytes in one known download; no checksums are published
    inside: str  # the folder of the archive that is wanted
    target: str  # where that goes in the benchmarks' layout
    top_marker: str | None = None  # without `inside`, this folder shows that the top is wanted

    def root(self, names: list[str]) -> PurePosixPath | None:
        """Return the folder to unpack from an archive whose members' paths are `names`.

        It is `self.inside` if the archive has that folder, or else "." (everything) if it has the
        folder `self.top_marker`. None means that it has neither, and so is the wrong archive.
        """
        if any(_member_path(name).is_relative_to(self.inside) for name in names):
            return PurePosixPath(self.inside)
        if self.top_marker and any(
            _member_path(name).is_relative_to(self.top_marker) for name in names
        ):
            return PurePosixPath(".")
        return None


def _member_path(member: str) -> PurePosixPath:
    """Return an archive member's name as a path, whichever kind of slash it has."""
    return PurePosixPath(member.replace("\\", "/"))


def fetch(archive: Archive, urls: list[str], urls_param: str) -> Path:
    """Return an archive's path in czsl's on-disk cache, downloading it from `urls` if need be.

    Raise if no URL works, or if the cached file is damaged or is another archive. `urls_param` is
    the name of the setting that lists the URLs, for error messages.
    """
    path = paths.store() / "archives" / archive.file
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if path.exists():
            fault = _find_fault(path, archive)
            if fault:
                raise CzslError(
                    f"{path} is {fault}. Replace it, or delete it to download it again."
                )
        else:
            _download_any(archive, urls, path, urls_param)
    if path.stat().st_size != archive.size:
        warn(
            f"{archive.file} has {path.stat().st_size:,} bytes; a known copy has {archive.size:,}."
        )
    return path


def _download_any(archive: Archive, urls: list[str], path: Path, urls_param: str) -> None:
    """Download the archive to `path` from the first URL that works, and raise if none does."""

    def partial_path(url: str) -> Path:
        """Return the path of the `.part` file that holds the unfinished download from `url`.

        Each URL has its own, since two mirrors may serve different bytes, which must not be mixed.
        """
        return path.with_name(f"{path.name}.{hashlib.sha256(url.encode()).hexdigest()[:8]}.part")

    failures = []
    for url in urls:
        failure = _download(url, partial_path(url), archive)
        if failure:
            failures.append(f"{url}: {failure}")
        else:
            partial_path(url).replace(path)
            for other in urls:
                partial_path(other).unlink(missing_ok=True)
            return
    raise CzslError(
        f"{path.name} could not be downloaded:{bullets(failures or ['no URL is listed'])}\n"
        f"Put a copy at {path.resolve()}, or add a URL to {urls_param}."
    )


def _download(url: str, partial: Path, archive: Archive) -> str | None:
    """Start or resume downloading an archive into the file `partial`, and check what arrives.

    Return a message that says what went wrong, or None on success. An HTML page is deleted, and any
    other wrong or damaged file that arrives in full is kept with the suffix `.rejected`.
    """
    rejected = partial.with_suffix(".rejected")
    wrong_archive = WRONG_ARCHIVE_ADVICE.format(folder=archive.inside)
    if rejected.exists() and _find_fault(rejected, archive) == wrong_archive:
        return REJECTED_EARLIER_ADVICE.format(fault=wrong_archive, path=rejected.resolve())

    def is_incomplete() -> bool:
        """Return whether the archive being downloaded is still empty, cut off or damaged.

        Any extra layer of gzip around it is first removed from the file, in place.
        """
        _strip_outer_gzip(partial)
        return not partial.stat().st_size or _find_fault(partial, archive) == CUT_OFF_ADVICE

    failure = download.resume(url, partial, is_incomplete)
    if failure:
        return failure
    fault = _find_fault(partial, archive)
    if fault == HTML_PAGE_ADVICE:
        partial.unlink()
        return DISCARDED_ADVICE.format(fault=fault)
    if fault:  # keep the file: it may have taken hours, and its user may know how to open it
        partial.replace(rejected)
        return REJECTED_ADVICE.format(fault=fault, path=rejected.resolve())
    return None


def _strip_outer_gzip(path: Path) -> None:
    """Remove an extra layer of gzip from around an archive, in place, if it has one.

    A server that sends `Content-Encoding: gzip` may mean the archive's own compression, or may have
    compressed it once more. The layer is removed only if a zip or gzip file lies inside it.
    """
    with suppress(*DAMAGE_ERRORS), gzip.open(path) as inner:
        if inner.peek(2).startswith(MAGIC_BYTES):
            with atomic_write(path) as unwrapped, unwrapped.open("wb") as file:
                shutil.copyfileobj(inner, file)


def _find_fault(path: Path, archive: Archive) -> str | None:
    """Return a message that says why a file is not the expected `archive`, or None if it is.

    It may be an HTML page, no zip or tar.gz file, cut off or damaged, or lack the expected folder.
    """
    with path.open("rb") as file:
        start = file.read(512)
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return HTML_PAGE_ADVICE
    if not start.startswith(MAGIC_BYTES):
        return NOT_AN_ARCHIVE_ADVICE
    try:
        if archive.root(_member_names(path)) is None:
            return WRONG_ARCHIVE_ADVICE.format(folder=archive.inside)
    except DAMAGE_ERRORS:
        return CUT_OFF_ADVICE
    return None


def _member_names(path: Path) -> list[str]:
    """Return the names of an archive's members. Raise one of DAMAGE_ERRORS if it is incomplete."""
    if _is_zip(path):
        with zipfile.ZipFile(path) as zipped:
            # In a cut-off file, the index found can be that of a zip inside it, such as a .t7.
            if min((info.header_offset for info in zipped.infolist()), default=0) > 0:
                raise zipfile.BadZipFile
            return zipped.namelist()
    with gzip.open(path) as stream, tarfile.open(fileobj=stream) as tar:
        names = tar.getnames()
        stream.read()  # the checksum is at the end
    return names


def _is_zip(path: Path) -> bool:
    """Return whether a file starts as a zip file does."""
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def unpack(path: Path, archive: Archive, folder: Path) -> None:
    """Extract the wanted folder of the archive file at `path` into `folder / archive.target`.

    The file must already be known to contain that folder. Raise if the archive is damaged, or if a
    member is a link or would land outside its folder.
    """
    root = archive.root(_member_names(path))
    assert root
    try:
        for name, file in tqdm(_members(path), f"unpacking {path.name}", unit=" files", delay=1):
            member = _member_path(name)
            if file is None or member.is_absolute() or ".." in member.parts:
                raise CzslError(
                    f"{path} is refused: its member {name!r} is a link or leaves its folder. "
                    "Delete it and get the archive from another source."
                )
            if member.is_relative_to(root) and not any(map(is_clutter, member.parts)):
                target = folder / archive.target / member.relative_to(root)
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.with_name(portable_name(target.name)).open("wb") as copy:
                    shutil.copyfileobj(file, copy)
    except DAMAGE_ERRORS as error:
        raise CzslError(
            f"{path} is damaged ({first_line(error)}). Delete it to download it again."
        ) from None


def _members(path: Path) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Yield each archived file's name and an open stream, which is None for a link or a device."""
    if _is_zip(path):
        with zipfile.ZipFile(path) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    with zipped.open(info) as file:
                        yield info.filename, file
    else:
        with tarfile.open(path) as tar:
            for member in tar:
                if not member.isdir():
                    yield member.name, tar.extractfile(member) if member.isfile() else None
