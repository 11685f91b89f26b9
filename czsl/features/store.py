"""The feature store keeps frozen features on disk, so that nothing is encoded twice.

    <root>/<encoder>/<generation>/probe.safetensors
    <root>/<encoder>/<generation>/<first two digits>/<hash of an image file>.safetensors
    <root>/<encoder>/<generation>/<hash of a batch of prompts>.prompts

The probe is the features of one fixed picture or prompt. If it changes, as after a library's
update, the encoder has drifted, and starts another generation. Every file is renamed into place and
checked when read, so the store needs no lock and survives kills, damage and deletion, also on a
network file system.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from czsl.errors import first_line, warn
from czsl.formats import migrations
from czsl.formats.artifacts import FORMAT_VERSION, fingerprint
from czsl.formats.cache import Arrays, checksum, load, load_versioned, save

PROBE = "probe"
# How far a probe may move, relative to its norm, before the encoder counts as drifted. This is more
# than another processor or batch size changes, and less than another way of resizing does.
TOLERANCE = {"float32": 1e-3, "float16": 5e-3, "bfloat16": 2e-2}

ImageFeatures = dict[str, np.ndarray]  # one image's features, by the name of the part


class Store:
    """A Store reads and writes the cached features of one encoder."""

    def __init__(self, folder: Path, probe: ImageFeatures, tolerance: float) -> None:
        """Open one encoder's on-disk feature cache in `folder`, or start a new one.

        `probe` is the encoder's current features of a fixed test input. Each subfolder, called a
        generation, records the probe that it was made with, and is used only if that is within
        `tolerance` of `probe`, relative to its norm. If none is, a new subfolder is started, and
        `drifted` is set if there were earlier ones.
        """
        self._probe = probe
        self._tolerance = tolerance
        self._warned = False
        probe_files = sorted(folder.glob(f"*/{PROBE}.safetensors"))
        stored_probes = {path.parent: load(path, PROBE) for path in probe_files}
        # Several may match, since two first runs at once may each have started a generation.
        self._generations = [
            generation
            for generation, stored in stored_probes.items()
            if _probes_agree(stored, probe, tolerance)
        ]
        self.drifted = any(stored_probes.values()) and not self._generations
        if not self._generations:
            self._generations = [folder / checksum(probe, PROBE)]
            self._write(self._generations[0] / f"{PROBE}.safetensors", PROBE, probe)

    @property
    def generation(self) -> str:
        """Return the name of the feature cache's subfolder to which new features are written."""
        return self._generations[0].name

    def accepts(self, probe: ImageFeatures) -> bool:
        """Return whether an encoder that gives `probe` for the test input may write here."""
        return _probes_agree(probe, self._probe, self._tolerance)

    def get(
        self, image_hash: str, is_plain: Callable[[], bool] = lambda: True
    ) -> ImageFeatures | None:
        """Return an image file's cached features, or None if absent, damaged or outdated.

        `is_plain` is called only for an entry in an older format. It says whether the image is of a
        kind that older releases decoded as this one does. A valid older entry is rewritten in the
        current format.
        """
        for generation in self._generations:
            path = _entry_path(generation, image_hash)
            row, version = load_versioned(path, image_hash)
            if row and migrations.cached_features_are_valid(version, is_plain):
                if version < FORMAT_VERSION:  # then the image need not be opened next time
                    self._write(path, image_hash, row)
                return {name: row[name] for name in self._probe}
        return None

    def has(self, image_hash: str) -> bool:
        """Return whether the cache has this image's features, without checking them for damage."""
        return any(
            _entry_path(generation, image_hash).is_file() for generation in self._generations
        )

    def put(self, image_hash: str, row: ImageFeatures) -> None:
        """Write an image's features to the on-disk cache, under the hash of the image's file."""
        self._write(_entry_path(self._writable_generation(), image_hash), image_hash, row)

    def batches(self) -> Iterator[Arrays]:
        """Yield every intact batch of text features in the on-disk cache, as a dict of arrays.

        One prompt's features are too small for a file of their own, so each file holds a batch of
        prompts that were encoded together.
        """
        for generation in self._generations:
            for file in sorted(generation.glob("*.prompts")):
                batch = load(file, file.stem)
                if batch:
                    yield batch

    def put_batch(self, name: str, batch: Arrays) -> None:
        """Write a batch of prompts' text features to the on-disk cache, as `<name>.prompts`."""
        self._write(self._writable_generation() / f"{name}.prompts", name, batch)

    def _writable_generation(self) -> Path:
        """Return the feature cache's subfolder for new entries.

        If the cache was deleted during the run, this first rewrites the subfolder's probe file: the
        features of a fixed test input, which identify the encoder.
        """
        generation = self._generations[0]
        probe_path = generation / f"{PROBE}.safetensors"
        if not probe_path.exists():  # the store has been deleted during the run
            self._write(probe_path, PROBE, self._probe)
        return generation

    def _write(self, path: Path, key: str, arrays: Arrays) -> None:
        """Save the arrays at `path`, with a checksum that ties them to the cache key `key`.

        An OSError is not raised, and only the first one gives a warning.
        """
        try:
            save(path, key, arrays)
        except OSError as error:  # the run goes on with the features in memory
            if not self._warned:
                warn(f"Some features cannot be kept in the store: {first_line(error)}")
            self._warned = True


class PromptCache:
    """A PromptCache keeps prompts' features by key, in a store or else in memory."""

    def __init__(self, store: Store | None) -> None:
        """Set up a cache of prompts' features: on disk in `store`, or in memory if that is None."""
        self._store = store
        self._in_memory: list[Arrays] = []

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the prompts' hashes [N] and their text features [N, d] for every cached batch."""
        for batch in self._store.batches() if self._store else self._in_memory:
            yield batch["keys"], batch["features"]

    def add(self, keys: np.ndarray, features: np.ndarray) -> None:
        """Cache the text features [N, d] of N prompts, under the prompts' hashes `keys` [N]."""
        batch = {"keys": keys, "features": features}
        if self._store:
            self._store.put_batch(fingerprint(keys.tobytes()), batch)
        else:
            self._in_memory.append(batch)


def _entry_path(generation: Path, image_hash: str) -> Path:
    """Return the path of an image's cached features, inside the cache's folder `generation`."""
    return generation / image_hash[:2] / f"{image_hash}.safetensors"


def _probes_agree(stored: ImageFeatures | None, probe: ImageFeatures, tolerance: float) -> bool:
    """Return whether the stored and the current features of a fixed test input match.

    They must have the same names and shapes, and each array may differ by at most `tolerance` times
    the norm of the one in `probe`. A `stored` of None never matches.
    """
    if stored is None or stored.keys() != probe.keys():
        return False
    return all(
        stored[name].shape == part.shape
        and np.linalg.norm(stored[name] - part) <= tolerance * np.linalg.norm(part)
        for name, part in probe.items()
    )
