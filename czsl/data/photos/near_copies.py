"""This module finds near-copies: one picture resized, recompressed, brightened or mirrored.

A perceptual hash proposes a few candidates for each photo, and a comparison of small thumbnails
decides. The hash alone is blind to colour, and confuses catalogue photos of products that have the
same cut.
"""

from collections.abc import Iterator
from typing import NamedTuple

import imagehash
import numpy as np
from PIL import Image, ImageChops, ImageOps

GREY_SIDE = 32  # pixels of a sketch's brightness channel
CHROMA_SIDE = 8  # pixels of its two colour channels
FRAMING_SIDE = 128  # pixels of the copy in which a picture's content is located

# Candidates come from locality-sensitive hashing. Each round sorts the photos by a random subset
# of their hash's bits and then by colour, and pairs each photo with its next few neighbours.
LSH_ROUNDS = 32
LSH_BITS = 16
LSH_NEIGHBOURS = 4
MAX_HAMMING_DISTANCE = 14  # between the 64-bit hashes of two copies
BATCH_SIZE = 4096  # candidate pairs
MIN_CORRELATION = 0.97  # of a few pixels, which spares most candidates the full comparison
MAX_GAIN = 1.3  # in brightness, as a factor

# These are in pixel levels, out of 255.
GROUND_NOISE = 12  # by which a plain background may vary
MIN_CONTRAST = 2  # a flatter picture has nothing to be recognised by
GREY_NOISE = 1.0  # what saving again adds to any picture's brightness
CHROMA_NOISE = 2.8  # and to its colour
MAX_MEAN_CHROMA_DIFFERENCE = 12


class Sketch(NamedTuple):
    """A sketch is a picture's perceptual hashes and a tiny thumbnail, by which it is compared."""

    hashes: bytes  # 64 bits for the picture, and 64 for its mirror image
    grey: bytes  # the thumbnail's Y channel
    chroma: bytes  # its Cb and Cr channels

    @classmethod
    def from_bytes(cls, packed: bytes) -> "Sketch":
        """Unpack a picture's two perceptual hashes, grey thumbnail and colour thumbnail.

        `packed` has these three concatenated. They are used to find near-copies of the picture.
        """
        grey_end = 16 + GREY_SIDE**2
        return cls(packed[:16], packed[16:grey_end], packed[grey_end:])


def sketch(picture: Image.Image) -> Sketch:
    """Return the perceptual hashes and the tiny thumbnail by which near-copies are found."""
    size = GREY_SIDE, GREY_SIDE
    small = picture.resize(size, Image.Resampling.BILINEAR, _frame(picture), reducing_gap=4)
    grey, *chroma = small.convert("YCbCr").split()
    bits = [imagehash.phash(view).hash for view in (grey, ImageOps.mirror(grey))]
    reduced = (channel.reduce(GREY_SIDE // CHROMA_SIDE).tobytes() for channel in chroma)
    return Sketch(np.packbits(bits).tobytes(), grey.tobytes(), b"".join(reduced))


def _frame(picture: Image.Image) -> tuple[float, float, float, float]:
    """Return the box to make a thumbnail of: the whole picture, unless its content is small.

    Small products on a plain ground would all look alike in a thumbnail. So each side of the box is
    at most twice as long as the content, which is what differs from the corner's colour.
    """
    small = picture.reduce(max(1, min(picture.size) // FRAMING_SIDE))
    ground = Image.new(small.mode, small.size, small.getpixel((0, 0)))
    differences = ImageChops.difference(small, ground).convert("L")
    content = differences.point(lambda level: level > GROUND_NOISE).getbbox() or (0, 0, *small.size)
    start, stop = np.reshape(content, (2, 2)) / small.size
    length = np.minimum(1, 2 * (stop - start))
    start = np.clip((start + stop - length) / 2, 0, 1 - length)
    left, top, right, bottom = (np.stack([start, start + length]).clip(0, 1) * picture.size).ravel()
    return left, top, right, bottom


def find(sketches: list[Sketch]) -> np.ndarray:
    """Return [K, 2]: the index pairs of pictures that are near-copies of each other.

    A near-copy is the same picture resized, recompressed, brightened or mirrored. Each of the
    `sketches` has one picture's perceptual hashes and tiny thumbnail. The time grows about linearly
    with the number of photos.
    """
    hashes, grey, chroma = (
        np.frombuffer(b"".join(field), np.uint8) for field in zip(*sketches, strict=True)
    )
    grey = grey.reshape(-1, GREY_SIDE, GREY_SIDE)
    chroma = chroma.reshape(-1, 2, CHROMA_SIDE, CHROMA_SIDE)
    # Photo i has two views: view 2i is the photo itself, and view 2i + 1 is its mirror image.
    samples = np.stack([grey[:, 2::4, 2::4], grey[:, 2::4, -3::-4]], 1).reshape(2 * len(grey), -1)
    mean_chroma = chroma.mean((2, 3)).repeat(2, 0)
    matches = [np.empty((0, 2), int)]
    for candidates in _candidate_pairs(hashes.view("<u8"), mean_chroma):
        a, b = (x - x.mean(1, keepdims=True) for x in samples[candidates.T].astype("f4"))
        norms = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
        view_pairs = candidates[(a * b).sum(1) >= MIN_CORRELATION * norms]
        photo_pairs = view_pairs // 2
        first, second = photo_pairs.T
        is_mirrored = view_pairs[:, 1] % 2 == 1
        second_grey = grey[second]
        second_chroma = chroma[second]
        for channels in (second_grey, second_chroma):
            channels[is_mirrored] = channels[is_mirrored][..., ::-1]
        is_match = _are_near_copies(grey[first], chroma[first], second_grey, second_chroma)
        matches.append(photo_pairs[is_match])
    return np.concatenate(matches)


def _candidate_pairs(hashes: np.ndarray, mean_chroma: np.ndarray) -> Iterator[np.ndarray]:
    """Yield batches [B, 2] of index pairs of pictures that may be near-copies of each other.

    Their perceptual hashes and mean colours are close. They are found by locality-sensitive
    hashing, which may miss some. In `hashes` [2N] and `mean_chroma` [2N, 2], each picture is
    followed by its mirror image. The first index of a pair is never that of a mirror image.
    """
    rng = np.random.default_rng(0)
    codes_by_round = []  # a pair (i, j) has the code i * len(hashes) + j
    for _ in range(LSH_ROUNDS):
        mask = np.uint64(sum(1 << bit for bit in rng.permutation(64)[:LSH_BITS].tolist()))
        buckets = hashes & mask
        order = np.lexsort((mean_chroma @ rng.normal(size=2), buckets))
        for gap in range(1, LSH_NEIGHBOURS + 1):
            i, j = np.sort([order[:-gap], order[gap:]], axis=0)
            is_close = np.bitwise_count(hashes[i] ^ hashes[j]) <= MAX_HAMMING_DISTANCE
            is_close &= (buckets[i] == buckets[j]) & (i // 2 != j // 2)
            is_close &= np.abs(mean_chroma[i] - mean_chroma[j]).max(1) <= MAX_MEAN_CHROMA_DIFFERENCE
            i, j = i[is_close], j[is_close]
            flip = i % 2  # where the first is a mirror image, mirror both
            codes_by_round.append((i ^ flip) * len(hashes) + (j ^ flip))
    codes = np.sort(np.concatenate(codes_by_round))
    codes = codes[np.diff(codes, prepend=-1) > 0]  # each pair once
    for start in range(0, len(codes), BATCH_SIZE):
        yield np.column_stack(np.divmod(codes[start : start + BATCH_SIZE], len(hashes)))


def _are_near_copies(
    grey_a: np.ndarray, chroma_a: np.ndarray, grey_b: np.ndarray, chroma_b: np.ndarray
) -> np.ndarray:
    """Return [B]: whether two thumbnails agree within noise, once the darker one is brightened.

    The grey channels are [B, S, S], and the chroma channels are [B, 2, C, C].
    """
    a_is_lighter = (grey_a.sum((1, 2)) > grey_b.sum((1, 2)))[:, None, None]
    dark = np.where(a_is_lighter, grey_b, grey_a).astype("f4")
    light = np.where(a_is_lighter, grey_a, grey_b).astype("f4")
    dark_chroma = np.where(a_is_lighter[:, None], chroma_b, chroma_a).astype("f4") - 128
    light_chroma = np.where(a_is_lighter[:, None], chroma_a, chroma_b).astype("f4") - 128

    # The gain is fitted by least squares, on the pixels that are not clipped at white.
    unclipped = np.where(light < 240, dark, 0)
    gain = _pixel_mean(unclipped * light + 1) / _pixel_mean(unclipped * dark + 1)
    gain = gain.clip(1, MAX_GAIN)
    brightened = np.minimum(255, gain[:, None, None] * dark)
    grey_error = np.sqrt(_pixel_mean((brightened - light) ** 2))
    chroma_error = np.abs(gain[:, None, None, None] * dark_chroma - light_chroma).max((1, 2, 3))

    # Resizing blurs edges, brightening cuts them off at white, and JPEG smears strong colours.
    edges = np.sqrt(sum(_pixel_mean(np.diff(light, axis=axis) ** 2) for axis in (1, 2)))
    grey_tolerance = GREY_NOISE + edges * (0.045 + 0.4 * (gain - 1))
    chroma_tolerance = CHROMA_NOISE + np.abs(light_chroma).max((1, 2, 3)) / 8
    has_contrast = light.std((1, 2)) >= MIN_CONTRAST
    return has_contrast & (grey_error <= grey_tolerance) & (chroma_error <= chroma_tolerance)


def _pixel_mean(pictures: np.ndarray) -> np.ndarray:
    """Return [B]: the mean pixel of each picture in [B, H, W]."""
    return pictures.mean((1, 2))
