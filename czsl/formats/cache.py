"""Files that only spare work. Each is checked when read, so it may be damaged or deleted."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load as load_arrays

from czsl.formats.artifacts import fingerprint, versioned, write_arrays

Arrays = dict[str, np.ndarray]


def save(path: Path, key: str, arrays: Arrays) -> None:
    own = path.with_name(f".{uuid.uuid4().hex}")  # another run may be writing the same file
    try:
        write_arrays(own, arrays, checksum=checksum(arrays, key))
        own.replace(path)
    finally:
        with suppress(OSError):
            own.unlink()


def checksum(arrays: Arrays, key: str) -> str:
    parts = [(name, arrays[name].dtype.str, arrays[name].shape) for name in sorted(arrays)]
    return fingerprint(key, parts, *(arrays[name].tobytes() for name in sorted(arrays)))


def load(path: Path, key: str) -> Arrays | None:
    """What `keep` wrote under this key, unless it is absent or damaged."""
    return load_versioned(path, key)[0]


def load_versioned(path: Path, key: str) -> tuple[Arrays | None, int]:
    """With its format. It opens the file once, since a run may read a million."""
    try:
        arrays = load_arrays(content := path.read_bytes())
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        version, facts = versioned(header["__metadata__"]["czsl"], path)
    except (OSError, SafetensorError, KeyError, ValueError):
        return None, 0
    return arrays if facts.get("checksum") == checksum(arrays, key) else None, version


@contextmanager
def memo(path: Path, key: str) -> Iterator[dict[str, bytes]]:
    """Many small results in one file. It keeps what is in the dict at the end, even on Ctrl-C."""
    earlier = {}
    if kept := load(path, key):
        names, values = os.fsdecode(kept["names"].tobytes()).split("\0"), kept["values"].tobytes()
        ends = kept["ends"].tolist()
        earlier = {n: values[a:b] for n, a, b in zip(names, [0, *ends], ends, strict=False)}
    found = dict(earlier)
    try:
        yield found
    finally:
        if found != earlier:
            texts = {"names": os.fsencode("\0".join(found)), "values": b"".join(found.values())}
            arrays = {name: np.frombuffer(text, np.uint8) for name, text in texts.items()}
            with suppress(OSError):  # as in a project that is read-only
                save(path, key, arrays | {"ends": np.cumsum(list(map(len, found.values())))})
