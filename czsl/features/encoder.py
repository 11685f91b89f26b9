"""A frozen image tower together with its part of the store."""

import io
from collections.abc import Sequence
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

# Starting the engine takes about 20 s, which so much work repays.
ENGINE_FROM_IMAGES, ENGINE_FROM_OPERATIONS = 100, 1.5e13
# The engine reads all weights once for every image. With as little work an image as ViT-B/32 has,
# that is slower than torch, which reads them once for every batch.
ENGINE_FROM_OPERATIONS_PER_IMAGE = 1e10
# How far each of its parts may lie from torch's in float32, relative to the part's length.
MOST_ERROR = {"float32": 1e-4, "bfloat16": 0.06}


def run_tower(tower: ImageTower, batch: Tensor, runtime: Runtime, patches: int = 0) -> Parts:
    """On the CPU, from uint8 [B, 3, H, W]."""

    def run(images: Tensor) -> Parts:
        with torch.no_grad(), runtime.autocast(), memory_advice("Lower compute.batch_size."):
            return tower(images.to(runtime.device), patches).to("cpu")

    threads = torch.get_num_threads()
    if (
        runtime.on_gpu
        or threads == 1
        or len(batch) % threads
        or runtime.compute.compile == "always"
    ):
        parts = run(batch)
    else:  # cores with images of their own need not wait for each other after every operation
        try:
            with ThreadPoolExecutor(
                threads, initializer=torch.set_num_threads, initargs=(1,)
            ) as pool:
                parts = Parts.cat(list(pool.map(run, batch.chunk(threads))))
        finally:
            torch.set_num_threads(threads)
    if not all(part.isfinite().all() for part in parts.values()):
        raise CzslError("The backbone gave features that are not finite. Check its weights.")
    return parts


class Encoder:
    def __init__(self, backbone: ImageBackbone, runtime: Runtime, store: Path) -> None:
        """The backbone is on the device, and has no adapters."""
        self.tower, self.runtime, record = backbone.image, runtime, backbone.record
        picture = pixels.to_pixels(opening.decode(probe_file(), "The probe"), self.tower.resize)
        self._probe, self._count = picture[None], 0  # of the images that are done or expected
        try:
            probe = run_tower(self.tower, picture[None], runtime)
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
        pooling = "v1" if record.first_token else "v2"  # users' stores have these names
        self.key = f"{backbone.image_weights}-{size}-{runtime.precision}-{pooling}"
        self.store = Store(
            store / "features" / self.key, _rows(probe)[0], TOLERANCE[runtime.precision]
        )
        if self.store.drifted and runtime.rank == 0:
            warn(
                f"{record.name} no longer gives the features that are in the store, perhaps "
                "because a library has changed. Its images are encoded again."
            )

    @cached_property
    def _operations(self) -> int:
        return acceleration.flops_per_image(self.tower, self.runtime)

    def expect(self, images: int) -> None:
        """Make ready for so many."""
        self._count = images
        if acceleration.should_compile(self.runtime, lambda: images * self._operations):
            acceleration.compile_blocks(self.tower)

    def _run(self, batch: Tensor) -> Parts:
        runtime, self._count = self.runtime, self._count + len(batch)
        may_gain = engines.beats_torch(runtime) and self._count >= ENGINE_FROM_IMAGES
        may_gain = may_gain and self._operations >= ENGINE_FROM_OPERATIONS_PER_IMAGE
        if may_gain and self._count * self._operations >= ENGINE_FROM_OPERATIONS and self._engine:
            parts = self._engine(batch)
            if all(part.isfinite().all() for part in parts.values()):
                return parts
        return run_tower(self.tower, batch, runtime)

    @cached_property
    def _engine(self) -> engines.OpenVINO | None:
        """None where it is not installed, or does not give the tower's own features."""
        if not find_spec("openvino"):
            return None
        exact = replace(self.runtime, compute=Compute(precision="float32"))
        try:
            tower = loading.restore_image(self.record, exact, "").image
            engine = engines.OpenVINO(tower, list(self.record.parts or ()), self.runtime.bfloat16)
            found, expected = engine(self._probe), run_tower(tower, self._probe, exact)
            most = MOST_ERROR[self.runtime.precision]
            if all((found[n] - x).norm() <= most * x.norm() for n, x in expected.items()):
                return engine
            cause = "its features are too far from the exact ones"
        except Exception as error:  # from the exporter or the engine, which has its own types
            cause = first_line(error)
        warn(
            f"OpenVINO cannot encode for {self.record.name} ({cause}), so torch does, more slowly."
        )
        return None

    def stored(self, file: ImageFile) -> ImageFeatures | None:
        return self.store.get(file.hash, lambda: opening.is_plain(file.path))

    def encode(self, batch: Tensor, hashes: Sequence[str | None]) -> list[ImageFeatures]:
        """The features of uint8 [B, 3, H, W], which are kept under the hashes of their files."""
        rows = _rows(self._run(batch))
        for image, row in zip(hashes, rows, strict=True):
            if image:
                self.store.put(image, row)
        return rows


def _rows(parts: Parts) -> list[ImageFeatures]:
    return [{name: part[i].numpy() for name, part in parts.items()} for i in range(parts.count)]


def probe_file() -> bytes:
    """Fine detail, unequal sides and some transparency, so that every step leaves its mark."""
    y, x = np.mgrid[:251, :317]
    channels = [x ^ y, x * y // 64, (x // 24 + y // 40) % 2 * 255, np.minimum(2 * (x + y), 255)]
    file = io.BytesIO()
    Image.fromarray(np.dstack(channels).astype(np.uint8)).save(file, "PNG")
    return file.getvalue()
