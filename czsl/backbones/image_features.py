"""Image features of many files, shared among processes."""

import ctypes
import itertools
import platform
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from czsl.artifacts import read_arrays, write_arrays
from czsl.backbones import pixels
from czsl.backbones.image import ImageTower
from czsl.errors import CzslError
from czsl.runtime import Runtime, memory_advice

SHARD = 256  # images between two saves, at the least


def _batches(indices: range, size: int) -> list[range]:
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def _keep_freed_memory() -> None:
    """glibc hands a block's activations back to the system, and the next faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(-3, 2**25)  # M_MMAP_THRESHOLD, at its maximum
        mallopt(-1, 2**30)  # M_TRIM_THRESHOLD


def _encode(
    tower: ImageTower, files: Sequence[Path], batches: list[range], runtime: Runtime
) -> Iterator[Tensor]:
    total = sum(map(len, batches))
    with tqdm(
        desc="images", total=total, unit="image", disable=runtime.rank > 0, delay=1, leave=False
    ) as bar:
        for batch in pixels.load(files, batches, tower.resize, runtime):
            with torch.no_grad(), runtime.autocast(), memory_advice("Lower compute.batch_size."):
                features = tower(batch)
            bar.update(len(batch))
            yield features


def encode(tower: ImageTower, files: Sequence[Path], runtime: Runtime) -> Tensor:
    """[N, D] on the CPU of every process. Each image is encoded by one of them."""
    batches = _batches(range(len(files)), runtime.batch_size)
    mine = list(_encode(tower, files, batches[runtime.rank :: runtime.world], runtime))
    shares = runtime.gather([features.cpu() for features in mine])
    return torch.cat([shares[i % runtime.world][i // runtime.world] for i in range(len(batches))])


def extract(
    tower: ImageTower, splits: dict[str, list[Path]], runtime: Runtime, folder: Path
) -> dict[str, Tensor]:
    """[N, D] for each split, in the first process. Shards already in `folder` are not redone."""
    _keep_freed_memory()
    files = [file for split in splits.values() for file in split]
    shard_size = max(SHARD, 8 * runtime.batch_size)
    # No batch spans two splits, so test images cannot change another image's rounding.
    shards, start = {}, 0
    for name, split in splits.items():
        shards[name] = _batches(range(start, start + len(split)), shard_size)
        start += len(split)

    def path(shard: range) -> Path:
        return folder / f"{shard.start}-{shard.stop}.safetensors"

    runtime.barrier()
    everything = list(itertools.chain(*shards.values()))
    todo = [s for s in everything[runtime.rank :: runtime.world] if not path(s).exists()]
    batches = [_batches(shard, runtime.batch_size) for shard in todo]
    stream = _encode(tower, files, list(itertools.chain(*batches)), runtime)
    for shard, own in zip(todo, batches, strict=True):
        features = torch.cat(list(itertools.islice(stream, len(own)))).cpu()
        if not features.isfinite().all():
            raise CzslError("The backbone gave features that are not finite. Check its weights.")
        write_arrays(path(shard), {"features": features})
    runtime.barrier()
    if runtime.rank > 0:
        return {}
    return {
        name: torch.cat([read_arrays(path(shard), framework="pt")["features"] for shard in own])
        for name, own in shards.items()
    }
