"""Getting an archive once, and unpacking it safely."""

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
from czsl.data.photos.finding import is_clutter
from czsl.data.sources import download
from czsl.errors import CzslError, bullets, first_line, warn
from czsl.formats.artifacts import atomic

MARKS = b"PK", b"\x1f\x8b"  # with which a zip and a gzip file start
PAGE, OTHER, CUT = "an HTML page, not an archive", "another archive", "cut off or damaged"
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error)


@dataclass(frozen=True)
class Archive:
    file: str
    size: int  # bytes in one known download; no checksums are published
    inside: str  # the folder of the archive that is wanted
    target: str  # where that goes in the field's layout
    or_top: str | None = None  # a folder whose presence shows that `inside` is the archive's top

    def root(self, names: list[str]) -> PurePosixPath | None:
        """The wanted folder, in an archive with these members."""
        for folder, root in ((self.inside, self.inside), (self.or_top, ".")):
            if folder and any(_path(name).is_relative_to(folder) for name in names):
                return PurePosixPath(root)
        return None


def _path(member: str) -> PurePosixPath:
    return PurePosixPath(member.replace("\\", "/"))


def fetch(archive: Archive, urls: list[str], key: str) -> Path:
    """The archive in the store, downloaded if it is not there. `key` is the param with the URLs."""
    path = paths.store() / "archives" / archive.file
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if path.exists():
            if fault := _fault(path, archive):
                raise CzslError(
                    f"{path} is {fault}. Replace it, or delete it to download it again."
                )
        else:
            _download_any(archive, urls, path, key)
    if path.stat().st_size != archive.size:
        warn(
            f"{archive.file} has {path.stat().st_size:,} bytes; a known copy has {archive.size:,}."
        )
    return path


def _download_any(archive: Archive, urls: list[str], path: Path, key: str) -> None:
    def partial_of(url: str) -> Path:  # one for each address: two mirrors may differ
        return path.with_name(f"{path.name}.{hashlib.sha256(url.encode()).hexdigest()[:8]}.part")

    failures = []
    for url in urls:
        if failure := _download(url, partial_of(url), archive):
            failures.append(f"{url}: {failure}")
        else:
            partial_of(url).replace(path)
            for other in urls:
                partial_of(other).unlink(missing_ok=True)
            return
    raise CzslError(
        f"{path.name} could not be downloaded:{bullets(failures or ['no URL is listed'])}\n"
        f"Put a copy at {path.resolve()}, or add a URL to {key}."
    )


def _download(url: str, partial: Path, archive: Archive) -> str | None:
    """Continue a download. Returns what went wrong, if anything did."""
    kept = partial.with_suffix(".rejected")
    if kept.exists() and (fault := _fault(kept, archive)) and fault.startswith(OTHER):
        return f"what arrived earlier is {fault}. Delete {kept.resolve()} to download it again"

    def is_cut() -> bool:
        _unwrap(partial)
        return not partial.stat().st_size or _fault(partial, archive) == CUT

    if failure := download.resume(url, partial, is_cut):
        return failure
    if (fault := _fault(partial, archive)) == PAGE:
        partial.unlink()
        return f"what arrived is {fault}"
    if fault:  # it may have taken hours, and its user may know how to open it
        partial.replace(kept)
        return f"what arrived is {fault}. It is kept as {kept.resolve()}"
    return None


def _unwrap(path: Path) -> None:
    """`Content-Encoding: gzip` may mean the archive's own compression, or one more around it."""
    with suppress(*DAMAGE), gzip.open(path) as inner:
        if inner.peek(2).startswith(MARKS):
            with atomic(path) as unwrapped, unwrapped.open("wb") as file:
                shutil.copyfileobj(inner, file)


def _fault(path: Path, archive: Archive) -> str | None:
    with path.open("rb") as file:
        start = file.read(512)
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return PAGE
    if not start.startswith(MARKS):
        return "not a zip or tar.gz archive"
    try:
        if archive.root(_names(path)) is None:
            return f"{OTHER}, with no folder {archive.inside}/"
    except DAMAGE:
        return CUT
    return None


def _names(path: Path) -> list[str]:
    """Of the members. It raises one of DAMAGE if the file is incomplete."""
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
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def unpack(path: Path, archive: Archive, folder: Path) -> None:
    """An archive that `fetch` has returned."""
    root = archive.root(_names(path))
    assert root
    try:
        for name, file in tqdm(_members(path), f"unpacking {path.name}", unit=" files", delay=1):
            member = _path(name)
            if file is None or member.is_absolute() or ".." in member.parts:
                raise CzslError(
                    f"{path} is refused: its member {name!r} is a link or leaves its folder. "
                    "Delete it and get the archive from another source."
                )
            if member.is_relative_to(root) and not any(map(is_clutter, member.parts)):
                target = folder / archive.target / member.relative_to(root)
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as copy:
                    shutil.copyfileobj(file, copy)
    except DAMAGE as error:
        raise CzslError(
            f"{path} is damaged ({first_line(error)}). Delete it to download it again."
        ) from None


def _members(path: Path) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Each file's name and content. A link or device has no content."""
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
