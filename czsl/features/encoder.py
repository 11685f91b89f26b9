"""A frozen image tower together with its part of the store."""

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from czsl.backbones.image import ImageTower
from czsl.backbones.loading import OWN_SIZE, ImageBackbone
from czsl.backbones.parts import Parts
from czsl.compute.runtime import Runtime, memory_advice
from czsl.data.photos import opening
from czsl.data.photos.hashed import ImageFile
from czsl.errors import CzslError, first_line, warn
from czsl.features import pixels
from czsl.features.store import TOLERANCE, Row, Store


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
        try:
            probe = run_tower(self.tower, picture[None], runtime)
        except CzslError:
            raise
        except (RuntimeError, ValueError) as error:
            raise CzslError(
                f"{record.name} cannot encode an image of {record.image_size} pixels a side "
                f"({first_line(error)}). {OWN_SIZE}"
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

    def stored(self, file: ImageFile) -> Row | None:
        return self.store.get(file.hash, lambda: opening.is_plain(file.path))

    def encode(self, batch: Tensor, hashes: Sequence[str | None]) -> list[Row]:
        """The features of uint8 [B, 3, H, W], which are kept under the hashes of their files."""
        rows = _rows(run_tower(self.tower, batch, self.runtime))
        for image, row in zip(hashes, rows, strict=True):
            if image:
                self.store.put(image, row)
        return rows


def _rows(parts: Parts) -> list[Row]:
    return [{name: part[i].numpy() for name, part in parts.items()} for i in range(parts.count)]


def probe_file() -> bytes:
    """Fine detail, unequal sides and some transparency, so that every step leaves its mark."""
    y, x = np.mgrid[:251, :317]
    channels = [x ^ y, x * y // 64, (x // 24 + y // 40) % 2 * 255, np.minimum(2 * (x + y), 255)]
    file = io.BytesIO()
    Image.fromarray(np.dstack(channels).astype(np.uint8)).save(file, "PNG")
    return file.getvalue()
