"""Every image of a data set, opened once."""

import hashlib
import itertools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from czsl.data.listing import LabelRow
from czsl.data.photos import hash_cache, near_copies
from czsl.data.photos.opening import decode, read_bytes
from czsl.errors import CzslError, bullets, warn
from czsl.formats.artifacts import fingerprint
from czsl.formats.spreadsheets import printable


class Content(NamedTuple):
    file: str  # hash of the bytes, the same on every machine
    pixels: bytes  # hash of the picture, the same for a copy with other metadata
    sketch: near_copies.Sketch

    def packed(self) -> bytes:
        return self.pixels + b"".join(self.sketch)

    @classmethod
    def unpacked(cls, file: str, packed: bytes) -> "Content":
        return cls(file, packed[:32], near_copies.Sketch.of(packed[32:]))


def inspect(file: Path) -> Content:
    content = read_bytes(file)
    picture = decode(content, file)
    pixels = hashlib.sha256(repr(picture.size).encode() + picture.tobytes()).digest()
    return Content(fingerprint(content), pixels, near_copies.sketch(picture))


def of_images(
    folder: Path, rows: list[LabelRow], skip: bool, memo: dict[str, bytes] | None = None
) -> dict[str, Content]:
    """Decode every image once, so that none can fail in the middle of a long run.

    `memo` has the contents of earlier runs by their files' hashes, and is brought up to date.
    """

    def outcome(image: str) -> Content | str:
        try:
            found = inspect(folder / image)
        except CzslError as error:
            return str(error)
        if memo is not None:
            memo[found.file] = found.packed()
        return found

    def inspect_all(paths: list[str]) -> Iterator[Content | str]:
        chunks = (paths[start : start + 64] for start in range(0, len(paths), 64))
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            yield from itertools.chain.from_iterable(
                pool.map(lambda chunk: [outcome(path) for path in chunk], chunks)
            )

    paths = sorted({row.image for row in rows})
    if misnamed := [shown for path in paths if (shown := printable(path)) != path]:
        raise CzslError(
            f"{len(misnamed):,} of the names in {folder} are not UTF-8, so no table can hold them. "
            f"Rename them, for example with `convmv -r -f latin1 -t utf8`:{bullets(misnamed)}"
        )
    outcomes: dict[str, Content | str] = dict.fromkeys(paths, "")
    if memo:
        hashes = hash_cache.hashes([f"{folder}/{path}" for path in paths])
        for gone in memo.keys() - hashes:
            del memo[gone]
        known = ((path, own) for path, own in zip(paths, hashes, strict=True) if own in memo)
        outcomes |= {path: Content.unpacked(own, memo[own]) for path, own in known}
    new = [path for path in paths if not outcomes[path]]
    results = tqdm(inspect_all(new), "checking", len(new), unit="image", delay=1)
    outcomes |= zip(new, results, strict=True)
    failures = [found for found in outcomes.values() if isinstance(found, str)]
    summary = f"{len(failures):,} of {len(paths):,} images are missing or unreadable"
    if len(failures) == len(paths):
        raise CzslError(
            f"{summary}:{bullets(failures)}\nThe images must be files inside {folder}. "
            "A table names each by its path there, or by its file name."
        )
    if failures and not skip:
        raise CzslError(
            f"{summary}:{bullets(failures)}\nMend them. In your own data, "
            "datasets.custom.split.skip_unreadable=true leaves them out, "
            "as does `czsl check --skip-unreadable`."
        )
    if failures:
        warn(f"{summary}, and are left out:{bullets(failures)}")
    return {path: found for path, found in outcomes.items() if isinstance(found, Content)}
