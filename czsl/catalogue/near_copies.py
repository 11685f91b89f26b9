"""Photos that are the same picture, saved again at another size, quality or brightness.

The embeddings name a few suspects for each photo, and the pixels decide. Embeddings alone cannot
tell a copy from the same product in another colour.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy.ndimage import gaussian_filter
from tqdm import tqdm

from czsl.images import ImageFile
from czsl.model.trust import direction

SUSPECTS = 5
LEAST_COSINE = 0.5
SIDE = 32  # pixels, at which two pictures are compared
LEAST_CORRELATION = 0.98  # of their detail
MOST_GAIN = 1.3  # in brightness
MOST_DIFFERENCE = 20  # of 255, in all but a hundredth of the pixels


def find(
    embeddings: np.ndarray, files: list[ImageFile], matters: Callable[[int, int], bool]
) -> list[tuple[int, int]]:
    """The indices of near-copies for which `matters` holds, the closest first."""
    suspects = sorted(pair for pair in _suspects(torch.from_numpy(embeddings)) if matters(*pair))
    needed = sorted({index for pair in suspects for index in pair})

    def reduced(index: int) -> np.ndarray:
        return np.asarray(files[index].open().resize((SIDE, SIDE), Image.Resampling.BILINEAR))

    with ThreadPoolExecutor(8) as pool:
        pictures = tqdm(pool.map(reduced, needed), "comparing", len(needed), delay=3, leave=False)
        small = dict(zip(needed, pictures, strict=True))
    likeness = {
        (i, j): max(_likeness(small[i], small[j]), _likeness(small[i], small[j][:, ::-1]))
        for i, j in suspects
    }
    found = (pair for pair in suspects if likeness[pair] >= LEAST_CORRELATION)
    return sorted(found, key=lambda pair: -likeness[pair])


def _suspects(embeddings: torch.Tensor) -> set[tuple[int, int]]:
    unit, found = direction(embeddings, F.normalize(embeddings).mean(0)), set()
    for rows in tqdm(torch.arange(len(unit)).split(256), "searching", delay=3, leave=False):
        cosines, others = (unit[rows] @ unit.T).topk(min(SUSPECTS + 1, len(unit)))
        pairs = torch.stack([rows[:, None].expand_as(others), others], 2)[cosines >= LEAST_COSINE]
        found |= {(i, j) for i, j in pairs.sort().values.tolist() if i != j}
    return found


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    first, second = sorted((first / 1.0, second / 1.0), key=np.sum)
    if (unclipped := (first > 20) & (second < 235)).any():
        gain = np.median(second[unclipped] / first[unclipped])
        first = np.minimum(255, np.clip(gain, 1, MOST_GAIN) * first)
    gaps = np.abs(first - second).max(2)
    if (gaps > MOST_DIFFERENCE).mean() > 0.01:
        return 0
    # A grey level's worth of noise is allowed for, so that two blank pictures are alike too.
    a, b = (x - gaussian_filter(x, (1.5, 1.5, 0)) for x in (first, second))
    return float(((a * b).mean() + 1) / np.sqrt(((a * a).mean() + 1) * ((b * b).mean() + 1)))
