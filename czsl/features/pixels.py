"""Batches of resized images, decoded beside the model's work."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import transforms
from torchvision.transforms.functional import pil_to_tensor

from czsl.compute import workers
from czsl.compute.runtime import Runtime
from czsl.data.photos.image_file import ImageFile

AUGMENT = transforms.Compose(
    [
        transforms.RandomHorizontalFlip(),
        transforms.RandomPerspective(distortion_scale=0.5, p=0.5),
        transforms.RandomRotation(5),
    ]
)

Resize = Callable[[Image.Image], Image.Image]


def to_pixels(image: Image.Image, resize: Resize) -> Tensor:
    """uint8 [3, H, W]: a quarter of the bytes of floats, on the way to a GPU."""
    return pil_to_tensor(resize(image))


def _decode(files: Sequence[ImageFile], resize: Resize, seeds: Sequence[int] | None) -> np.ndarray:
    """An array, because torch would send a tensor from a worker through /dev/shm."""
    # On the CPU, the model's threads would wait for one decoder. A worker has one thread.
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        images = list(pool.map(lambda file: resize(file.open()), files))
    if seeds:
        images = list(map(_augment, images, seeds))
    return torch.stack(list(map(pil_to_tensor, images))).numpy()


def _augment(image: Image.Image, seed: int) -> Image.Image:
    """Seeded by image, so that neither the workers nor a resumed run change the result."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return AUGMENT(image)


def load(
    batches: Sequence[Sequence[ImageFile]],
    resize: Resize,
    runtime: Runtime,
    seeds: Sequence[Sequence[int]] | None = None,
) -> Iterator[Tensor]:
    """uint8 [B, 3, H, W] on the device, for each batch. With a seed each, images are augmented."""
    jobs = (
        ([f._replace(path=f.path.absolute()) for f in files], resize, seeds[i] if seeds else None)
        for i, files in enumerate(batches)
    )
    arrays: Iterator[np.ndarray] = itertools.starmap(_decode, jobs)
    if runtime.workers:
        arrays = workers.starmap(_decode, jobs, runtime)
    for batch in map(torch.from_numpy, arrays):
        yield (batch.pin_memory() if runtime.on_gpu else batch).to(
            runtime.device, non_blocking=True
        )
