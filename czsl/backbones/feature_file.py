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

DECOYS = "decoys"  # stored like a split, and as a fact. Format 1 has none.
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
        split: str | tuple[str, ...],
        only: Collection[str] | None = None,
        chosen: np.ndarray | None = None,
    ) -> None:
        """Several splits follow each other as one. `chosen` picks images by their indices."""
        names, splits = artifacts.read_facts(path).get("parts"), np.atleast_1d(split).tolist()
        keys = {FLAT: splits}
        if names is not None:
            keys = {n: [f"{s}/{n}" for s in splits] for n in names if only is None or n in only}
        with path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            self._path, self._start = path.absolute(), file.tell()
        self._arrays = {name: [header[key] for key in own] for name, own in keys.items()}
        self.widths = {name: arrays[0]["shape"][1] for name, arrays in self._arrays.items()}
        self._firsts = np.cumsum([0, *(a["shape"][0] for a in next(iter(self._arrays.values())))])
        self.chosen = np.arange(self._firsts[-1]) if chosen is None else chosen

    def read(self, rows: np.ndarray | slice = slice(None)) -> dict[str, np.ndarray]:
        index = self.chosen[rows]
        if len(self._firsts) == 2:
            return {name: self._read(array, index) for name, [array] in self._arrays.items()}
        split = np.searchsorted(self._firsts, index, side="right") - 1
        parts = {name: np.empty((len(index), width), FLOAT) for name, width in self.widths.items()}
        for name, arrays in self._arrays.items():
            for s, array in enumerate(arrays):
                parts[name][split == s] = self._read(array, index[split == s] - self._firsts[s])
        return parts

    def _read(self, array: dict[str, Any], index: np.ndarray) -> np.ndarray:
        start, shape = self._start + array["data_offsets"][0], tuple(array["shape"])
        return np.asarray(np.memmap(self._path, FLOAT, "r", start, shape)[index])

    def batch_rows(self, size: int | None = None) -> list[np.ndarray]:
        count, size = len(self.chosen), size or self.BATCH
        return np.split(np.arange(count), range(size, count, size))

    def batches(self, size: int | None = None) -> Iterator[dict[str, np.ndarray]]:
        return map(self.read, self.batch_rows(size))
