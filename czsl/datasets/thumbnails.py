"""Small copies of a sample of test images, so that the report needs no data set."""

import base64
import io
from pathlib import Path

import numpy as np

from czsl.datasets.manifest import Manifest

COUNT = 400
SIZE = 128


def sample(manifest: Manifest, folder: Path) -> dict[str, str]:
    """Base64 JPEG by image path, in a fixed random order."""
    images, files = manifest.splits["test"].images, manifest.files(folder)["test"]
    thumbnails = {}
    for index in np.random.default_rng(0).permutation(len(images))[:COUNT]:
        image, file = files[index].open(), io.BytesIO()
        image.thumbnail((SIZE, SIZE))
        image.save(file, "JPEG", quality=80)
        thumbnails[images[index]] = base64.b64encode(file.getvalue()).decode()
    return thumbnails
