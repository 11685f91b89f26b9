"""These benchmarks time the fits that read all training images' features from disk."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import synthetic
from benchmarks.synthetic import DIM, Size
from benchmarks.timing import Timing, apart, measure, show
from czsl.compute.runtime import Runtime
from czsl.features import alignment
from czsl.formats import feature_file
from czsl.model.dataset import Dataset
from czsl.model.disk_features import DiskFeatures
from czsl.training import loop

COUNTS = (500_000, 50_000)
BATCH = 256
MAPPED = 2  # parts, about as wide together as those of dinov2-minilm


def _fits(count: int, run: Runtime) -> list[Timing]:
    """Write random features of `count` images to disk, and time two fits that stream them.

    The first timing is of fitting the features' standardisation and their linear map into the text
    space. The second is of the fusion method's set-up and one epoch. Each image has five feature
    vectors, as from SigLIP, and there are as many attributes and objects as in MIT-States.
    """
    names, rng = synthetic.vocabulary("mit-states"), np.random.default_rng(0)
    model = synthetic.model("fusion", "heads", names, "SigLIP B/16", run, batch=BATCH)
    widths, pool = model.alignment.widths, rng.standard_normal((10_007, DIM), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "features.safetensors")
        hashes = (f"{index + 1:x}" for index in range(count))
        drawn = ((own, {name: pool[rng.integers(len(pool))] for name in widths}) for own in hashes)
        feature_file.write_in_chunks(path, {"train": drawn}, widths)
        train = feature_file.FeatureReader(path, "train")
        mapped = feature_file.FeatureReader(path, "train", list(widths)[:MAPPED])

        def align() -> None:
            """Fit the image features' means and deviations, then a linear map to random targets."""
            alignment.fit(train.batches, None)
            alignment.fit(mapped.batches, (pool[: len(rows)] for rows in mapped.batch_rows()))

        rows = Dataset(synthetic.labels(names, "train", count), DiskFeatures(train))
        return measure(run, align, lambda: loop.fit(model, rows), repeats=1, warm_up=0)


def streaming(_size: Size, run: Runtime) -> None:
    """Print the time and memory of fitting on features on disk, for 500,000 and 50,000 images.

    One table row is for the features' standardisation and linear map into the text space, and one
    for an epoch of the fusion method.
    """
    cases = "standardisation and map", f"fusion's set-up and one epoch at batch {BATCH}"
    for case, many, few in zip(cases, *(apart(_fits, n, run) for n in COUNTS), strict=True):
        show(f"{case}, {COUNTS[0]:,} rows", many, f"{COUNTS[1]:,} rows", few)
