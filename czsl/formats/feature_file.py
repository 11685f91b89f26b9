"""A file of features: for each split, the named parts of its images.

It has them as arrays `split/part`, or it lists chunks, which lie in the folder of its own name. A
chunk has the joined parts of a few images. It ends where an image's hash says so, and not at a
count, so a new image changes one chunk, and DVC's cache gains only that.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from czsl.errors import CzslError
from czsl.formats import artifacts, migrations

OOD_REFERENCES = "decoys"  # stored like a split
FLOAT = np.dtype("<f4")
USUAL_ROWS, MOST_BYTES = 64, 2**23  # of a chunk

Rows = Iterable[tuple[str, Mapping[str, Any]]]  # each image's hash and its parts


def write_in_chunks(
    path: Path, splits: Mapping[str, Rows], widths: dict[str, int], **about: Any
) -> None:
    folder, ends = path.with_suffix(""), np.cumsum([0, *widths.values()]).tolist()
    chunks: dict[str, list[tuple[str, int]]] = {split: [] for split in splits}
    path.unlink(missing_ok=True)
    for split, rows in splits.items():
        for hashes, joined in _chunks(rows, widths):
            chunks[split].append((name := artifacts.fingerprint(hashes), len(hashes)))
            artifacts.write_arrays(folder / f"{name}.safetensors", {"rows": joined})
    columns = {name: ends[i : i + 2] for i, name in enumerate(widths)}
    artifacts.write_arrays(path, {}, **about, parts=list(widths), columns=columns, chunks=chunks)
    names = {name for own in chunks.values() for name, _ in own}
    for earlier in [file for file in folder.iterdir() if file.stem not in names]:
        earlier.unlink()


def _chunks(rows: Rows, widths: dict[str, int]) -> Iterator[tuple[list[str], np.ndarray]]:
    width = sum(widths.values())
    room, hashes = (
        np.empty((max(1, MOST_BYTES // FLOAT.itemsize // width), width), FLOAT),
        list[str](),
    )
    for image, parts in rows:
        np.concatenate([parts[name] for name in widths], out=room[len(hashes)])
        hashes.append(image)
        if int(image, 16) % USUAL_ROWS == 0 or len(hashes) == len(room):
            yield hashes, room[: len(hashes)]
            hashes = []
    if hashes:
        yield hashes, room[: len(hashes)]


def write(path: Path, splits: Mapping[str, Mapping[str, Any]]) -> None:
    arrays = {f"{s}/{name}": part for s, parts in splits.items() for name, part in parts.items()}
    parts = list(next(iter(splits.values())))
    artifacts.write_arrays(path, arrays, parts=parts, columns=None, chunks=None)


def _header(path: Path) -> tuple[dict[str, Any], dict[str, Any], int]:
    """Its facts in today's format, the arrays' entries, and where their bytes start."""
    version, found = artifacts.read_header(path)
    with path.open("rb") as file:
        arrays = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        return migrations.image_features(version, found, arrays, path), arrays, file.tell()


def read_metadata(path: Path) -> dict[str, Any]:
    return _header(path)[0]


def has(path: Path, split: str) -> bool:
    about, arrays, _ = _header(path)
    return any(name.partition("/")[0] == split for name in about["chunks"] or arrays)


class _Array(NamedTuple):
    path: Path
    start: int | None  # None: it is the end of its file
    shape: tuple[int, int]
    spans: dict[str, Any]  # the columns of each part that it has

    def mapped(self) -> np.ndarray:
        try:
            last = self.path.stat().st_size - FLOAT.itemsize * self.shape[0] * self.shape[1]
            return np.memmap(self.path, FLOAT, "r", self.start or last, self.shape)
        except (FileNotFoundError, OverflowError, ValueError):
            raise CzslError(f"{self.path} is missing or damaged. `dvc repro` makes it.") from None


def _blocks(path: Path, splits: list[str]) -> list[list[_Array]]:
    """Runs of images, each with the arrays that hold its parts."""
    about, header, start = _header(path)
    columns, folder = about["columns"], path.with_suffix("")
    if about["chunks"]:
        width = max(stop for _, stop in columns.values())
        listed = (chunk for split in splits for chunk in about["chunks"][split])
        return [
            [_Array(folder / f"{name}.safetensors", None, (n, width), columns)]
            for name, n in listed
        ]

    def array(key: str, spans: dict[str, Any]) -> _Array:
        count, width = header[key]["shape"]
        spans = {name: span or (0, width) for name, span in spans.items()}
        return _Array(path, start + header[key]["data_offsets"][0], (count, width), spans)

    if columns:
        return [[array(split, columns)] for split in splits]
    return [[array(f"{split}/{name}", {name: None}) for name in about["parts"]] for split in splits]


class FeatureReader:
    """A split's parts in their order: all, or `only` some.

    A file is mapped for one read at a time. A lasting map would count as the process's memory.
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
        self._blocks = _blocks(path.absolute(), np.atleast_1d(split).tolist())
        spans = (own for array in self._blocks[0] for own in array.spans.items())
        self.widths = {n: stop - start for n, (start, stop) in spans if only is None or n in only}
        self._firsts = np.cumsum([0, *(block[0].shape[0] for block in self._blocks)])
        self.chosen = np.arange(self._firsts[-1]) if chosen is None else chosen

    def read(self, rows: np.ndarray | slice = slice(None)) -> dict[str, np.ndarray]:
        index = self.chosen[rows]
        blocks = np.searchsorted(self._firsts, index, side="right") - 1
        parts = {name: np.empty((len(index), width), FLOAT) for name, width in self.widths.items()}
        order = np.argsort(blocks, kind="stable")
        touched, starts = np.unique(blocks[order], return_index=True)
        for block, own in zip(touched, np.split(order, starts[1:]), strict=False):
            for array in self._blocks[block]:
                if names := array.spans.keys() & parts.keys():
                    mapped, inside = np.asarray(array.mapped()), index[own] - self._firsts[block]
                    for name in names:
                        parts[name][own] = mapped[inside, slice(*array.spans[name])]
        return parts

    def batch_rows(self, size: int | None = None) -> list[np.ndarray]:
        count, size = len(self.chosen), size or self.BATCH
        return np.split(np.arange(count), range(size, count, size))

    def batches(self, size: int | None = None) -> Iterator[dict[str, np.ndarray]]:
        return map(self.read, self.batch_rows(size))
