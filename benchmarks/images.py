"""These benchmarks time feature extraction from JPEG files, and the check of a large data set."""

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
from torchvision.transforms import Resize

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


def _write_jpegs(folder: str, count: int) -> list[ImageFile]:
    """Write `count` JPEG files of smooth noise, 500 by 375 pixels, and return them."""
    rng = np.random.default_rng(0)
    files = [Path(folder, f"{i}.jpg") for i in range(count)]
    for file in files:
        noise = Image.fromarray(rng.integers(256, size=(48, 64, 3), dtype=np.uint8))
        noise.resize((500, 375)).save(file, quality=90)
    return [ImageFile(file, fingerprint(file)) for file in files]


def _extractor(backbone: Backbone, files: list[ImageFile], run: Runtime) -> Callable[[], object]:
    """Return a function that runs the pipeline's extraction of image features on `files`.

    Each call first deletes the files' features from the on-disk cache, so that all are encoded
    again. No call compiles the image tower.
    """
    folder = files[0].path.parent
    eager = replace(run, compute=run.compute.model_copy(update={"compile": "never"}))
    image_encoder = Encoder(backbone, eager, folder / "store")

    def extract() -> None:
        """Delete the image files' features from the on-disk cache, and extract them again."""
        for file in files:
            for entry in folder.glob(f"store/*/*/*/{file.hash[:2]}/{file.hash}.*"):
                entry.unlink()
        path = folder / "features.safetensors"
        _, reused = image_features.extract(image_encoder, {"train": files}, path)
        assert reused == 0

    return extract


def from_files(towers: str, count: int, run: Runtime) -> Timing:
    """Time the extraction of features from `count` JPEG files with a synthetic backbone."""
    with tempfile.TemporaryDirectory() as folder:
        extract = _extractor(synthetic.backbone(towers, run), _write_jpegs(folder, count), run)
        return measure(run, extract, repeats=1)[0]


def first_batch(run: Runtime) -> Timing:
    """Time the wait for an epoch's first batch. Only the first call should start any workers."""
    with tempfile.TemporaryDirectory() as folder:
        batches = [_write_jpegs(folder, 16)]
        resize = Resize((224, 224))
        return measure(run, lambda: list(pixels.load(batches, resize, run)), repeats=REPEATS)[0]


def _time_extraction(size: Size, run: Runtime) -> list[Timing]:
    """Return two timings: of extracting features from JPEG files, and of the image tower alone.

    The tower alone encodes as many images, from a random batch that is already on the device.
    """
    backbone = synthetic.backbone(size.extraction_towers, run)
    tower = backbone.image
    if run.compute.compile == "always":
        acceleration.compile_blocks(tower)
    random_batch = torch.randn(run.batch_size, 3, tower.size, tower.size, device=run.device)

    def bare() -> None:
        """Run the image tower repeatedly on one random batch, for `size.jpegs` images in all."""
        with torch.no_grad(), run.autocast():
            for _ in range(size.jpegs // run.batch_size):
                tower.embed(random_batch)

    with tempfile.TemporaryDirectory() as folder:
        extract = _extractor(backbone, _write_jpegs(folder, size.jpegs), run)
        return measure(run, extract, bare, repeats=REPEATS, warm_up=1)


def _time_against_engines(precision: Precision) -> list[Timing]:
    """Return the CPU timings of SigLIP's feature extraction by czsl, ONNX Runtime and OpenVINO.

    They are in that order. ONNX Runtime and OpenVINO get transformers' unmodified model, with the
    same JPEG decoding and number of threads as czsl. ONNX Runtime ignores `precision`, and uses
    float32.
    """
    import onnxruntime

    run = Runtime(Compute(precision=precision), torch.device("cpu"))
    backbone = synthetic.backbone("SigLIP B/16", run)
    torch.manual_seed(0)
    plain_tower = synthetic.siglip("SigLIP B/16").image.eval()
    with tempfile.TemporaryDirectory() as folder:
        files = _write_jpegs(folder, SIGLIP_JPEGS)
        path = Path(folder, "model.onnx")
        [example] = pixels.load([files[:1]], plain_tower.resize, run)
        with torch.no_grad():
            expected = plain_tower(example)
        engines.to_onnx(engines.AsTuple(plain_tower), plain_tower, list(expected), path)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

        def onnx(batch: torch.Tensor) -> list[Any]:
            """Run the exported image tower in ONNX Runtime, and return each image's outputs."""
            return [session.run(None, {"pixels": image.numpy()}) for image in batch.split(1)]

        openvino = engines.OpenVINO(plain_tower, list(expected), run.is_16_bit)
        for output in (torch.from_numpy(onnx(example)[0][0]), openvino(example)["output"]):
            assert torch.cosine_similarity(output, expected["output"]) > 0.99

        def peer(encode: Callable[[torch.Tensor], object]) -> None:
            """Decode the benchmark's JPEG files, and call `encode` on each batch of pixels."""
            batches = [files[i : i + run.batch_size] for i in range(0, len(files), run.batch_size)]
            for batch in pixels.load(batches, plain_tower.resize, run):
                encode(batch)

        # As in a long run, which has repaid the start of any engine.
        encoder.ENGINE_FROM_IMAGES = encoder.ENGINE_FROM_OPERATIONS = 0
        encoder.ENGINE_FROM_OPERATIONS_PER_IMAGE = 0
        with mock.patch.object(
            loading, "restore_image", lambda _, exact, __: synthetic.backbone("SigLIP B/16", exact)
        ):
            works = _extractor(backbone, files, run), partial(peer, onnx), partial(peer, openvino)
            return measure(run, *works, repeats=2 * REPEATS + 1, warm_up=1)


def cpu_engines(_size: Size, _run: Runtime) -> None:
    """Print czsl's time to extract image features on the CPU, beside ONNX Runtime and OpenVINO.

    There are table rows for float32, and for bfloat16 if the CPU has it in hardware.
    """
    precisions = ["float32"]
    if "bfloat16" in Runtime(Compute(), torch.device("cpu")).native_precisions:
        precisions.append("bfloat16")
    for precision in precisions:
        ours, *peers = apart(_time_against_engines, precision)
        case = f"SigLIP B/16 features of {SIGLIP_JPEGS} JPEGs on the CPU, {precision}"
        for name, peer in zip(("ONNX Runtime, float32", "OpenVINO"), peers, strict=True):
            show(case, ours, name, peer)


def extraction(size: Size, run: Runtime) -> None:
    """Print the time of extracting features from JPEG files, beside the image tower's alone."""
    ours, bare = apart(_time_extraction, size, run)
    rate = size.jpegs / ours.seconds
    case = f"{size.extraction_towers} features of {size.jpegs:,} JPEGs ({rate:,.0f} a second)"
    show(case, ours, "bare model", bare)


def _time_check(rows: int, run: Runtime) -> Timing:
    """Time the data validation of `czsl check` on a generated labels.csv with `rows` images.

    The images have one pixel each, so that decoding them adds almost nothing to the time.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lines = ["image,attribute,object"]
        for i in range(rows):
            (folder / f"{i}.ppm").write_bytes(b"P6 1 1 255 " + i.to_bytes(3))
            lines.append(f"{i}.ppm,a{i % 41},o{i % 37}")
        (folder / "labels.csv").write_text("\n".join(lines))

        def work() -> None:
            """Read the generated labels.csv, validate its rows and images, and split them."""
            checks.build_manifest("custom", folder, custom.read(folder), Splitting())

        return measure(run, work, repeats=1, warm_up=0)[0]


def check(size: Size, run: Runtime) -> None:
    """Print the time to validate a large table of labels (`czsl check`), and a tenth of it."""
    whole, tenth = (apart(_time_check, rows, run) for rows in (size.rows, size.rows // 10))
    show(f"`czsl check`, {size.rows:,} rows", whole, "a tenth of them", tenth)
