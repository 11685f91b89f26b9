"""Feature extraction from JPEG files, and the check of a large data set."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image

from benchmarks import synthetic
from benchmarks.synthetic import Size
from benchmarks.timing import Timing, apart, measure, show
from czsl.backbones import acceleration, engines, loading
from czsl.backbones.loading import Backbone
from czsl.compute.runtime import Runtime
from czsl.config.params import Compute, Precision, Splitting
from czsl.data import checks
from czsl.data.labels import custom
from czsl.data.photos.image_file import ImageFile
from czsl.features import encoder, image_features, pixels
from czsl.features.encoder import Encoder
from czsl.formats.artifacts import fingerprint

REPEATS = 5
SIGLIP_JPEGS = 32


def _jpegs(folder: str, count: int) -> list[ImageFile]:
    rng, files = np.random.default_rng(0), [Path(folder, f"{i}.jpg") for i in range(count)]
    for file in files:
        noise = Image.fromarray(rng.integers(256, size=(48, 64, 3), dtype=np.uint8))
        noise.resize((500, 375)).save(file, quality=90)
    return [ImageFile(file, fingerprint(file)) for file in files]


def _extractor(backbone: Backbone, files: list[ImageFile], run: Runtime) -> Callable[[], object]:
    """As the stage extracts. Each call finds no photo in the store, and none compiles."""
    folder = files[0].path.parent
    eager = replace(run, compute=run.compute.model_copy(update={"compile": "never"}))
    own = Encoder(backbone, eager, folder / "store")

    def extract() -> None:
        for file in files:
            for entry in folder.glob(f"store/*/*/*/{file.hash[:2]}/{file.hash}.*"):
                entry.unlink()
        assert (
            image_features.extract(own, {"train": files}, folder / "features.safetensors")[1] == 0
        )

    return extract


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


def _beside_engines(precision: Precision) -> list[Timing]:
    """They get transformers' own model, the same decoding, and as many threads."""
    import onnxruntime

    run = Runtime(Compute(precision=precision), torch.device("cpu"))
    backbone = synthetic.backbone("SigLIP B/16", run)
    torch.manual_seed(0)
    untouched = synthetic.siglip("SigLIP B/16").image.eval()
    with tempfile.TemporaryDirectory() as folder:
        files, path = _jpegs(folder, SIGLIP_JPEGS), Path(folder, "model.onnx")
        [example] = pixels.load([files[:1]], untouched.resize, run)
        with torch.no_grad():
            expected = untouched(example)
        engines.to_onnx(engines.AsTuple(untouched), untouched, list(expected), path)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

        def onnx(batch: torch.Tensor) -> list[Any]:
            return [session.run(None, {"pixels": image.numpy()}) for image in batch.split(1)]

        vino = engines.OpenVINO(untouched, list(expected), run.bfloat16)
        for found in (torch.from_numpy(onnx(example)[0][0]), vino(example)["output"]):
            assert torch.cosine_similarity(found, expected["output"]) > 0.99

        def peer(encode: Callable[[torch.Tensor], object]) -> None:
            batches = [files[i : i + run.batch_size] for i in range(0, len(files), run.batch_size)]
            for batch in pixels.load(batches, untouched.resize, run):
                encode(batch)

        # As in a long run, which has repaid the start of any engine.
        encoder.ENGINE_FROM_IMAGES = encoder.ENGINE_FROM_OPERATIONS = 0
        encoder.ENGINE_FROM_OPERATIONS_PER_IMAGE = 0
        with mock.patch.object(
            loading, "restore_image", lambda _, exact, __: synthetic.backbone("SigLIP B/16", exact)
        ):
            works = _extractor(backbone, files, run), partial(peer, onnx), partial(peer, vino)
            return measure(run, *works, repeats=2 * REPEATS + 1, warm_up=1)


def cpu_engines(_size: Size, _run: Runtime) -> None:
    precisions = ["float32", "bfloat16"][: 1 + Runtime(Compute(), torch.device("cpu")).has_bfloat16]
    for precision in precisions:
        product, *peers = apart(_beside_engines, precision)
        case = f"SigLIP B/16 features of {SIGLIP_JPEGS} JPEGs on the CPU, {precision}"
        for name, peer in zip(("ONNX Runtime, float32", "OpenVINO"), peers, strict=True):
            show(case, product, name, peer)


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
