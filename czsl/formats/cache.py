"""Reads and writes cache files, which only save work.

Each is checked against a checksum when it is read, so a damaged or deleted one does no harm.
"""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load as load_arrays

from czsl.formats.artifacts import fingerprint, parse_versioned, write_arrays

Arrays = dict[str, np.ndarray]


def save(path: Path, key: str, arrays: Arrays) -> None:
    """Write arrays to a cache file, from which `load` returns them only for the same `key`."""
    # The name is unique because another run may be writing the same file.
    temporary = path.with_name(f".{uuid.uuid4().hex}")
    try:
        write_arrays(temporary, arrays, checksum=checksum(arrays, key))
        temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()


def checksum(arrays: Arrays, key: str) -> str:
    """Return a hash of the key and of the arrays' names, types, shapes and values."""
    names = sorted(arrays)
    layouts = [(name, arrays[name].dtype.str, arrays[name].shape) for name in names]
    return fingerprint(key, layouts, *(arrays[name].tobytes() for name in names))


def load(path: Path, key: str) -> Arrays | None:
    """Return the arrays that `save` wrote with this key, or None if they are absent or damaged."""
    return load_versioned(path, key)[0]


def load_versioned(path: Path, key: str) -> tuple[Arrays | None, int]:
    """Return a cache file's arrays and its format version.

    The arrays are None if the file is absent, damaged or saved under another `key`, and the version
    is 0 if the file is unreadable. The file is opened only once, since a run may read a million
    cache files.
    """
    try:
        content = path.read_bytes()
        arrays = load_arrays(content)
        header_size = int.from_bytes(content[:8], "little")
        header = json.loads(content[8 : 8 + header_size])
        version, facts = parse_versioned(header["__metadata__"]["czsl"], path)
    except (OSError, SafetensorError, KeyError, ValueError):
        return None, 0
    if facts.get("checksum") != checksum(arrays, key):
        return None, version
    return arrays, version


@contextmanager
def memo(path: Path, key: str) -> Iterator[dict[str, bytes]]:
    """Yield a dict of many small results that is loaded from one cache file, and saved back to it.

    It starts empty if the file was saved with another `key`. Changes are saved when the block
    ends, even by an error or Ctrl-C.
    """
    arrays = load(path, key)
    stored = _unpack_entries(arrays) if arrays else {}
    entries = dict(stored)
    try:
        yield entries
    finally:
        if entries != stored:
            with suppress(OSError):  # the project may be read-only
                save(path, key, _pack_entries(entries))


def _pack_entries(entries: dict[str, bytes]) -> Arrays:
    """Return a dict as three arrays: its joined names, its joined values, and each value's end."""
    return {
        "names": np.frombuffer(os.fsencode("\0".join(entries)), np.uint8),
        "values": np.frombuffer(b"".join(entries.values()), np.uint8),
        "ends": np.cumsum([len(value) for value in entries.values()]),
    }


def _unpack_entries(arrays: Arrays) -> dict[str, bytes]:
    """Rebuild a dict of bytes from three arrays: joined names, joined values and end offsets."""
    names = os.fsdecode(arrays["names"].tobytes()).split("\0")
    values = arrays["values"].tobytes()
    ends = arrays["ends"].tolist()
    starts = [0, *ends]
    return {name: values[start:end] for name, start, end in zip(names, starts, ends, strict=False)}
