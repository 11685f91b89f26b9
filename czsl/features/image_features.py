"""Image features of many files, shared among processes."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from torch import Tensor
from tqdm import tqdm

from czsl.backbones import acceleration
from czsl.backbones.image import ImageTower
from czsl.backbones.parts import Parts
from czsl.compute.runtime import Runtime
from czsl.data.photos.hashed import ImageFile
from czsl.features import decoys, pixels
from czsl.features.encoder import Encoder, run_tower
from czsl.features.store import Row
from czsl.formats import feature_file
from czsl.formats.artifacts import fingerprint
from czsl.formats.feature_file import DECOYS

Batch = Sequence[ImageFile]


def encode(
    tower: ImageTower, files: Sequence[ImageFile], runtime: Runtime, patches: int = 0
) -> Parts:
    """Past the store, for adapters and for tokens. Every process gets all, on its CPU."""
    batches = _batches(files, runtime)
    mine = _decoded(tower, batches[runtime.rank :: runtime.world], runtime)
    shares = runtime.gather([run_tower(tower, batch, runtime, patches) for batch in mine])
    return Parts.cat([shares[i % runtime.world][i // runtime.world] for i in range(len(batches))])


def extract(encoder: Encoder, splits: dict[str, list[ImageFile]], path: Path) -> tuple[int, int]:
    """Write the file of features. Returns how many different files were encoded and reused."""
    runtime, places = encoder.runtime, defaultdict(list)
    distinct = defaultdict(list)  # each file once, under the first split that has it
    for split, files in splits.items():
        for index, file in enumerate(files):
            if file.hash not in places:
                distinct[split].append(file)
            places[file.hash].append((split, index))
    runtime.barrier()

    encoded, nothing = set[str](), decoys.encode(encoder.tower, runtime)
    if runtime.world > 1:  # the processes hand over their work through the store
        mine = slice(runtime.rank, None, runtime.world)
        shares = [itertools.chain(*_batches(files, runtime)[mine]) for files in distinct.values()]
        own = {image for image, _, new in _gather(encoder, shares) if new}
        encoded = encoded.union(*runtime.gather(own))
    if runtime.rank == 0:
        counts, record = {split: len(files) for split, files in splits.items()}, encoder.record
        assert record.parts
        photos = fingerprint([[file.hash for file in files] for files in splits.values()])
        facts = {"backbone": record.model_dump(), "photos": photos}
        counts[DECOYS] = nothing.count
        with feature_file.writing(path, counts, record.parts, **facts) as put:
            for index, parts in enumerate(nothing.split(1)):
                put(DECOYS, index, parts)
            for image, row, new in _gather(encoder, distinct.values()):
                for split, index in places[image]:
                    put(split, index, row)
                if new:
                    encoded.add(image)
    return len(encoded), len(places) - len(encoded)


def _gather(
    encoder: Encoder, splits: Iterable[Iterable[ImageFile]]
) -> Iterator[tuple[str, Row, bool]]:
    """Each file's hash and features, and whether the store lacked them."""
    tower, runtime, batches = encoder.tower, encoder.runtime, []
    for files in splits:
        missing = []
        for file in files:
            if row := encoder.stored(file):
                yield file.hash, row, False
            else:
                missing.append(file)
        # No batch spans two splits, so test images cannot change another image's rounding.
        batches += _batches(missing, runtime)
    if batches and acceleration.compiles(
        runtime, lambda: sum(map(len, batches)) * acceleration.operations_an_image(tower, runtime)
    ):
        acceleration.compile_blocks(tower)
    for batch, decoded in zip(batches, _decoded(tower, batches, runtime), strict=True):
        hashes = [file.hash for file in batch]
        for image, row in zip(hashes, encoder.encode(decoded, hashes), strict=True):
            yield image, row, True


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
