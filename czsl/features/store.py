"""Each image's frozen features, kept by the file's hash and by the encoder.

    <root>/<encoder>/<generation>/probe.safetensors
    <root>/<encoder>/<generation>/<first two digits>/<hash>.safetensors

The probe is the features of one fixed picture. An encoder whose probe has moved has drifted, and
starts another generation. Every file is renamed into place and checked when read, so the store
needs no lock and survives kills, damage and deletion, also on a network file system.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from czsl.errors import first_line, warn
from czsl.formats import migrations
from czsl.formats.artifacts import (
    FORMAT_VERSION,
)
from czsl.formats.cache import checksum, load, load_versioned, save

PROBE = "probe"
# Above what another processor or batch size changes, and below what another resizing does.
TOLERANCE = {"float32": 1e-3, "bfloat16": 2e-2}

ImageFeatures = dict[str, np.ndarray]  # one image's parts


class Store:
    def __init__(self, folder: Path, probe: ImageFeatures, tolerance: float) -> None:
        """`folder` is the encoder's. `tolerance` is relative to the length of each part."""
        self._probe, self._warned = probe, False
        probes = {
            path.parent: load(path, PROBE) for path in sorted(folder.glob(f"*/{PROBE}.safetensors"))
        }
        # Two first runs at once may each have started one.
        self._generations = [at for at, row in probes.items() if _close(row, probe, tolerance)]
        self.drifted = any(probes.values()) and not self._generations
        if not self._generations:
            self._generations = [folder / checksum(probe, PROBE)]
            self._write(self._generations[0] / f"{PROBE}.safetensors", PROBE, probe)

    @property
    def generation(self) -> str:
        return self._generations[0].name

    def get(self, image: str, is_plain: Callable[[], bool] = lambda: True) -> ImageFeatures | None:
        """The features of the file with this hash, unless they are absent, damaged or outdated."""
        for generation in self._generations:
            row, version = load_versioned(path := _place(generation, image), image)
            if row and migrations.store_row_holds(version, is_plain):
                if version < FORMAT_VERSION:  # so that the file need not be opened again
                    self._write(path, image, row)
                return {name: row[name] for name in self._probe}
        return None

    def has(self, image: str) -> bool:
        """Quickly, and so without knowing if the file is sound."""
        return any(_place(generation, image).is_file() for generation in self._generations)

    def put(self, image: str, row: ImageFeatures) -> None:
        self._write(_place(self._current(), image), image, row)

    def batches(self) -> Iterator[ImageFeatures]:
        """Prompts are too small for a file each, and are kept in the batches that encoded them."""
        files = (file for at in self._generations for file in sorted(at.glob("*.prompts")))
        return filter(None, (load(file, file.stem) for file in files))

    def put_batch(self, name: str, batch: ImageFeatures) -> None:
        self._write(self._current() / f"{name}.prompts", name, batch)

    def _current(self) -> Path:
        generation = self._generations[0]
        if not (probe := generation / f"{PROBE}.safetensors").exists():  # deleted during the run
            self._write(probe, PROBE, self._probe)
        return generation

    def _write(self, path: Path, image: str, row: ImageFeatures) -> None:
        try:
            save(path, image, row)
        except OSError as error:  # the run has the features all the same
            if not self._warned:
                warn(f"Some features cannot be kept in the store: {first_line(error)}")
            self._warned = True


def _place(generation: Path, image: str) -> Path:
    return generation / image[:2] / f"{image}.safetensors"


def _close(stored: ImageFeatures | None, probe: ImageFeatures, tolerance: float) -> bool:
    return (
        stored is not None
        and {name: part.shape for name, part in stored.items()}
        == {name: part.shape for name, part in probe.items()}
        and all(
            np.linalg.norm(stored[name] - part) <= tolerance * np.linalg.norm(part)
            for name, part in probe.items()
        )
    )
