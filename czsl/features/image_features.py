"""Image features of many files, shared among processes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from torch import Tensor
from tqdm import tqdm

from czsl.backbones.image import ImageTower
from czsl.backbones.parts import Parts
from czsl.compute.runtime import Runtime
from czsl.data.photos.image_file import ImageFile
from czsl.features import ood_references, pixels
from czsl.features.encoder import Encoder, run_tower
from czsl.features.store import ImageFeatures
from czsl.formats import feature_file
from czsl.formats.artifacts import fingerprint
from czsl.formats.feature_file import OOD_REFERENCES

Batch = Sequence[ImageFile]


def encode(
    tower: ImageTower, files: Sequence[ImageFile], runtime: Runtime, patches: int = 0
) -> Parts:
    """Past the store, for adapters and for tokens. Every process gets all, on its CPU."""
    batches = _batches(files, runtime)
    mine = _decoded(tower, batches[runtime.rank :: runtime.world], runtime)
    shares = runtime.gather([run_tower(tower, batch, runtime, patches) for batch in mine])
    return Parts.cat([shares[i % runtime.world][i // runtime.world] for i in range(len(batches))])


def encode_share(encoder: Encoder, splits: dict[str, list[ImageFile]]) -> int:
    """Into the store, this process's part of what that lacks. It waits for no other process."""
    runtime, taken = encoder.runtime, set[str]()
    batches = [own for files in splits.values() for own in _batches(_new(files, taken), runtime)]
    mine = (
        [f for f in own if not encoder.stored(f)] for own in batches[runtime.rank :: runtime.world]
    )
    return sum(1 for _ in _encoded(encoder, list(filter(None, mine))))


def extract(encoder: Encoder, splits: dict[str, list[ImageFile]], path: Path) -> tuple[int, int]:
    """Write the file of features. Returns how many different files were encoded and reused."""
    runtime, record, taken, batches = encoder.runtime, encoder.record, set[str](), []
    for files in splits.values():
        # No batch spans two splits, so test images cannot change another image's rounding.
        batches += _batches(
            [f for f in _new(files, taken) if not encoder.store.has(f.hash)], runtime
        )
    due = {file.hash for batch in batches for file in batch}
    encoded, stream = set(due), _encoded(encoder, batches)

    def rows(files: list[ImageFile]) -> Iterator[tuple[str, ImageFeatures]]:
        for file in files:
            if file.hash in due:
                due.remove(file.hash)
                row = next(stream)
            elif not (row := encoder.stored(file) or {}):  # it is damaged, outdated or deleted
                picture = pixels.to_pixels(file.open(), encoder.tower.resize)
                [row] = encoder.encode(picture[None], [file.hash])
                encoded.add(file.hash)
            yield file.hash, row

    every: dict[str, feature_file.Rows] = {split: rows(files) for split, files in splits.items()}
    every[OOD_REFERENCES] = (("1", row) for row in _decoys(encoder))
    photos = fingerprint([[file.hash for file in files] for files in splits.values()])
    assert record.parts
    feature_file.write_in_chunks(
        path, every, record.parts, backbone=record.model_dump(), photos=photos
    )
    list(stream)  # so that it ends its workers and its bar
    return len(encoded), len(taken) - len(encoded)


def _decoys(encoder: Encoder) -> list[ImageFeatures]:
    """They are kept in the store too, by their pixels."""
    batch = ood_references.as_pixels(encoder.tower)
    hashes = [fingerprint(picture.numpy().tobytes()) for picture in batch]
    if all(rows := list(map(encoder.store.get, hashes))):
        return list(filter(None, rows))
    size = encoder.runtime.batch_size
    starts = range(0, len(batch), size)
    return [
        row for i in starts for row in encoder.encode(batch[i : i + size], hashes[i : i + size])
    ]


def _new(files: list[ImageFile], taken: set[str]) -> list[ImageFile]:
    """Each picture once, and none that is `taken`, which they then are."""
    first = {file.hash: file for file in files if file.hash not in taken}
    taken.update(first)
    return list(first.values())


def _encoded(encoder: Encoder, batches: list[Batch]) -> Iterator[ImageFeatures]:
    if batches:
        encoder.expect(sum(map(len, batches)))
    for batch, decoded in zip(
        batches, _decoded(encoder.tower, batches, encoder.runtime), strict=True
    ):
        yield from encoder.encode(decoded, [file.hash for file in batch])


def _batches(files: Sequence[ImageFile], runtime: Runtime) -> list[Batch]:
    size = runtime.batch_size
    return [files[start : start + size] for start in range(0, len(files), size)]


def _decoded(tower: ImageTower, batches: list[Batch], runtime: Runtime) -> Iterator[Tensor]:
    total = sum(map(len, batches))
    with tqdm(
        desc="images", total=total, unit="image", disable=runtime.rank > 0, delay=1, leave=False
    ) as bar:
        for batch in pixels.load(batches, tower.resize, runtime):
            yield batch
            bar.update(len(batch))
