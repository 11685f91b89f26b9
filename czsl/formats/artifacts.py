"""Reads, writes and hashes czsl's files. Each has a format version, and is written atomically."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from czsl.errors import CzslError, first_line

FORMAT_VERSION = 3


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write text atomically, in UTF-8 and with its line endings unchanged."""
    with atomic_write(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Mapping[str, Any], indent: int | None = 2) -> None:
    """Write `content` atomically as JSON, with the current `format_version` added."""
    document = {"format_version": FORMAT_VERSION, **content}
    write_text(path, json.dumps(document, indent=indent, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Return the content of a czsl JSON file, without its `format_version` key.

    Nothing is migrated. For a file whose layout differs between format versions, use
    `read_versioned` and a function of czsl/formats/migrations.py.
    """
    return read_versioned(path)[1]


def read_versioned(path: Path) -> tuple[int, dict[str, Any]]:
    """Return a JSON file's format version, and the rest of its content."""
    with _reading(path):
        return parse_versioned(path.read_bytes(), path)


def parse_versioned(text: str | bytes, origin: Path | str) -> tuple[int, dict[str, Any]]:
    """Parse a JSON document, and return its format version and the rest of its content.

    It raises if the version is missing, or newer than this czsl reads. `origin` names the document
    in that message.
    """
    content = json.loads(text)
    version = content.pop("format_version", None) if isinstance(content, dict) else None
    if type(version) is not int or version < 1:
        raise CzslError(f"{origin} has no format_version, so czsl did not write it.")
    if version > FORMAT_VERSION:
        raise CzslError(
            f"{origin} has format version {version}, and this czsl reads up to "
            f"{FORMAT_VERSION}. Upgrade czsl."
        )
    return version, content


def metadata(**facts: Any) -> dict[str, str]:
    """Return safetensors metadata that holds the format version and `facts` as JSON.

    All goes under one key, because safetensors writes several in an order that changes from run to
    run.
    """
    return {"czsl": json.dumps({"format_version": FORMAT_VERSION, **facts})}


def write_arrays(path: Path, arrays: Mapping[str, Any], **facts: Any) -> None:
    """Write NumPy arrays or CPU tensors atomically as safetensors, with `facts` as metadata."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with atomic_write(path) as partial:
        try:
            save_file(contiguous, partial, metadata(**facts))
        except SafetensorError as error:  # safetensors reports a full disk in this way
            raise OSError(f"{path} cannot be written: {first_line(error)}") from None
        partial.chmod(path.parent.stat().st_mode & 0o666)  # safetensors writes private files


def read_metadata(path: Path) -> dict[str, Any]:
    """Return the JSON metadata of a czsl safetensors file, without reading its arrays."""
    return read_header(path)[1]


def read_header(path: Path) -> tuple[int, dict[str, Any]]:
    """Return a czsl safetensors file's format version, and the rest of its JSON metadata."""
    with _reading(path), safe_open(path, "numpy") as file:
        return parse_versioned((file.metadata() or {}).get("czsl", "{}"), path)


def read_arrays(path: Path, *names: str, framework: str = "numpy") -> dict[str, Any]:
    """Return the named arrays of a safetensors file, or all of them if none is named.

    With `framework="pt"` they are tensors that are memory-mapped from the file.
    """
    read_metadata(path)  # checks the format version
    with _reading(path), safe_open(path, framework) as file:
        return {name: file.get_tensor(name) for name in names or file.keys()}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn the errors of reading a missing or damaged file into a `CzslError` that names it."""
    try:
        yield
    except FileNotFoundError:
        raise CzslError(f"{path} is missing. `dvc repro` makes it.") from None
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError, SafetensorError) as error:
        raise CzslError(
            f"{path} is damaged ({first_line(error)}). Copy or make it again."
        ) from None


def fingerprint(*parts: Any) -> str:
    """Return a hash, 16 hex digits long, of JSON values, bytes and files.

    A `Path` stands for its file's content, so a file has the same hash as its bytes.
    """
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            with _reading(part), part.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        elif isinstance(part, bytes):
            digest.update(hashlib.sha256(part).digest())
        else:
            digest.update(json.dumps(part, sort_keys=True).encode())
    return digest.hexdigest()[:16]


def stat_signature(path: str) -> tuple[int, int, int, int]:
    """Return a file's size, mtime, inode and ctime, to tell cheaply whether it has changed.

    A copy can keep the size and the mtime, but not the other two. All are -1 if there is no file.
    """
    try:
        status = os.stat(path)  # noqa: PTH116, since making a Path would take most of the time
    except OSError:  # whoever reads the file will report the error
        return -1, -1, -1, -1
    return status.st_size, status.st_mtime_ns, status.st_ino % 2**63, status.st_ctime_ns


def hashes_to_int64(fingerprints: Iterable[str]) -> np.ndarray:
    """Return N hashes from `fingerprint` as an int64 array [N], which stores many compactly."""
    return np.frombuffer(bytes.fromhex("".join(fingerprints)), "<i8").copy()


def read_pickled(path: Path) -> Any:
    """Load a file that was written with `torch.save`, if it has only tensors and plain data."""
    import torch  # slow to import

    with _reading(path), path.open("rb") as file:
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except Exception:  # unpickling junk can raise nearly anything
            raise CzslError(
                f"{path} is damaged, or holds more than plain data and is unsafe to load. "
                "Get a new copy."
            ) from None
