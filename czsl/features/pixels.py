"""This module opens, resizes and batches pictures, for training and prediction alike."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import transforms
from torchvision.transforms.functional import pil_to_tensor

from czsl.compute import workers
from czsl.compute.runtime import Runtime
from czsl.data.photos.image_file import ImageFile
from czsl.data.photos.opening import decode, read_bytes, to_rgb
from czsl.errors import CzslError

AUGMENT = transforms.Compose(
    [
        transforms.RandomHorizontalFlip(),
        transforms.RandomPerspective(distortion_scale=0.5, p=0.5),
        transforms.RandomRotation(5),
    ]
)

Resize = Callable[[Image.Image], Image.Image]
BYTES = bytes | bytearray | memoryview


def to_pixels(image: Image.Image, resize: Resize) -> Tensor:
    """Resize an image and return it as a uint8 tensor [3, H, W].

    It stays uint8 because that is a quarter of the bytes of floats on the way to a GPU.
    """
    return pil_to_tensor(resize(image))


def open_picture(picture: object, origin: Path | str = "The image's bytes") -> Image.Image:
    """Return an ImageFile, a path, a PIL image or a file's bytes as an upright RGB image.

    A picture that cannot be read raises a CzslError. If it was given as bytes, the error's message
    names it as `origin`.
    """
    if isinstance(picture, ImageFile):
        return picture.open()
    if isinstance(picture, str | os.PathLike):
        path = Path(picture)
        return decode(read_bytes(path), path)
    if isinstance(picture, BYTES):
        return decode(bytes(picture), origin)
    if isinstance(picture, Image.Image):
        try:
            return to_rgb(picture)
        except ValueError as error:
            raise CzslError(f"The PIL image: {error}") from None
    raise CzslError(
        "An image should be a path, a PIL image, bytes or an open file, "
        f"not {type(picture).__name__}."
    )


def decode_batch(
    pictures: Sequence[Any],
    resize: Resize,
    threads: int | None = None,
    opener: Callable[[Any], Image.Image | None] = open_picture,
) -> list[Image.Image | CzslError | None]:
    """Open and resize pictures in parallel threads, and return one result for each, in order.

    A result is the resized image, or the CzslError that says why the picture cannot be read. A
    caller's own `opener` may return None to skip a picture, whose result is then None too.
    """

    def decode_one(picture: Any) -> Image.Image | CzslError | None:
        """Return a picture opened and resized, the CzslError if unreadable, or None if skipped."""
        try:
            image = opener(picture)
        except CzslError as error:
            return error
        return None if image is None else resize(image)

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(decode_one, pictures))


def stack(images: Sequence[Image.Image]) -> Tensor:
    """Return images of one size as a uint8 tensor [B, 3, H, W]."""
    return torch.stack([pil_to_tensor(image) for image in images])


def _load_batch(
    files: Sequence[ImageFile], resize: Resize, seeds: Sequence[int] | None
) -> np.ndarray:
    """Decode and resize image files into uint8 [B, 3, H, W], augmenting them if given `seeds`.

    There is one seed for each file. An unreadable file raises a CzslError. The result is a NumPy
    array, because a worker process would send a tensor through /dev/shm, which may be too small.
    """
    images = []
    # On the CPU, the model's threads would sit idle behind a single decoder, so as many threads
    # decode. In a worker process, torch has one thread.
    for result in decode_batch(files, resize, torch.get_num_threads()):
        if isinstance(result, CzslError):
            raise result
        assert result is not None
        images.append(result)
    if seeds:
        images = list(map(_augment, images, seeds))
    return stack(images).numpy()


def _augment(image: Image.Image, seed: int) -> Image.Image:
    """Return the image with a random flip, perspective and rotation, drawn from `seed`.

    Each image has its own seed, so the result is the same with any number of workers and after
    resuming a run. torch's global random state is left unchanged.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return AUGMENT(image)


def load(
    batches: Sequence[Sequence[ImageFile]],
    resize: Resize,
    runtime: Runtime,
    seeds: Sequence[Sequence[int]] | None = None,
) -> Iterator[Tensor]:
    """Yield each batch of files as uint8 [B, 3, H, W] on the runtime's device.

    If the runtime has workers, they decode ahead of the model. Given `seeds`, one for each file,
    the images are augmented.
    """

    def jobs() -> Iterator[tuple[list[ImageFile], Resize, Sequence[int] | None]]:
        """Yield (image files, resize function, augmentation seeds or None) for each batch.

        The files' paths are made absolute, so that a worker in any working directory can open them.
        """
        for index, files in enumerate(batches):
            absolute_files = [file._replace(path=file.path.absolute()) for file in files]
            yield absolute_files, resize, seeds[index] if seeds else None

    if runtime.workers:
        arrays = workers.starmap(_load_batch, jobs(), runtime)
    else:
        arrays = itertools.starmap(_load_batch, jobs())
    for array in arrays:
        batch = torch.from_numpy(array)
        if runtime.on_gpu:
            batch = batch.pin_memory()
        yield batch.to(runtime.device, non_blocking=True)
