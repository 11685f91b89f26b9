"""Pictures of nothing: flat colours and noise. A photo that lies nearest to one is unfamiliar."""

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
    colours, rng = [*itertools.product((0, 255), repeat=3), (128,) * 3], np.random.default_rng(0)
    noise = (rng.integers(256, size=(side, side, 3), dtype=np.uint8) for side in (64, 256, 1024))
    return [*(Image.new("RGB", (64, 64), c) for c in colours), *map(Image.fromarray, noise)]


def as_pixels(tower: ImageTower) -> torch.Tensor:
    return torch.stack([pixels.to_pixels(picture, tower.resize) for picture in pictures()])


def encode(tower: ImageTower, runtime: Runtime) -> Parts:
    batch = as_pixels(tower)
    return Parts.cat([run_tower(tower, part, runtime) for part in batch.split(runtime.batch_size)])
