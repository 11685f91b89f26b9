"""This module makes thumbnails of the test images, so that the report needs no data set."""

import base64
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from czsl.data.photos.image_file import ImageFile

MAX_THUMBNAILS = 8000
SIZE = 128  # pixels of the longer side
# With more thumbnails than this, each is smaller, so that more of them fit into the report.
MAX_AT_FULL_SIZE = 2000
REDUCED_SIZE = 96


def sample_thumbnails(
    names: list[str], files: list[ImageFile], ranks: np.ndarray, memo: dict[str, bytes]
) -> dict[str, str]:
    """Return base64 WebP thumbnails by image name, for at most MAX_THUMBNAILS of the images.

    `ranks` [N] numbers each image among those with the same (attribute, object) label. The lowest
    ranks are taken first, so every label gets one thumbnail before any gets a second. `memo` holds
    the thumbnails of earlier runs, and is updated in place.
    """
    chosen = np.argsort(ranks, kind="stable")[:MAX_THUMBNAILS]
    size = SIZE if len(chosen) <= MAX_AT_FULL_SIZE else REDUCED_SIZE
    keys = {index: f"{files[index].hash} {size}" for index in chosen}
    files_by_key = {key: files[index] for index, key in keys.items()}
    for outdated in memo.keys() - files_by_key.keys():
        del memo[outdated]
    uncached = [key for key in files_by_key if key not in memo]
    with ThreadPoolExecutor(8) as pool:
        encoded = pool.map(
            lambda key: encode_thumbnail(files_by_key[key].open(), size, "WEBP", 65), uncached
        )
        memo.update(zip(uncached, encoded, strict=True))
    return {names[index]: base64.b64encode(memo[key]).decode() for index, key in keys.items()}


def encode_thumbnail(
    image: Image.Image, size: int, file_format: str = "JPEG", quality: int = 80
) -> bytes:
    """Shrink the image in place to at most `size` pixels a side, and return it as file bytes."""
    image.thumbnail((size, size))
    buffer = io.BytesIO()
    image.save(buffer, file_format, quality=quality)
    return buffer.getvalue()
