"""Small copies of the test images, so that the report needs no data set."""

import base64
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from czsl.data.photos.image_file import ImageFile

COUNT = 8000
SIZE = 128
MANY, SIZE_OF_MANY = 2000, 96  # so that more of them fit into the report


def sample(
    names: list[str], files: list[ImageFile], turns: np.ndarray, memo: dict[str, bytes]
) -> dict[str, str]:
    """Base64 WebP by name. By `turns`, every pair gets one before any gets a second.

    `memo` has those of earlier runs, and is brought up to date.
    """
    chosen = np.argsort(turns, kind="stable")[:COUNT]
    size = SIZE if len(chosen) <= MANY else SIZE_OF_MANY
    wanted = {f"{files[index].hash} {size}": files[index] for index in chosen}
    for gone in memo.keys() - wanted.keys():
        del memo[gone]
    new = [key for key in wanted if key not in memo]
    with ThreadPoolExecutor(8) as pool:
        made = pool.map(lambda key: small(wanted[key].open(), size, "WEBP", 65), new)
        memo |= zip(new, made, strict=True)
    return {names[i]: base64.b64encode(memo[f"{files[i].hash} {size}"]).decode() for i in chosen}


def small(image: Image.Image, size: int, form: str = "JPEG", quality: int = 80) -> bytes:
    image.thumbnail((size, size))
    image.save(content := io.BytesIO(), form, quality=quality)
    return content.getvalue()
