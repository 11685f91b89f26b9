"""Versioned files that are either whole or absent."""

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
def atomic(path: Path) -> Iterator[Path]:
    """Yield a name to write to, which replaces `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Mapping[str, Any], indent: int | None = 2) -> None:
    whole = {"format_version": FORMAT_VERSION, **content}
    write_text(path, json.dumps(whole, indent=indent, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """For a file that is alike in every format. czsl/formats/migrations.py reads the others."""
    return read_versioned(path)[1]


def read_versioned(path: Path) -> tuple[int, dict[str, Any]]:
    with _reading(path):
        return versioned(path.read_bytes(), path)


def versioned(text: str | bytes, origin: Path | str) -> tuple[int, dict[str, Any]]:
    """The format of a JSON document, and the rest of its content."""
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
    """One key, because safetensors writes several in an order that changes from run to run."""
    return {"czsl": json.dumps({"format_version": FORMAT_VERSION, **facts})}


def write_arrays(path: Path, arrays: Mapping[str, Any], **facts: Any) -> None:
    """Store NumPy arrays or CPU tensors, with JSON facts about them."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with atomic(path) as partial:
        try:
            save_file(contiguous, partial, metadata(**facts))
        except SafetensorError as error:  # which is how it reports a full disk
            raise OSError(f"{path} cannot be written: {first_line(error)}") from None
        partial.chmod(path.parent.stat().st_mode & 0o666)  # safetensors writes private files


def read_metadata(path: Path) -> dict[str, Any]:
    return read_header(path)[1]


def read_header(path: Path) -> tuple[int, dict[str, Any]]:
    """The format of a file of arrays, and its facts."""
    with _reading(path), safe_open(path, "numpy") as file:
        return versioned((file.metadata() or {}).get("czsl", "{}"), path)


def read_arrays(path: Path, *names: str, framework: str = "numpy") -> dict[str, Any]:
    """The named arrays, or all. With `framework="pt"` they are tensors mapped from the file."""
    read_metadata(path)
    with _reading(path), safe_open(path, framework) as file:
        return {name: file.get_tensor(name) for name in names or file.keys()}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise CzslError(f"{path} is missing. `dvc repro` makes it.") from None
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError, SafetensorError) as error:
        raise CzslError(
            f"{path} is damaged ({first_line(error)}). Copy or make it again."
        ) from None


def fingerprint(*parts: Any) -> str:
    """A short hash of JSON values, bytes and files. A file has the hash of its bytes."""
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


def stamp(path: str) -> tuple[int, int, int, int]:
    """Changes when the file does. A copy can keep its size and mtime, but not ctime or inode."""
    try:
        facts = os.stat(path)  # noqa: PTH116, since making the paths would take most of the time
    except OSError:  # which reading it will report
        return -1, -1, -1, -1
    return facts.st_size, facts.st_mtime_ns, facts.st_ino % 2**63, facts.st_ctime_ns


def hashes_to_int64(fingerprints: Iterable[str]) -> np.ndarray:
    """[N] int64, for keeping many in an array."""
    return np.frombuffer(bytes.fromhex("".join(fingerprints)), "<i8").copy()


def read_pickled(path: Path) -> Any:
    """What other code has written with `torch.save`, if that is only tensors and plain data."""
    import torch  # slow to import

    with _reading(path), path.open("rb") as file:
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except Exception:  # unpickling junk can raise nearly anything
            raise CzslError(
                f"{path} is damaged, or holds more than plain data and is unsafe to load. "
                "Get a new copy."
            ) from None
