"""Feature extraction from JPEG files, and the check of a large data set."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks import synthetic
from benchmarks.synthetic import Size
from benchmarks.timing import Timing, apart, measure, show
from czsl.artifacts import fingerprint
from czsl.backbones import acceleration, image_features
from czsl.backbones.encoder import Encoder
from czsl.datasets import checks, custom
from czsl.images import ImageFile
from czsl.params import Splitting
from czsl.runtime import Runtime

REPEATS = 5


def _extraction(size: Size, run: Runtime) -> list[Timing]:
    backbone, rng = synthetic.backbone(size.extraction_towers, run), np.random.default_rng(0)
    tower = backbone.image
    acceleration.accelerate(tower, run, size.jpegs)
    ready = torch.randn(run.batch_size, 3, tower.size, tower.size, device=run.device)

    def bare() -> None:
        with torch.no_grad(), run.autocast():
            for _ in range(size.jpegs // run.batch_size):
                tower.embed(ready)

    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{i}.jpg") for i in range(size.jpegs)]
        for file in files:
            Image.fromarray(rng.integers(256, size=(48, 64, 3), dtype=np.uint8)).resize(
                (500, 375)
            ).save(file, quality=90)

        splits = {"train": [ImageFile(file, fingerprint(file)) for file in files]}
        # Each run starts from an empty store. The tower is compiled already, if it is to be.
        eager = replace(run, compute=run.compute.model_copy(update={"compile": "never"}))
        empty = [Encoder(backbone, eager, Path(folder, f"store {i}")) for i in range(REPEATS + 1)]

        def extract() -> None:
            image_features.extract(empty.pop(), splits, Path(folder, "features"))

        return measure(run, extract, bare, repeats=REPEATS, warm_up=1)


def extraction(size: Size, run: Runtime) -> None:
    product, bare = apart(_extraction, size, run)
    rate = size.jpegs / product.seconds
    case = f"{size.extraction_towers} features of {size.jpegs:,} JPEGs ({rate:,.0f} a second)"
    show(case, product, "bare model", bare)


def _check(rows: int, run: Runtime) -> Timing:
    """With one-pixel images, so that the time is that of the rows."""
    with tempfile.TemporaryDirectory() as name:
        folder, lines = Path(name), ["image,attribute,object"]
        for i in range(rows):
            (folder / f"{i}.ppm").write_bytes(b"P6 1 1 255 " + i.to_bytes(3))
            lines.append(f"{i}.ppm,a{i % 41},o{i % 37}")
        (folder / "labels.csv").write_text("\n".join(lines))

        def work() -> None:
            checks.build("custom", folder, custom.read(folder), Splitting())

        return measure(run, work, repeats=1, warm_up=0)[0]


def check(size: Size, run: Runtime) -> None:
    whole, tenth = (apart(_check, rows, run) for rows in (size.rows, size.rows // 10))
    show(f"`czsl check`, {size.rows:,} rows", whole, "a tenth of them", tenth)
