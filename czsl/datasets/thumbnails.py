"""Small copies of a sample of test images, so that the report needs no data set."""

import base64
import io
from pathlib import Path

import numpy as np

from czsl.datasets.manifest import Manifest
from czsl.images import ImageFile

COUNT = 400
SIZE = 128


def sample(manifest: Manifest, folder: Path) -> dict[str, str]:
    """Base64 JPEG by image path, in a fixed random order."""
    images, files = manifest.splits["test"].images, manifest.files(folder)["test"]
    chosen = np.random.default_rng(0).permutation(len(images))[:COUNT]
    return {images[index]: of(files[index]) for index in chosen}


def of(file: ImageFile, size: int = SIZE) -> str:
    image, content = file.open(), io.BytesIO()
    image.thumbnail((size, size))
    image.save(content, "JPEG", quality=80)
    return base64.b64encode(content.getvalue()).decode()
