"""This module runs a frozen image tower, and keeps its features in the feature store."""

import io
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from czsl.backbones import acceleration, engines, loading
from czsl.backbones.image import ImageTower
from czsl.backbones.loading import IMAGE_SIZE_ADVICE, ImageBackbone
from czsl.backbones.parts import Parts
from czsl.compute.runtime import Runtime, memory_advice
from czsl.config.params import Compute
from czsl.data.photos import opening
from czsl.data.photos.image_file import ImageFile
from czsl.errors import CzslError, first_line, warn
from czsl.features import pixels
from czsl.features.store import TOLERANCE, ImageFeatures, Store

# Starting the OpenVINO engine takes about 20 s. A run repays that once it has both this many images
# and this many floating-point operations in all.
ENGINE_FROM_IMAGES = 100
ENGINE_FROM_OPERATIONS = 1.5e13
# The engine reads all weights once for every image. With as little work an image as ViT-B/32 has,
# that is slower than torch, which reads them once for every batch.
ENGINE_FROM_OPERATIONS_PER_IMAGE = 1e10


def run_tower(tower: ImageTower, batch: Tensor, runtime: Runtime, patches: int = 0) -> Parts:
    """Encode uint8 images [B, 3, H, W] without gradients, and return named features on the CPU.

    These include all tokens of the tower's last `patches` blocks. Features that are not finite
    raise a CzslError.
    """
    return _to_host(start_tower(tower, batch, runtime, patches), runtime)


def start_tower(tower: ImageTower, batch: Tensor, runtime: Runtime, patches: int = 0) -> Parts:
    """Return what `run_tower` does, but on the device, and without waiting for a GPU to finish."""

    def run(images: Tensor) -> Parts:
        """Run the image tower without gradients, and return its named features."""
        with torch.no_grad(), runtime.autocast(), memory_advice("Lower compute.batch_size."):
            return tower(images.to(runtime.device), patches)

    threads = torch.get_num_threads()
    splits_evenly = threads > 1 and len(batch) % threads == 0
    if runtime.on_gpu or not splits_evenly or runtime.compute.compile == "always":
        return run(batch)
    try:  # cores with images of their own need not wait for each other after every operation
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            return Parts.cat(list(pool.map(run, batch.chunk(threads))))
    finally:
        torch.set_num_threads(threads)


def _to_host(parts: Parts, runtime: Runtime) -> Parts:
    """Wait for the device, and return the features on the CPU. Raise if any is not finite."""
    parts = parts.to("cpu")
    if not all(part.isfinite().all() for part in parts.values()):
        overflow = ", or set compute.precision to float32" if runtime.precision == "float16" else ""
        raise CzslError(
            f"The backbone gave features that are not finite. Check its weights{overflow}."
        )
    return parts


class Encoder:
    """An Encoder computes a frozen image tower's features, and caches them in the store."""

    def __init__(self, backbone: ImageBackbone, runtime: Runtime, store: Path) -> None:
        """Set up an image encoder, and open its on-disk feature cache under the folder `store`.

        It encodes a fixed test picture, and warns if the cache holds only other features for that
        picture, since images are then encoded again. The backbone must be on the device already,
        and have no adapters.
        """
        self.tower = backbone.image
        self.runtime = runtime
        self._image_count = 0  # the images that are done or expected
        self._probe = pixels.to_pixels(pixels.open_picture(probe_file()), self.tower.resize)[None]
        record = backbone.record
        try:
            probe = run_tower(self.tower, self._probe, runtime)
        except CzslError:
            raise
        except (RuntimeError, ValueError) as error:
            raise CzslError(
                f"{record.name} cannot encode an image of {record.image_size} pixels a side "
                f"({first_line(error)}). {IMAGE_SIZE_ADVICE}"
            ) from None
        self.record = record.model_copy(
            update={"precision": runtime.precision, "parts": probe.widths}
        )
        size = f"{record.image_size}px{'-whole' if self.tower.squeezed else ''}"
        pooling = "v1" if record.first_token else "v2"  # existing stores use these names
        self.key = f"{backbone.image_weights}-{size}-{runtime.precision}-{pooling}"
        self.store = Store(
            store / "features" / self.key, _split_by_image(probe)[0], TOLERANCE[runtime.precision]
        )
        if self.store.drifted and runtime.rank == 0:
            warn(
                f"{record.name} no longer gives the features that are in the store, perhaps "
                "because a library has changed. Its images are encoded again."
            )

    @cached_property
    def _flops_per_image(self) -> int:
        """Return how many floating-point operations the tower takes for one image."""
        return acceleration.flops_per_image(self.tower, self.runtime)

    def expect(self, images: int) -> None:
        """Record how many images will be encoded, and compile the tower if that repays the cost.

        The setting `compute.compile` can also force or forbid compiling.
        """
        self._image_count = images
        if acceleration.should_compile(self.runtime, lambda: images * self._flops_per_image):
            acceleration.compile_blocks(self.tower)

    def _start(self, batch: Tensor) -> Parts:
        """Return a batch's features on the device, from OpenVINO if that pays off, or torch."""
        self._image_count += len(batch)
        if self._engine_pays_off() and self._engine:
            parts = self._engine(batch)
            if all(part.isfinite().all() for part in parts.values()):
                return parts
        return start_tower(self.tower, batch, self.runtime)

    def _engine_pays_off(self) -> bool:
        """Return whether encoding images with OpenVINO in place of torch would save time.

        OpenVINO must be faster on this device and for this tower, and there must be enough images
        to repay its start-up.
        """
        return (
            engines.beats_torch(self.runtime)
            and self._image_count >= ENGINE_FROM_IMAGES
            and self._flops_per_image >= ENGINE_FROM_OPERATIONS_PER_IMAGE
            and self._image_count * self._flops_per_image >= ENGINE_FROM_OPERATIONS
        )

    @cached_property
    def _engine(self) -> engines.OpenVINO | None:
        """Return the image tower compiled by OpenVINO, or None if OpenVINO is not installed.

        It also returns None, with a warning, if compiling fails or a test picture's features are
        further from torch's than the store allows.
        """
        if not find_spec("openvino"):
            return None
        in_float32 = replace(self.runtime, compute=Compute(precision="float32"))
        try:
            tower = loading.restore_image(self.record, in_float32, "").image
            bfloat16 = self.runtime.precision == "bfloat16"
            engine = engines.OpenVINO(tower, list(self.record.parts or ()), bfloat16)
            if not self.store.accepts(_split_by_image(engine(self._probe))[0]):
                raise CzslError("its features are too far from torch's")
        except Exception as error:  # the exporter and the engine have error types of their own
            warn(
                f"OpenVINO cannot encode for {self.record.name} ({first_line(error)}), "
                "so torch does, more slowly."
            )
            return None
        return engine

    def stored(self, file: ImageFile) -> ImageFeatures | None:
        """Return an image file's features from the on-disk cache, or None if absent or invalid."""
        return self.store.get(file.hash, lambda: opening.is_plain_srgb(file.path))

    def encode(self, batch: Tensor, hashes: Sequence[str | None]) -> list[ImageFeatures]:
        """Return the features of each image in uint8 [B, 3, H, W], and cache them on disk.

        `hashes` are those of the images' files, and are the cache's keys. An image whose hash is
        None is not cached.
        """
        return list(self.encode_batches([(batch, hashes)]))

    def encode_batches(
        self, batches: Iterable[tuple[Tensor, Sequence[str | None]]]
    ) -> Iterator[ImageFeatures]:
        """Yield and cache each image's features, for batches of what `encode` takes.

        While a GPU encodes one batch, the host stores the one before it and loads the next.
        """
        running: Parts | None = None
        running_hashes: Sequence[str | None] = []
        for batch, hashes in batches:
            finished = _to_host(running, self.runtime) if running else None
            running = self._start(batch)
            if finished:
                yield from self._keep(finished, running_hashes)
            running_hashes = hashes
        if running:
            yield from self._keep(_to_host(running, self.runtime), running_hashes)

    def _keep(self, parts: Parts, hashes: Sequence[str | None]) -> list[ImageFeatures]:
        """Return each image's features, and cache those of the images that have a hash."""
        rows = _split_by_image(parts)
        for image_hash, row in zip(hashes, rows, strict=True):
            if image_hash:
                self.store.put(image_hash, row)
        return rows


def _split_by_image(parts: Parts) -> list[ImageFeatures]:
    """Split a batch's named feature tensors into one dict of NumPy arrays for each image."""
    return [{name: part[i].numpy() for name, part in parts.items()} for i in range(parts.count)]


def probe_file() -> bytes:
    """Return the bytes of a fixed test PNG, whose features reveal changes in image encoding.

    It has fine detail, unequal sides and some transparency, so that a change in decoding, resizing
    or cropping changes its features.
    """
    y, x = np.mgrid[:251, :317]
    channels = [x ^ y, x * y // 64, (x // 24 + y // 40) % 2 * 255, np.minimum(2 * (x + y), 255)]
    file = io.BytesIO()
    Image.fromarray(np.dstack(channels).astype(np.uint8)).save(file, "PNG")
    return file.getvalue()
