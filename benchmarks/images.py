"""Feature extraction from JPEG files, and the check of a large data set."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks import synthetic
from benchmarks.synthetic import Size
from benchmarks.timing import Timing, apart, measure, show
from czsl.backbones import acceleration
from czsl.backbones.loading import Backbone
from czsl.compute.runtime import Runtime
from czsl.config.params import Compute, Splitting
from czsl.data import checks
from czsl.data.labels import custom
from czsl.data.photos.hashed import ImageFile
from czsl.features import image_features, pixels
from czsl.features.encoder import Encoder
from czsl.formats.artifacts import fingerprint

REPEATS = 5
SIGLIP_JPEGS = 32
ONNX_BATCHES = (1, 4, 16)


def _jpegs(folder: str, count: int) -> list[ImageFile]:
    rng, files = np.random.default_rng(0), [Path(folder, f"{i}.jpg") for i in range(count)]
    for file in files:
        noise = Image.fromarray(rng.integers(256, size=(48, 64, 3), dtype=np.uint8))
        noise.resize((500, 375)).save(file, quality=90)
    return [ImageFile(file, fingerprint(file)) for file in files]


def _extractor(backbone: Backbone, files: list[ImageFile], run: Runtime) -> Callable[[], object]:
    """As the stage extracts. Each call starts from an empty store, and none compiles."""
    folder = files[0].path.parent
    eager = replace(run, compute=run.compute.model_copy(update={"compile": "never"}))
    empty = [Encoder(backbone, eager, folder / f"store {i}") for i in range(REPEATS + 1)]
    return lambda: image_features.extract(empty.pop(), {"train": files}, folder / "features")


def from_files(towers: str, count: int, run: Runtime) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        extract = _extractor(synthetic.backbone(towers, run), _jpegs(folder, count), run)
        return measure(run, extract, repeats=1)[0]


def _extraction(size: Size, run: Runtime) -> list[Timing]:
    backbone = synthetic.backbone(size.extraction_towers, run)
    tower = backbone.image
    if run.compute.compile == "always":
        acceleration.compile_blocks(tower)
    ready = torch.randn(run.batch_size, 3, tower.size, tower.size, device=run.device)

    def bare() -> None:
        with torch.no_grad(), run.autocast():
            for _ in range(size.jpegs // run.batch_size):
                tower.embed(ready)

    with tempfile.TemporaryDirectory() as folder:
        extract = _extractor(backbone, _jpegs(folder, size.jpegs), run)
        return measure(run, extract, bare, repeats=REPEATS, warm_up=1)


def _beside_onnx_runtime() -> list[Timing]:
    """ONNX Runtime gets transformers' own model, the same decoding, and as many threads."""
    import onnxruntime

    run = synthetic.plain(Runtime(Compute(), torch.device("cpu")))
    backbone = synthetic.backbone("SigLIP B/16", run)
    torch.manual_seed(0)
    untouched = synthetic.siglip("SigLIP B/16").image.eval()
    with tempfile.TemporaryDirectory() as folder:
        files, path = _jpegs(folder, SIGLIP_JPEGS), f"{folder}/model.onnx"
        [example] = pixels.load([files[:2]], untouched.resize, run)
        shapes = ({0: "images"},)
        torch.onnx.export(
            _AsTuple(untouched), (example,), path, dynamic_shapes=shapes, verbose=False
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        theirs = map(torch.from_numpy, session.run(None, {"pixels": example.numpy()}))
        torch.testing.assert_close(
            list(backbone.image(example).values()), list(theirs), atol=1e-3, rtol=1e-3
        )

        def onnx(size: int) -> None:
            batches = [files[start : start + size] for start in range(0, len(files), size)]
            for batch in pixels.load(batches, untouched.resize, run):
                session.run(None, {"pixels": batch.numpy()})

        peers = (partial(onnx, size) for size in ONNX_BATCHES)
        return measure(run, _extractor(backbone, files, run), *peers, repeats=REPEATS, warm_up=1)


class _AsTuple(torch.nn.Module):
    def __init__(self, tower: torch.nn.Module) -> None:
        super().__init__()
        self.tower = tower
        self.eval()

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.tower(pixels).values())


def onnx_runtime(_size: Size, _run: Runtime) -> None:
    product, *peers = apart(_beside_onnx_runtime)
    rate = SIGLIP_JPEGS / product.seconds
    case = f"SigLIP B/16 features of {SIGLIP_JPEGS} JPEGs on the CPU ({rate:.1f} a second)"
    for size, peer in zip(ONNX_BATCHES, peers, strict=True):
        show(case, product, f"ONNX Runtime, batch {size}", peer)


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
