"""A file of features: for each split, the named parts of its images, as arrays `split/part`."""

import itertools
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from czsl import artifacts
from czsl.backbones.part_names import FLAT

FLOAT = np.dtype("<f4")
# Takes a split, the index of an image in it, and that image's parts.
Put = Callable[[str, int, Mapping[str, Any]], None]


@contextmanager
def writing(
    path: Path, counts: dict[str, int], widths: dict[str, int], **facts: Any
) -> Iterator[Put]:
    """Rows may come in any order, and go straight to disk.

    The safetensors library writes only arrays that are in memory, so its header is made here.
    """
    header: dict[str, Any] = {"__metadata__": artifacts.metadata(parts=list(widths), **facts)}
    size = 0
    for (split, count), (part, width) in itertools.product(counts.items(), widths.items()):
        span = [size, size := size + count * width * FLOAT.itemsize]
        header[f"{split}/{part}"] = {"dtype": "F32", "shape": [count, width], "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with artifacts.atomic(path) as partial, partial.open("wb") as file:
        start = file.write(len(text).to_bytes(8, "little") + text)

        def put(split: str, index: int, parts: Mapping[str, Any]) -> None:
            for part, width in widths.items():
                offset = header[f"{split}/{part}"]["data_offsets"][0]
                file.seek(start + offset + index * width * FLOAT.itemsize)
                file.write(np.asarray(parts[part], FLOAT).tobytes())

        yield put


def write(path: Path, splits: Mapping[str, Mapping[str, Any]]) -> None:
    arrays = {f"{s}/{name}": part for s, parts in splits.items() for name, part in parts.items()}
    artifacts.write_arrays(path, arrays, parts=list(next(iter(splits.values()))))


class Split:
    """A split's parts in their order: all, or `only` some. Format 1 has just the part `flat`.

    The file is mapped for one read at a time. A lasting map would count as the process's memory.
    """

    BATCH = 8192

    def __init__(
        self,
        path: Path,
        split: str,
        only: Collection[str] | None = None,
        chosen: np.ndarray | None = None,
    ) -> None:
        """With `chosen`, it has only the images of those indices."""
        names, keys = artifacts.read_facts(path).get("parts"), {FLAT: split}
        if names is not None:
            keys = {name: f"{split}/{name}" for name in names if only is None or name in only}
        with path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            self._path, self._start = path.absolute(), file.tell()
        self._arrays = {name: header[key] for name, key in keys.items()}
        self.widths = {name: array["shape"][1] for name, array in self._arrays.items()}
        count = next(iter(self._arrays.values()))["shape"][0]
        self.chosen = np.arange(count) if chosen is None else chosen

    def read(self, rows: np.ndarray | slice = slice(None)) -> dict[str, np.ndarray]:
        parts = {}
        for name, array in self._arrays.items():
            start, shape = self._start + array["data_offsets"][0], tuple(array["shape"])
            parts[name] = np.asarray(
                np.memmap(self._path, FLOAT, "r", start, shape)[self.chosen[rows]]
            )
        return parts

    def batch_rows(self, size: int | None = None) -> list[np.ndarray]:
        count, size = len(self.chosen), size or self.BATCH
        return np.split(np.arange(count), range(size, count, size))

    def batches(self, size: int | None = None) -> Iterator[dict[str, np.ndarray]]:
        return map(self.read, self.batch_rows(size))
