"""A file of features: for each split, the named parts of its images, as arrays `split/part`."""

import itertools
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from czsl.formats import artifacts, migrations

DECOYS = "decoys"  # stored like a split
FLOAT = np.dtype("<f4")
# Takes a split, the index of an image in it, and that image's parts.
Put = Callable[[str, int, Mapping[str, Any]], None]


@contextmanager
def writing(
    path: Path, counts: dict[str, int], widths: dict[str, int], **about: Any
) -> Iterator[Put]:
    """Rows may come in any order, and go straight to disk.

    The safetensors library writes only arrays that are in memory, so its header is made here.
    """
    header: dict[str, Any] = {"__metadata__": artifacts.metadata(**about, **_layout(widths))}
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
    artifacts.write_arrays(path, arrays, **_layout(next(iter(splits.values()))))


def _layout(parts: Collection[str]) -> dict[str, Any]:
    return {"parts": list(parts), "columns": None}


def _header(path: Path) -> tuple[dict[str, Any], dict[str, Any], int]:
    """Its facts in today's format, the arrays' entries, and where their bytes start."""
    version, found = artifacts.read_header(path)
    with path.open("rb") as file:
        arrays = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        return migrations.image_features(version, found, arrays, path), arrays, file.tell()


def facts(path: Path) -> dict[str, Any]:
    return _header(path)[0]


def has(path: Path, split: str) -> bool:
    return any(name.partition("/")[0] == split for name in _header(path)[1])


class Split:
    """A split's parts in their order: all, or `only` some.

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
        about, header, self._start = _header(path)
        self._path, self._arrays, splits = path.absolute(), {}, np.atleast_1d(split).tolist()
        for name in (name for name in about["parts"] if only is None or name in only):
            span = about["columns"] and about["columns"][name]
            entries = [header[s if span else f"{s}/{name}"] for s in splits]
            self._arrays[name] = [{"span": span or (0, e["shape"][1]), **e} for e in entries]
        spans = {name: arrays[0]["span"] for name, arrays in self._arrays.items()}
        self.widths = {name: stop - start for name, (start, stop) in spans.items()}
        self._firsts = np.cumsum([0, *(a["shape"][0] for a in next(iter(self._arrays.values())))])
        self.chosen = np.arange(self._firsts[-1]) if chosen is None else chosen

    def read(self, rows: np.ndarray | slice = slice(None)) -> dict[str, np.ndarray]:
        index = self.chosen[rows]
        split = np.searchsorted(self._firsts, index, side="right") - 1
        parts = {name: np.empty((len(index), width), FLOAT) for name, width in self.widths.items()}
        for name, arrays in self._arrays.items():
            for s, array in enumerate(arrays):
                parts[name][split == s] = self._read(array, index[split == s] - self._firsts[s])
        return parts

    def _read(self, array: dict[str, Any], index: np.ndarray) -> np.ndarray:
        start, shape = self._start + array["data_offsets"][0], tuple(array["shape"])
        return np.asarray(
            np.memmap(self._path, FLOAT, "r", start, shape)[index, slice(*array["span"])]
        )

    def batch_rows(self, size: int | None = None) -> list[np.ndarray]:
        count, size = len(self.chosen), size or self.BATCH
        return np.split(np.arange(count), range(size, count, size))

    def batches(self, size: int | None = None) -> Iterator[dict[str, np.ndarray]]:
        return map(self.read, self.batch_rows(size))
