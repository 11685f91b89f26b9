"""This module computes the image features of many files, in one process or in several."""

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
    """Return the tower's features of the image files, without using the on-disk feature cache.

    This is for what that cache does not hold: the features of a tower with adapters, and the tokens
    of the last `patches` blocks. Distributed processes share the work, and each gets all of the
    results, on its CPU.
    """
    batches = _split_into_batches(files, runtime)
    local_batches = _load_with_progress(tower, batches[runtime.rank :: runtime.world], runtime)
    by_rank = runtime.gather([run_tower(tower, batch, runtime, patches) for batch in local_batches])
    # The batches were dealt out in turn, and are collected in the same order.
    return Parts.cat([by_rank[i % runtime.world][i // runtime.world] for i in range(len(batches))])


def encode_share(encoder: Encoder, splits: dict[str, list[ImageFile]]) -> int:
    """Encode this process's share of the images that are not yet cached, and return how many.

    The batches of all splits are dealt out among the distributed processes, and the features go
    into the on-disk cache. It waits for no other process.
    """
    runtime = encoder.runtime
    seen_hashes: set[str] = set()
    batches: list[Batch] = []
    for files in splits.values():
        batches += _split_into_batches(_take_unseen(files, seen_hashes), runtime)
    local_batches: list[Batch] = []
    for batch in batches[runtime.rank :: runtime.world]:
        missing = [file for file in batch if not encoder.stored(file)]
        if missing:
            local_batches.append(missing)
    return sum(1 for _ in _encode_batches(encoder, local_batches))


def extract(encoder: Encoder, splits: dict[str, list[ImageFile]], path: Path) -> tuple[int, int]:
    """Write the image features of every split to `path`, encoding those not yet cached on disk.

    The features of the out-of-distribution references (flat colours and noise) are written too. It
    returns how many distinct files were encoded, and how many were reused from the cache.
    """
    seen_hashes: set[str] = set()
    batches: list[Batch] = []
    for files in splits.values():
        missing = [
            file for file in _take_unseen(files, seen_hashes) if not encoder.store.has(file.hash)
        ]
        # No batch spans two splits, so test images cannot change another image's rounding.
        batches += _split_into_batches(missing, encoder.runtime)
    pending_hashes = {file.hash for batch in batches for file in batch}
    encoded_hashes = set(pending_hashes)
    new_rows = _encode_batches(encoder, batches)

    def features_of(file: ImageFile) -> ImageFeatures:
        """Return an image file's features, from the on-disk cache or newly encoded.

        Files must be asked for in the order in which the splits list them, because new features are
        taken from a generator that runs in that order.
        """
        if file.hash in pending_hashes:
            pending_hashes.remove(file.hash)
            return next(new_rows)
        row = encoder.stored(file)
        if not row:  # its entry is damaged, outdated or deleted
            picture = pixels.to_pixels(pixels.open_picture(file), encoder.tower.resize)
            [row] = encoder.encode(picture[None], [file.hash])
            encoded_hashes.add(file.hash)
        return row

    rows_by_split: dict[str, feature_file.Rows] = {
        split: ((file.hash, features_of(file)) for file in files) for split, files in splits.items()
    }
    # The references have no files, so a constant stands in for their hashes.
    rows_by_split[OOD_REFERENCES] = (("1", row) for row in _ood_reference_features(encoder))
    photos = fingerprint([[file.hash for file in files] for files in splits.values()])
    record = encoder.record
    assert record.parts
    feature_file.write_in_chunks(
        path, rows_by_split, record.parts, backbone=record.model_dump(), photos=photos
    )
    list(new_rows)  # running the generator to its end stops its workers and its progress bar
    return len(encoded_hashes), len(seen_hashes) - len(encoded_hashes)


def _ood_reference_features(encoder: Encoder) -> list[ImageFeatures]:
    """Return the features of each out-of-distribution reference (flat colours and noise).

    They are read from the on-disk cache, by the hash of their pixels. If any is missing, all are
    encoded and cached.
    """
    batch = ood_references.as_pixels(encoder.tower)
    hashes = [fingerprint(picture.numpy().tobytes()) for picture in batch]
    stored_rows = [row for row in map(encoder.store.get, hashes) if row]
    if len(stored_rows) == len(hashes):
        return stored_rows
    size = encoder.runtime.batch_size
    rows = []
    for start in range(0, len(batch), size):
        rows += encoder.encode(batch[start : start + size], hashes[start : start + size])
    return rows


def _take_unseen(files: list[ImageFile], seen_hashes: set[str]) -> list[ImageFile]:
    """Return one file for each hash that is not yet in `seen_hashes`, and add those to it."""
    file_by_hash = {file.hash: file for file in files if file.hash not in seen_hashes}
    seen_hashes.update(file_by_hash)
    return list(file_by_hash.values())


def _encode_batches(encoder: Encoder, batches: list[Batch]) -> Iterator[ImageFeatures]:
    """Encode batches of image files, cache the features on disk, and yield each file's in order."""
    if batches:
        encoder.expect(sum(map(len, batches)))
    pixel_batches = _load_with_progress(encoder.tower, batches, encoder.runtime)
    hashes = ([file.hash for file in files] for files in batches)
    yield from encoder.encode_batches(zip(pixel_batches, hashes, strict=True))


def _split_into_batches(files: Sequence[ImageFile], runtime: Runtime) -> list[Batch]:
    """Return the files in consecutive batches of the runtime's batch size."""
    size = runtime.batch_size
    return [files[start : start + size] for start in range(0, len(files), size)]


def _load_with_progress(
    tower: ImageTower, batches: list[Batch], runtime: Runtime
) -> Iterator[Tensor]:
    """Yield each batch's pixels, resized for the tower, under a progress bar."""
    total = sum(map(len, batches))
    with tqdm(
        desc="images", total=total, unit="image", disable=runtime.rank > 0, delay=1, leave=False
    ) as bar:
        for batch in pixels.load(batches, tower.resize, runtime):
            yield batch
            bar.update(len(batch))
