"""Small copies of the test images, so that the report needs no data set."""

import base64
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from czsl.data.photos.hashed import ImageFile

COUNT = 8000
SIZE = 128
MANY, SIZE_OF_MANY = 2000, 96  # so that more of them fit into the report


def sample(names: list[str], files: list[ImageFile], turns: np.ndarray) -> dict[str, str]:
    """Base64 WebP by name. By `turns`, every pair gets one before any gets a second."""
    chosen = np.argsort(turns, kind="stable")[:COUNT]
    size = SIZE if len(chosen) <= MANY else SIZE_OF_MANY
    with ThreadPoolExecutor(8) as pool:
        made = pool.map(lambda index: of(files[index], size, "WEBP", 65), chosen)
        return dict(zip((names[index] for index in chosen), made, strict=True))


def of(file: ImageFile, size: int, form: str = "JPEG", quality: int = 80) -> str:
    image, content = file.open(), io.BytesIO()
    image.thumbnail((size, size))
    image.save(content, form, quality=quality)
    return base64.b64encode(content.getvalue()).decode()
