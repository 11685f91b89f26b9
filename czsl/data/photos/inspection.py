"""This module opens every image of a data set once, to check that it decodes and to hash it."""

import hashlib
import itertools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from tqdm import tqdm

from czsl.data.listing import LabelRow
from czsl.data.photos import hash_cache, near_copies
from czsl.data.photos.opening import decode, read_bytes
from czsl.errors import CzslError, bullets, warn
from czsl.formats.artifacts import fingerprint
from czsl.formats.spreadsheets import escape_invalid_utf8

CHUNK_SIZE = 64  # images in one task of the thread pool
UNREADABLE_ADVICE = "{count:,} of {total:,} images are missing or unreadable"


class ImageHashes(NamedTuple):
    """These identify an image as a file, as exact pixels, and approximately."""

    file: str  # the hash of the bytes, the same on every machine
    pixel_hash: bytes  # of the decoded picture, the same for a copy with other metadata
    sketch: near_copies.Sketch

    def to_bytes(self) -> bytes:
        """Return an image's pixel hash, perceptual hashes and tiny thumbnail as one byte string.

        The hash of the file is left out, since it is the key under which these bytes are cached.
        """
        return self.pixel_hash + b"".join(self.sketch)

    @classmethod
    def from_bytes(cls, file_hash: str, packed: bytes) -> "ImageHashes":
        """Rebuild an image's hashes from its file's hash and the bytes cached for that file.

        `packed` has 32 bytes of pixel hash, and then the perceptual hashes and tiny thumbnail.
        """
        return cls(file_hash, packed[:32], near_copies.Sketch.from_bytes(packed[32:]))


def inspect(file: Path) -> ImageHashes:
    """Decode an image file, and return the hashes by which its copies can be recognised.

    They are a hash of the bytes, a hash of the pixels, and perceptual hashes with a tiny thumbnail
    for near-copies. Raise if the file is missing or unreadable.
    """
    content = read_bytes(file)
    picture = decode(content, file)
    return ImageHashes(fingerprint(content), hash_pixels(picture), near_copies.sketch(picture))


def hash_pixels(picture: Image.Image) -> bytes:
    """Return a hash of a decoded picture, which a copy with other metadata shares."""
    return hashlib.sha256(repr(picture.size).encode() + picture.tobytes()).digest()


def inspect_images(
    folder: Path, rows: list[LabelRow], skip: bool, memo: dict[str, bytes] | None = None
) -> dict[str, ImageHashes]:
    """Decode every row's image once, and return its file, pixel and perceptual hashes by path.

    This finds broken files now, and not in the middle of a long run. Unreadable images raise an
    error, or are left out with a warning if `skip` is set and some others are readable. `memo`
    holds the results of earlier runs by file hash, and is updated in place.
    """

    def inspect_or_error(image: str) -> ImageHashes | str:
        """Decode the image at this relative path, and return its file, pixel and perceptual hashes.

        They are also cached, if a cache is in use. An unreadable image gives its error message.
        """
        try:
            hashes = inspect(folder / image)
        except CzslError as error:
            return str(error)
        if memo is not None:
            memo[hashes.file] = hashes.to_bytes()
        return hashes

    def inspect_all(paths: list[str]) -> Iterator[ImageHashes | str]:
        """Decode these image files in several threads, and yield the hashes of each in order.

        A file that cannot be read yields its error message instead.
        """
        chunks = (paths[start : start + CHUNK_SIZE] for start in range(0, len(paths), CHUNK_SIZE))
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            yield from itertools.chain.from_iterable(
                pool.map(lambda chunk: [inspect_or_error(path) for path in chunk], chunks)
            )

    paths = sorted({row.image for row in rows})
    misnamed = [escape_invalid_utf8(path) for path in paths if escape_invalid_utf8(path) != path]
    if misnamed:
        raise CzslError(
            f"{len(misnamed):,} of the names in {folder} are not UTF-8, so no table can hold them. "
            f"Rename them, for example with `convmv -r -f latin1 -t utf8`:{bullets(misnamed)}"
        )
    outcomes: dict[str, ImageHashes | str] = dict.fromkeys(paths, "")
    if memo:
        file_hashes = hash_cache.file_hashes([f"{folder}/{path}" for path in paths])
        for outdated in memo.keys() - file_hashes:
            del memo[outdated]
        for path, file_hash in zip(paths, file_hashes, strict=True):
            if file_hash in memo:
                outcomes[path] = ImageHashes.from_bytes(file_hash, memo[file_hash])
    uncached = [path for path in paths if not outcomes[path]]
    results = tqdm(inspect_all(uncached), "checking", len(uncached), unit="image", delay=1)
    outcomes.update(zip(uncached, results, strict=True))
    failures = [outcome for outcome in outcomes.values() if isinstance(outcome, str)]
    summary = UNREADABLE_ADVICE.format(count=len(failures), total=len(paths))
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
    return {path: hashes for path, hashes in outcomes.items() if isinstance(hashes, ImageHashes)}
