"""The features of the pictures that a user hands to a model, from the store where it has them."""

import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from czsl.backbones.image import ImageTower
from czsl.backbones.part_names import PIXELS
from czsl.backbones.parts import Parts
from czsl.compute.runtime import Runtime
from czsl.config import params, paths
from czsl.data.photos.image_file import ImageFile
from czsl.data.photos.opening import decode, read_bytes, to_rgb
from czsl.errors import CzslError
from czsl.features import pixels
from czsl.features.encoder import Encoder
from czsl.features.store import ImageFeatures
from czsl.formats.artifacts import fingerprint

Picture = str | os.PathLike[str] | Image.Image | bytes | bytearray | memoryview | IO[bytes]
OnError = Callable[[Picture, CzslError], None]
BYTES = bytes | bytearray | memoryview


class _New(NamedTuple):
    pixels: Tensor
    hash: str | None  # None for a picture without a path, of which nothing is kept


def several(images: Any) -> Iterable[Picture]:
    """One picture, or any number. Bytes and open files can be iterated over too."""
    one = isinstance(images, str | os.PathLike | Image.Image | BYTES) or hasattr(images, "read")
    return [images] if one else images


def with_progress(files: list[Path]) -> Iterator[Path]:
    """The bar's clock starts with the first file."""
    yield from tqdm(files, unit="image", delay=3, leave=False)


def store_for(model: Path) -> Path | None:
    """CZSL_STORE, or that of the model's project or the current one. None is started elsewhere."""
    if os.environ.get("CZSL_STORE"):
        return paths.store().absolute()
    roots = (paths.project_of(place) for place in (model, paths.project_root()))
    return next((root / paths.STORE for root in roots if root), None)


def as_in_project(backbone: str, runtime: Runtime) -> tuple[int | None, Runtime]:
    """The project's image size and precision for its own backbone, so that they share features."""
    with suppress(CzslError):
        own = params.load().model_copy(update={"dataset": "custom"})
        if own.backbone_name == backbone:
            precision = replace(runtime, compute=own.compute).precision
            return own.image_size, runtime.as_trained(precision)
    return None, runtime


def _detached(image: Any) -> Picture:
    """From any open file, which threads cannot share. A file is read whole, from its start."""
    if isinstance(image, Image.Image):
        image.load()
    elif hasattr(image, "read"):
        with suppress(AttributeError, OSError):  # a stream has no start to go back to
            image.seek(0)
        if isinstance(image, io.TextIOBase) or not isinstance(content := image.read(), BYTES):
            raise CzslError('An image file should be open for bytes, as with open(path, "rb").')
        return content
    return image


class Reader:
    def __init__(self, tower: ImageTower, encoder: Encoder | None, batch_size: int) -> None:
        """Without an encoder, the batches are pixels, for the model to encode."""
        self._tower, self._encoder, self._size = tower, encoder, batch_size

    def batches(
        self, images: Iterable[Picture], on_error: OnError | None
    ) -> Iterator[tuple[list[Picture], Parts]]:
        """The readable pictures, with the model's input for them."""
        remaining = iter(images)
        with ThreadPoolExecutor() as pool:
            while batch := list(itertools.islice(remaining, self._size)):
                readable, found = [], []
                futures = [pool.submit(self._open, _detached(image)) for image in batch]
                for image, future in zip(batch, futures, strict=True):
                    try:
                        found.append(future.result())
                        readable.append(image)
                    except CzslError as error:
                        if on_error is None:
                            raise
                        on_error(image, error)
                if readable:
                    yield readable, self._inputs(found)

    def _open(self, image: Picture) -> ImageFeatures | _New:
        if isinstance(image, Image.Image):
            try:
                return _New(pixels.to_pixels(to_rgb(image), self._tower.resize), None)
            except ValueError as error:
                raise CzslError(f"The PIL image: {error}") from None
        if isinstance(image, BYTES):
            picture = decode(bytes(image), "The image's bytes")
            return _New(pixels.to_pixels(picture, self._tower.resize), None)
        if not isinstance(image, str | os.PathLike):
            raise CzslError(
                "An image should be a path, a PIL image, bytes or an open file, "
                f"not {type(image).__name__}."
            )
        content = read_bytes(Path(image))
        key = fingerprint(content)
        if self._encoder and (row := self._encoder.stored(ImageFile(Path(image), key))):
            return row
        picture = decode(content, Path(image))
        return _New(pixels.to_pixels(picture, self._tower.resize), key)

    def _inputs(self, found: list[ImageFeatures | _New]) -> Parts:
        new, encoded = [item for item in found if isinstance(item, _New)], []
        if new:
            batch = torch.stack([item.pixels for item in new])
            if self._encoder is None:
                return Parts({PIXELS: batch})
            encoded = self._encoder.encode(batch, [item.hash for item in new])
        rows = [encoded.pop(0) if isinstance(item, _New) else item for item in found]
        return Parts((n, torch.stack([torch.tensor(row[n]) for row in rows])) for n in rows[0])
