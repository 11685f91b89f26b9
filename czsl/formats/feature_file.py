"""Reads and writes feature files, which hold the image features of each split.

An image's features come in named parts, such as the tower's output and its pooled blocks. A file
either holds them itself, as arrays named `split/part`, or lists chunks. Those are files in a folder
of the same name, each with the concatenated parts of a few images. A chunk ends at an image whose
hash says so, and not after a fixed count. So a new image changes one chunk, and DVC's cache gains
only that one.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from czsl.errors import CzslError
from czsl.formats import artifacts, migrations

OOD_REFERENCES = "decoys"  # the out-of-distribution references are stored as a split of this name
FLOAT = np.dtype("<f4")
MEAN_CHUNK_ROWS = 64
MAX_CHUNK_BYTES = 2**23

Rows = Iterable[tuple[str, Mapping[str, Any]]]  # each image's hash, and its parts by name


def write_in_chunks(
    path: Path, splits: Mapping[str, Rows], widths: dict[str, int], **about: Any
) -> None:
    """Stream each split's image features into many small files, and write their index to `path`.

    A split yields each image's hash and its named feature vectors, whose lengths `widths` gives.
    The small files (chunks) go in a folder named as `path` without its suffix, and those of an
    earlier run that are no longer listed are deleted. `about` is stored as metadata.
    """
    folder = path.with_suffix("")
    chunks: dict[str, list[tuple[str, int]]] = {split: [] for split in splits}
    path.unlink(missing_ok=True)
    for split, rows in splits.items():
        for hashes, features in _chunks(rows, widths):
            chunk_name = artifacts.fingerprint(hashes)
            chunks[split].append((chunk_name, len(hashes)))
            artifacts.write_arrays(folder / f"{chunk_name}.safetensors", {"rows": features})
    edges = np.cumsum([0, *widths.values()]).tolist()
    columns = {name: edges[i : i + 2] for i, name in enumerate(widths)}
    artifacts.write_arrays(path, {}, **about, parts=list(widths), columns=columns, chunks=chunks)

    in_use = {name for split_chunks in chunks.values() for name, _ in split_chunks}
    stale_files = [file for file in folder.iterdir() if file.stem not in in_use]
    for file in stale_files:
        file.unlink()


def _chunks(rows: Rows, widths: dict[str, int]) -> Iterator[tuple[list[str], np.ndarray]]:
    """Group consecutive images, and yield each group's n hashes and its features [n, width].

    A row joins an image's named feature vectors in the order of `widths`. A group ends at a size
    limit, or at an image whose hash is a multiple of `MEAN_CHUNK_ROWS`, so that a new image leaves
    most groups unchanged. The yielded array is reused, and the next group overwrites it.
    """
    width = sum(widths.values())
    max_rows = max(1, MAX_CHUNK_BYTES // FLOAT.itemsize // width)
    buffer = np.empty((max_rows, width), FLOAT)
    hashes: list[str] = []
    for image_hash, parts in rows:
        np.concatenate([parts[name] for name in widths], out=buffer[len(hashes)])
        hashes.append(image_hash)
        if int(image_hash, 16) % MEAN_CHUNK_ROWS == 0 or len(hashes) == max_rows:
            yield hashes, buffer[: len(hashes)]
            hashes = []
    if hashes:
        yield hashes, buffer[: len(hashes)]


def write(path: Path, splits: Mapping[str, Mapping[str, Any]]) -> None:
    """Write image features, as {split: {feature name: [N, width]}}, to one safetensors file."""
    arrays = {
        f"{split}/{name}": part for split, parts in splits.items() for name, part in parts.items()
    }
    first_split = next(iter(splits.values()))
    artifacts.write_arrays(path, arrays, parts=list(first_split), columns=None, chunks=None)


def _header(path: Path) -> tuple[dict[str, Any], dict[str, Any], int]:
    """Return a file's metadata in the current format, its safetensors header, and its data offset.

    The header has each array's shape and position, which counts from that offset.
    """
    version, stored_metadata = artifacts.read_header(path)
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(header_size))
        data_start = file.tell()
    return migrations.image_features(version, stored_metadata, header, path), header, data_start


def read_metadata(path: Path) -> dict[str, Any]:
    """Return an image feature file's metadata, migrated to the current format.

    It includes the names of the feature vectors ("parts") and, if recorded, the backbone.
    """
    return _header(path)[0]


def has_split(path: Path, split: str) -> bool:
    """Return whether the feature file holds a split of this name."""
    metadata, header, _ = _header(path)
    return any(name.partition("/")[0] == split for name in metadata["chunks"] or header)


class _StoredArray(NamedTuple):
    """Says where an array of features [n, width] lies on disk, and which parts it holds."""

    path: Path
    start: int | None  # the offset of its first byte, or None if the array ends its file
    shape: tuple[int, int]
    spans: dict[str, Any]  # the first column and the end column of each part

    def memory_map(self) -> np.ndarray:
        """Return the array, memory-mapped and read-only."""
        try:
            array_bytes = FLOAT.itemsize * self.shape[0] * self.shape[1]
            offset = self.start or self.path.stat().st_size - array_bytes
            return np.memmap(self.path, FLOAT, "r", offset, self.shape)
        except (FileNotFoundError, OverflowError, ValueError):
            raise CzslError(f"{self.path} is missing or damaged. `dvc repro` makes it.") from None


def _blocks(path: Path, splits: list[str]) -> list[list[_StoredArray]]:
    """Return where the features of the given splits lie on disk, without reading them.

    There is one inner list for each run of consecutive images, which locates the arrays that hold
    their features. A run is one of the small files that `path` lists or, if it lists none, a whole
    split.
    """
    metadata, header, data_start = _header(path)
    columns = metadata["columns"]
    if metadata["chunks"]:
        folder = path.with_suffix("")
        width = max(stop for _, stop in columns.values())
        return [
            [_StoredArray(folder / f"{name}.safetensors", None, (count, width), columns)]
            for split in splits
            for name, count in metadata["chunks"][split]
        ]

    def locate(key: str, spans: dict[str, Any]) -> _StoredArray:
        """Return the position and shape of the array `key` in the safetensors file.

        `spans` maps each feature's name to its range of columns, or to None for all columns.
        """
        count, width = header[key]["shape"]
        spans = {name: span or (0, width) for name, span in spans.items()}
        offset = data_start + header[key]["data_offsets"][0]
        return _StoredArray(path, offset, (count, width), spans)

    if columns:  # format 1 has one array a split, with all of the parts
        return [[locate(split, columns)] for split in splits]
    return [
        [locate(f"{split}/{name}", {name: None}) for name in metadata["parts"]] for split in splits
    ]


class FeatureReader:
    """Reads any rows of a split's features from disk, without holding the rest in memory.

    A file is memory-mapped for one read at a time. A lasting map would count as the process's
    memory.
    """

    BATCH = 8192

    def __init__(
        self,
        path: Path,
        split: str | tuple[str, ...],
        only: Collection[str] | None = None,
        chosen: np.ndarray | None = None,
    ) -> None:
        """Open a split of an image feature file, or several splits joined end to end.

        Each image has several named feature vectors. `only` names those to read, which keep their
        stored order, and `chosen` has the indices of the images to read. By default all are read.
        """
        self._blocks = _blocks(path.absolute(), np.atleast_1d(split).tolist())
        self.widths = {
            name: stop - start
            for array in self._blocks[0]
            for name, (start, stop) in array.spans.items()
            if only is None or name in only
        }
        self._block_starts = np.cumsum([0, *(block[0].shape[0] for block in self._blocks)])
        self.chosen = np.arange(self._block_starts[-1]) if chosen is None else chosen

    def read(self, rows: np.ndarray | slice = slice(None)) -> dict[str, np.ndarray]:
        """Read the features of some images from disk, as {feature name: [n, width]}.

        `rows` indexes the images that this reader was opened for. By default all are read.
        """
        images = self.chosen[rows]
        parts = {name: np.empty((len(images), width), FLOAT) for name, width in self.widths.items()}
        # The images are grouped by their block, so that each array is mapped only once.
        block_of_image = np.searchsorted(self._block_starts, images, side="right") - 1
        order = np.argsort(block_of_image, kind="stable")
        blocks, group_starts = np.unique(block_of_image[order], return_index=True)
        for block, output_rows in zip(blocks, np.split(order, group_starts[1:]), strict=False):
            block_rows = images[output_rows] - self._block_starts[block]
            for array in self._blocks[block]:
                names = array.spans.keys() & parts.keys()
                if not names:
                    continue
                features = np.asarray(array.memory_map())
                for name in names:
                    parts[name][output_rows] = features[block_rows, slice(*array.spans[name])]
        return parts

    def batch_rows(self, size: int | None = None) -> list[np.ndarray]:
        """Return the row numbers of this reader's images, in batches of at most `size`."""
        count = len(self.chosen)
        size = size or self.BATCH
        return np.split(np.arange(count), range(size, count, size))

    def batches(self, size: int | None = None) -> Iterator[dict[str, np.ndarray]]:
        """Yield {feature name: [B, width]} for consecutive batches of at most `size` images."""
        return map(self.read, self.batch_rows(size))
