"""This module finds copies that were cropped, slightly turned or retouched.

Among photos that have the same label, each is aligned with those that resemble it most. It is a
copy if little difference remains, once their tones are matched too. That is more lenient than the
search for near-copies, since two photos of one label do no harm if they are taken for copies.
"""

import itertools
from functools import cache

import numpy as np
from PIL import Image

from czsl.data.photos.near_copies import CHROMA_NOISE, GREY_SIDE, Sketch

# The crops that are tried first. Each has, for y and for x, the share of the side that is kept and
# where its middle lies.
WHOLE = 1.0, 0.0
SPANS = {zoom: [(zoom, x * (1 - zoom) / 2) for x in (-1, 0, 1)] for zoom in (0.96, 0.9, 0.83)}
CROPS = [(WHOLE, WHOLE)] + [
    crop
    for spans in SPANS.values()
    for crop in itertools.product([WHOLE, *spans], repeat=2)
    if crop != (WHOLE, WHOLE)
]
SEARCH_SIDE = 12  # pixels of the thumbnails among which the likeliest originals are sought
CANDIDATES = 2  # originals with which a picture is aligned
MIN_CORRELATION = 0.6  # of those thumbnails
BATCH_SIZE = 256  # pictures
REACH = 1024  # A batch is compared with this many pictures on either side, in the order of colour.
STEPS = 6  # of the alignment
MAX_RESIDUAL = 0.2  # what may remain of the difference, relative to the strength of the edges
WHITENING_ALLOWANCE = 4  # times as much more may remain if a whole picture has turned white
MAX_COPIES = 10  # of one picture
MAX_SATURATION_GAIN = 1.7


def find(sketches: list[Sketch]) -> np.ndarray:
    """Return [K, 2]: the index of each picture that is an edited copy, and that of its original."""
    chroma = np.frombuffer(b"".join(x.chroma for x in sketches), np.uint8)
    colours = chroma.reshape(len(sketches), 2, -1).mean(2) - 128
    order = np.argsort(colours[:, 1] - colours[:, 0], kind="stable")
    colours = colours[order]
    grey = np.frombuffer(b"".join(sketches[i].grey for i in order), np.uint8)
    grey = grey.reshape(-1, GREY_SIDE, GREY_SIDE).astype("f4")
    matches: list[tuple[float, int, int]] = []
    limit = MAX_RESIDUAL
    for block in range(0, len(grey), 2 * REACH):
        first = max(0, block - REACH)
        views = _views(grey[first : block + 3 * REACH])
        if block == 0 and len(grey) > MAX_COPIES:
            limit = min(limit, _residual_of_strangers(grey, views) / 2)
        for start in range(block, min(block + 2 * REACH, len(grey)), BATCH_SIZE):
            batch = np.arange(start, min(start + BATCH_SIZE, len(grey)))
            copies, originals, view = _candidates(views, batch - first, slice(CANDIDATES))
            copies, originals = copies + first, originals + first
            maps = _maps()[view]
            residuals = _residuals(grey[copies], grey[originals], maps)
            residuals[~_lie_inside(maps)] = np.inf
            # Another hue may come from the white balance, but then the rest must fit better.
            residuals[~_have_one_hue(colours[copies], colours[originals])] *= 2
            matches += zip(residuals.tolist(), copies.tolist(), originals.tolist(), strict=True)
    return order[_closest_first([match for match in matches if match[0] <= limit], len(grey))]


def _have_one_hue(colours: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return [B]: whether two mean colours [B, 2] differ in little but their saturation."""
    gains = ((colours * others).sum(1) + 1) / ((others**2).sum(1) + 1)
    scaled = gains.clip(1 / MAX_SATURATION_GAIN, MAX_SATURATION_GAIN)[:, None] * others
    return np.abs(colours - scaled).max(1) <= CHROMA_NOISE + np.abs(colours).max(1) / 8


def _residual_of_strangers(grey: np.ndarray, views: np.ndarray) -> float:
    """Return the usual residual between two of the pictures that are alike, but are no copies.

    In a collection of plain drawings it is small, and only a much smaller one marks a copy.
    """
    sample = np.unique(np.linspace(0, views.shape[1] - 1, 16).astype(int))
    rank = min(MAX_COPIES, len(grey) // 2)
    pictures, others, view = _candidates(views, sample, slice(rank, rank + 1))
    residuals = _residuals(grey[pictures], grey[others], _maps()[view])
    return float(np.median([*residuals, *[np.inf] * (len(sample) - len(pictures))]))


def _closest_first(matches: list[tuple[float, int, int]], count: int) -> np.ndarray:
    """Return [K, 2]: the closest matches, as far as they join at most `MAX_COPIES` pictures.

    A match is a residual and two indices. Without that limit, look-alikes could form long chains.
    """
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    sets = DisjointSet(range(count))
    links = []
    for _, copy, original in sorted(matches):
        size = sets.subset_size(copy) + sets.subset_size(original)
        if size <= MAX_COPIES and sets.merge(copy, original):
            links.append((copy, original))
    return np.array(links, int).reshape(-1, 2)


def _views(grey: np.ndarray) -> np.ndarray:
    """Return [V, N, d]: the edges of each picture's crops and their mirror images, at length 1."""
    crops = np.stack([_resizing(*y) @ grey @ _resizing(*x).T for y, x in CROPS])
    views = np.concatenate([crops, crops[..., ::-1]])
    edges = np.concatenate([np.diff(views, axis=2), np.diff(views, axis=3).swapaxes(2, 3)], 2)
    edges = edges.reshape(*edges.shape[:2], -1)
    edges /= np.sqrt(np.abs(edges) + 2)  # so that an outline does not outweigh all details
    return edges / np.maximum(np.linalg.norm(edges, axis=2, keepdims=True), 1)


@cache
def _resizing(zoom: float, shift: float) -> np.ndarray:
    """Return the matrix that crops a thumbnail's side, and resizes it to `SEARCH_SIDE` pixels."""
    start, stop = (GREY_SIDE * (0.5 + shift + np.array([-zoom, zoom]) / 2)).clip(0, GREY_SIDE)
    identity = Image.fromarray(np.eye(GREY_SIDE, dtype="f4"))
    box = 0, start, GREY_SIDE, stop
    return np.asarray(identity.resize((GREY_SIDE, SEARCH_SIDE), Image.Resampling.BILINEAR, box))


@cache
def _maps() -> np.ndarray:
    """Return [V, 2, 3]: for each view, the affine map from its pixels to the whole picture's."""
    maps = [
        [[height, 0, y * GREY_SIDE], [0, mirror * width, x * GREY_SIDE]]
        for mirror in (1, -1)
        for (height, y), (width, x) in CROPS
    ]
    return np.array(maps, "f4")


def _candidates(
    views: np.ndarray, batch: np.ndarray, ranks: slice
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pictures of `batch`, their likeliest originals, and which view of those fits.

    `ranks` says which originals to take, counted from the likeliest.
    """
    correlations = views[0, batch] @ views.transpose(0, 2, 1)  # [V, B, N]
    best = correlations.max(0)
    best[np.arange(len(batch)), batch] = -1
    originals = np.argsort(-best, 1)[:, ranks]
    rows, columns = np.nonzero(np.take_along_axis(best, originals, 1) >= MIN_CORRELATION)
    originals = originals[rows, columns]
    return batch[rows], originals, correlations[:, rows, originals].argmax(0)


def _residuals(copies: np.ndarray, originals: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """Return [B]: how much each copy differs from its original, once that is aligned with it.

    Both are [B, S, S]. The alignment is Lucas and Kanade's, and refines the affine `maps` [B, 2, 3]
    in place. The sharpness is fitted with it, and so is a curve for the tones.
    """
    from scipy import ndimage  # slow to import

    count, side = len(copies), GREY_SIDE
    centre = (side - 1) / 2
    inner = np.arange(1, side - 1, dtype="f4") - centre
    grid = np.stack([*np.meshgrid(inner, inner, indexing="ij"), np.ones((side - 2,) * 2, "f4")])
    grid = grid.reshape(3, -1)  # [3, K]: the y, the x and a 1 for each compared pixel
    targets = copies[:, 1:-1, 1:-1].reshape(count, grid.shape[1], 1)
    edges = np.stack(np.gradient(copies, axis=(1, 2)), 1)[..., 1:-1, 1:-1]
    edges = edges.reshape(count, 2, 1, grid.shape[1])
    by_motion = (edges * grid).reshape(count, 6, grid.shape[1])  # how each parameter moves a pixel
    curvatures = [np.diff(copies, 2, 1)[:, :, 1:-1], np.diff(copies, 2, 2)[:, 1:-1]]
    by_blur = [curvature.reshape(count, grid.shape[1]) for curvature in curvatures]
    stacked = originals.reshape(count * side, side)  # one below the other, to sample all at once
    for _ in range(STEPS):
        y, x = (maps @ grid + centre).clip(0, side - 1).transpose(1, 0, 2)
        tones = ndimage.map_coordinates(stacked, [y + side * np.arange(count)[:, None], x], order=1)
        by_tone = [np.full_like(tones, 128), tones, tones**2 / 255, np.maximum(tones - 200, 0)]
        terms = np.concatenate([by_motion, np.stack(by_tone + by_blur, 1)], 1)  # [B, 12, K]
        gram = (terms @ terms.transpose(0, 2, 1)).astype("f8") + 10 * np.eye(terms.shape[1])
        solution = np.linalg.solve(gram, terms @ targets).astype("f4")
        maps += maps[..., :2] @ solution[:, :6].reshape(count, 2, 3)
    errors = (solution[:, 6:] * terms[:, 6:]).sum(1) - targets[..., 0]
    residuals = np.sqrt((errors**2).mean(1) / ((edges**2).sum((1, 2)).mean(1) + 1))
    # Brightening erases details where it reaches white, and no curve can say which.
    whitened = ((targets[..., 0] > 245) & (targets[..., 0] > tones + 8)).mean(1)
    return residuals / (1 + WHITENING_ALLOWANCE * whitened)


def _lie_inside(maps: np.ndarray) -> np.ndarray:
    """Return [B]: whether each affine map is a crop, to within less than a pixel.

    The same shape in another place on a plain ground is another picture.
    """
    centre = (GREY_SIDE - 1) / 2
    reach = centre * np.abs(maps[:, [0, 1], [0, 1]]) + np.abs(maps[..., 2])
    return reach.max(1) <= centre + 0.85
