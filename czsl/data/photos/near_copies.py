"""Photos that are one picture, saved again at another size, quality or brightness, or mirrored.

A perceptual hash names a few suspects for each photo, and small sketches decide. The hash alone is
blind to colour, and takes catalogue photos of one cut for the same.
"""

from collections.abc import Iterator
from typing import NamedTuple

import imagehash
import numpy as np
from PIL import Image, ImageOps

SIDE, COLOUR_SIDE = 32, 8  # pixels of a sketch
# In each round, photos that share some bits of their hash are sorted, and neighbours are compared.
ROUNDS, BITS, NEIGHBOURS = 32, 16, 4
MOST_BITS = 14  # of 64, in which the hashes of copies differ
BATCH = 4096  # suspects
LEAST_CORRELATION = 0.97  # of a few pixels, which spares most suspects the full comparison
MOST_GAIN = 1.3  # in brightness, as a factor
# The rest are in levels of 255.
LEAST_CONTRAST = 2  # under which a picture has nothing to be known by
GREY_NOISE, TINT_NOISE = 1.0, 2.8  # that saving again adds to any picture
MOST_MEAN_TINT = 12


class Sketch(NamedTuple):
    hashes: bytes  # of the picture, and of its mirror image
    grey: bytes
    tint: bytes  # its two channels of colour

    @classmethod
    def of(cls, joined: bytes) -> "Sketch":
        return cls(joined[:16], joined[16 : 16 + SIDE**2], joined[16 + SIDE**2 :])


def sketch(picture: Image.Image) -> Sketch:
    small = picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=4)
    grey, *tint = small.convert("YCbCr").split()
    bits = [imagehash.phash(side).hash for side in (grey, ImageOps.mirror(grey))]
    halved = (channel.reduce(SIDE // COLOUR_SIDE).tobytes() for channel in tint)
    return Sketch(np.packbits(bits).tobytes(), grey.tobytes(), b"".join(halved))


def find(sketches: list[Sketch]) -> np.ndarray:
    """[K, 2]: the indices of near-copies. Its time grows about as the number of photos."""
    hashes, grey, tint = (
        np.frombuffer(b"".join(field), np.uint8) for field in zip(*sketches, strict=True)
    )
    grey, tint = grey.reshape(-1, SIDE, SIDE), tint.reshape(-1, 2, COLOUR_SIDE, COLOUR_SIDE)
    few = np.stack([grey[:, 2::4, 2::4], grey[:, 2::4, -3::-4]], 1).reshape(2 * len(grey), -1)
    found = [np.empty((0, 2), int)]
    for suspects in _suspects(hashes.view("<u8"), tint.mean((2, 3)).repeat(2, 0)):
        a, b = (x - x.mean(1, keepdims=True) for x in few[suspects.T].astype("f4"))
        lengths = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
        sides = suspects[(a * b).sum(1) >= LEAST_CORRELATION * lengths]
        (first, second), mirrored = sides.T // 2, sides[:, 1] % 2 == 1
        other_grey, other_tint = grey[second], tint[second]
        for array in (other_grey, other_tint):
            array[mirrored] = array[mirrored][..., ::-1]
        found.append(sides[_alike(grey[first], tint[first], other_grey, other_tint)] // 2)
    return np.concatenate(found)


def _suspects(hashes: np.ndarray, tints: np.ndarray) -> Iterator[np.ndarray]:
    """Batches [B, 2] of indices into `hashes`, in which a mirror image follows each picture."""
    rng, found = np.random.default_rng(0), []
    for _ in range(ROUNDS):
        shared = hashes & np.uint64(sum(1 << bit for bit in rng.permutation(64)[:BITS].tolist()))
        order = np.lexsort((tints @ rng.normal(size=2), shared))
        for gap in range(1, NEIGHBOURS + 1):
            i, j = np.sort([order[:-gap], order[gap:]], axis=0)
            near = np.bitwise_count(hashes[i] ^ hashes[j]) <= MOST_BITS
            near &= (shared[i] == shared[j]) & (i // 2 != j // 2)
            near &= np.abs(tints[i] - tints[j]).max(1) <= MOST_MEAN_TINT
            i, j = i[near], j[near]
            found.append((i - i % 2) * len(hashes) + (j ^ (i % 2)))  # with i as it is, unmirrored
    codes = np.sort(np.concatenate(found))
    codes = codes[np.diff(codes, prepend=-1) > 0]
    for start in range(0, len(codes), BATCH):
        yield np.column_stack(np.divmod(codes[start : start + BATCH], len(hashes)))


def _alike(grey: np.ndarray, tint: np.ndarray, grey2: np.ndarray, tint2: np.ndarray) -> np.ndarray:
    """[B], from sketches [B, S, S] and [B, 2, C, C]. The darker of two is brightened first."""
    swap = (grey.sum((1, 2)) > grey2.sum((1, 2)))[:, None, None]
    dark, light = (np.where(swap, *two).astype("f4") for two in ((grey2, grey), (grey, grey2)))
    pale, deep = (
        np.where(swap[:, None], *two).astype("f4") - 128 for two in ((tint2, tint), (tint, tint2))
    )
    unclipped = dark * (light < 240)
    gain = (_mean(unclipped * light + 1) / _mean(unclipped * dark + 1)).clip(1, MOST_GAIN)
    change = np.sqrt(_mean((np.minimum(255, gain[:, None, None] * dark) - light) ** 2))
    shift = np.abs(gain[:, None, None, None] * pale - deep).max((1, 2, 3))
    # Resizing blurs edges, brightening cuts them off at white, and JPEG smears strong colours.
    edges = np.sqrt(sum(_mean(np.diff(light, axis=axis) ** 2) for axis in (1, 2)))
    return (
        (light.std((1, 2)) >= LEAST_CONTRAST)
        & (change <= GREY_NOISE + edges * (0.045 + 0.4 * (gain - 1)))
        & (shift <= TINT_NOISE + np.abs(deep).max((1, 2, 3)) / 8)
    )


def _mean(pictures: np.ndarray) -> np.ndarray:
    return pictures.mean((1, 2))
