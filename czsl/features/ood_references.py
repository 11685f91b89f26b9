"""The OOD (out-of-distribution) references are pictures of nothing: flat colours and noise.

A photo whose nearest neighbour is one of them counts as unfamiliar.
"""

import itertools

import numpy as np
import torch
from PIL import Image

from czsl.backbones.image import ImageTower
from czsl.backbones.parts import Parts
from czsl.compute.runtime import Runtime
from czsl.features import pixels
from czsl.features.encoder import run_tower


def pictures() -> list[Image.Image]:
    """Return twelve pictures of nothing: nine flat colours, and noise at three resolutions.

    They are out-of-distribution references: a photo whose nearest neighbour is one of them counts
    as unfamiliar.
    """
    colours = [*itertools.product((0, 255), repeat=3), (128, 128, 128)]
    references = [Image.new("RGB", (64, 64), colour) for colour in colours]
    rng = np.random.default_rng(0)
    for side in (64, 256, 1024):
        noise = rng.integers(256, size=(side, side, 3), dtype=np.uint8)
        references.append(Image.fromarray(noise))
    return references


def as_pixels(tower: ImageTower) -> torch.Tensor:
    """Return the out-of-distribution reference pictures as uint8 [N, 3, H, W], sized for `tower`.

    The references are fixed pictures of flat colours and noise.
    """
    return torch.stack([pixels.to_pixels(picture, tower.resize) for picture in pictures()])


def encode(tower: ImageTower, runtime: Runtime) -> Parts:
    """Return the tower's features of the out-of-distribution reference pictures, on the CPU.

    The references are fixed pictures of flat colours and noise. The on-disk feature cache is not
    used.
    """
    batches = as_pixels(tower).split(runtime.batch_size)
    return Parts.cat([run_tower(tower, batch, runtime) for batch in batches])
