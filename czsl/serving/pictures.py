"""This module turns a user's pictures into a model's input, reusing stored features."""

import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import torch
from PIL import Image
from tqdm import tqdm

from czsl.backbones.image import ImageTower
from czsl.backbones.part_names import PIXELS
from czsl.backbones.parts import Parts
from czsl.compute.runtime import Runtime
from czsl.config import params, paths
from czsl.data.photos.image_file import ImageFile
from czsl.data.photos.opening import read_bytes
from czsl.errors import CzslError, first_line
from czsl.features import pixels
from czsl.features.encoder import Encoder
from czsl.features.pixels import BYTES
from czsl.features.store import ImageFeatures
from czsl.formats.artifacts import fingerprint

Picture = str | os.PathLike[str] | Image.Image | bytes | bytearray | memoryview | IO[bytes]
OnError = Callable[[Picture, CzslError], None]


@dataclass
class _PendingPicture:
    """This holds what has been learned about one picture on its way into a batch."""

    source: Picture
    hash: str | None = None  # stays None without a path, and then nothing is stored
    features: ImageFeatures | None = None  # from the store, or once the picture is encoded
    resized: Image.Image | None = None  # stays None if the store has the features


def as_iterable(images: Any) -> Iterable[Picture]:
    """Wrap a single picture in a list, and return an iterable of pictures unchanged.

    Strings, bytes and open files are iterable too, but each counts as a single picture.
    """
    is_single = isinstance(images, str | os.PathLike | Image.Image | BYTES) or hasattr(
        images, "read"
    )
    return [images] if is_single else images


def with_progress(files: list[Path]) -> Iterator[Path]:
    """Yield the files under a progress bar, whose clock starts with the first file."""
    yield from tqdm(files, unit="image", delay=3, leave=False)


def store_for(model: Path) -> Path | None:
    """Return the folder of the on-disk cache of image features to use for the model at a path.

    It is $CZSL_STORE if that is set, or else the cache of the czsl project that contains the model,
    or else that of the current project. Return None if there is none of these, so that no cache is
    created outside a project.
    """
    if os.environ.get("CZSL_STORE"):
        return paths.store().absolute()
    roots = (paths.project_of(start) for start in (model, paths.project_root()))
    return next((root / paths.STORE for root in roots if root), None)


def project_size_and_runtime(backbone: str, runtime: Runtime) -> tuple[int | None, Runtime]:
    """Return the image size and the runtime with which to run a backbone for prediction.

    If the current project's params name the same backbone, use the project's image size and numeric
    precision, so that prediction can reuse the pipeline's cached image features. Otherwise return
    None and the unchanged `runtime`.
    """
    with suppress(CzslError):
        project_params = params.load().model_copy(update={"dataset": "custom"})
        if project_params.backbone_name == backbone:
            precision = replace(runtime, compute=project_params.compute).precision
            return project_params.image_size, runtime.as_trained(precision)
    return None, runtime


def _detach_from_file(image: Any) -> Picture:
    """Return the picture in a form that needs no open file, since threads cannot share one.

    A PIL image is loaded into memory. An open file is read whole, from its start.
    """
    if isinstance(image, Image.Image):
        try:
            image.load()
        except (OSError, SyntaxError, ValueError) as error:  # as Pillow's decoders fail
            raise CzslError(f"The PIL image: {first_line(error)}") from None
        return image
    if not hasattr(image, "read"):
        return image
    with suppress(AttributeError, OSError):  # a stream has no start to go back to
        image.seek(0)
    content = None if isinstance(image, io.TextIOBase) else image.read()
    if not isinstance(content, BYTES):
        raise CzslError('An image file should be open for bytes, as with open(path, "rb").')
    return content


class PictureReader:
    """This turns pictures of any kind into batches of a model's input."""

    def __init__(self, tower: ImageTower, encoder: Encoder | None, batch_size: int) -> None:
        """Set up a reader that turns pictures into batches of a model's input.

        The batches hold image features from `encoder`. If that is None, they hold pixels that are
        resized for the image encoder `tower`.
        """
        self._tower = tower
        self._encoder = encoder
        self._batch_size = batch_size

    def batches(
        self, images: Iterable[Picture], on_error: OnError | None
    ) -> Iterator[tuple[list[Picture], Parts]]:
        """Yield each batch's readable pictures, together with the model's input for them.

        An unreadable picture is passed to `on_error` and left out. Without `on_error`, it raises.
        """
        remaining = iter(images)
        while batch := list(itertools.islice(remaining, self._batch_size)):
            pending = [_PendingPicture(_detach_from_file(image)) for image in batch]
            results = pixels.decode_batch(
                pending, self._tower.resize, opener=self._open_unless_stored
            )
            readable_images = []
            readable_pending = []
            for image, picture, result in zip(batch, pending, results, strict=True):
                if not isinstance(result, CzslError):
                    picture.resized = result
                    readable_images.append(image)
                    readable_pending.append(picture)
                elif on_error is None:
                    raise result
                else:
                    on_error(image, result)
            if readable_images:
                yield readable_images, self._model_input(readable_pending)

    def _open_unless_stored(self, picture: _PendingPicture) -> Image.Image | None:
        """Return the picture as a PIL image, or None if its features are in the on-disk cache.

        For a picture given by path, also set `picture.hash`, and `picture.features` if cached.
        """
        if not isinstance(picture.source, str | os.PathLike):
            return pixels.open_picture(picture.source)
        path = Path(picture.source)
        content = read_bytes(path)  # once, so that the hash is that of the bytes that are decoded
        picture.hash = fingerprint(content)
        if self._encoder:
            picture.features = self._encoder.stored(ImageFile(path, picture.hash))
        return None if picture.features else pixels.open_picture(content, path)

    def _model_input(self, pictures: list[_PendingPicture]) -> Parts:
        """Return one batch of the pictures' image features, computing any that were not cached.

        If this reader has no feature encoder, return a batch of their resized pixels instead.
        """
        unencoded = [picture for picture in pictures if not picture.features]
        if unencoded:
            batch = pixels.stack([picture.resized for picture in unencoded if picture.resized])
            if self._encoder is None:
                return Parts({PIXELS: batch})
            encoded = self._encoder.encode(batch, [picture.hash for picture in unencoded])
            for picture, features in zip(unencoded, encoded, strict=True):
                picture.features = features
        rows = [picture.features for picture in pictures if picture.features]
        return Parts(
            {name: torch.stack([torch.tensor(row[name]) for row in rows]) for name in rows[0]}
        )
