"""`czsl bundle` writes a model as one ONNX graph, which runs without torch, czsl or a network."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor, nn

from czsl.backbones import engines
from czsl.backbones.part_names import PIXELS
from czsl.backbones.parts import Parts
from czsl.compute import devices
from czsl.compute.runtime import Runtime
from czsl.config.params import Compute
from czsl.data.photos.finding import is_clutter
from czsl.errors import CzslError, first_line, warn
from czsl.features.encoder import probe_file
from czsl.formats import artifacts
from czsl.projects import outputs
from czsl.serving.answers import NOT_CALIBRATED_NOTE, Answer, entry_columns
from czsl.serving.predictor import PredictOptions, Predictor
from czsl.serving.zero_shot import ZeroShotNames

SCRIPT = Path(__file__).with_name("standalone.py")  # It becomes the bundle's predict.py.
PACKAGE = Path(__file__).parent.parent
METADATA_FILE = "bundle.json"
# The bundle's probabilities and scores may differ from the model's by this much. For a score whose
# size is above 1, it is a share of that size.
TOLERANCE = 5e-3
CZSL_IMPORT = re.compile(r"^from czsl\.(\S+) import (\([^)]*\)|.*)\n", flags=re.MULTILINE)


def create(model: Path | str, folder: Path, names: ZeroShotNames | None = None) -> None:
    """Export a model to `folder` as a bundle: an ONNX file, its metadata and a standalone script.

    `model` is a trained model's folder, or a backbone that chooses zero-shot among `names`. The
    bundle is built beside `folder`, and moved there only once its predictions match the model's.
    """
    if not find_spec("onnxruntime"):
        raise CzslError("A bundle runs on onnxruntime. Install it with `pip install onnxruntime`.")
    outputs.check_location(folder)
    _check_replaceable(folder)
    predictor = open_for_export(model, names)
    if predictor.calibration is None and not predictor.source:
        warn(NOT_CALIBRATED_NOTE)
    parent = folder.absolute().parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, prefix=".") as scratch:
        staged = Path(scratch, "bundle")
        staged.mkdir()
        _export(predictor, staged / "model.onnx")
        artifacts.write_text(staged / "predict.py", script_source())
        write_metadata(predictor, staged)
        _check_answers(predictor, staged, Path(scratch))
        _check_replaceable(folder)  # It may have changed during the export.
        folder.mkdir(exist_ok=True)
        (folder / "model.onnx.data").unlink(missing_ok=True)  # an earlier, larger model's weights
        for file in staged.iterdir():
            shutil.move(file, folder / file.name)
    outputs.keep_from_experiments(folder)


def open_for_export(model: Path | str, names: ZeroShotNames | None = None) -> Predictor:
    """Return a predictor on the CPU and in float32, which is how its ONNX export will run.

    `model` is a trained model's folder, or a backbone that chooses zero-shot among `names`.
    """
    runtime = Runtime(Compute(precision="float32"), devices.CPU)
    predictor, _ = Predictor.open(model, "cpu", "", names, runtime).resolve_options(
        PredictOptions()
    )
    return predictor


def _bundle_files(folder: Path) -> list[Path]:
    """Return what is in a folder, without the clutter that Python and operating systems leave."""
    return [
        file
        for file in folder.iterdir()
        if not is_clutter(file.name) and file.name != "__pycache__"
    ]


def _bundle_hash(folder: Path, metadata: dict[str, Any]) -> str:
    """Return one hash of a bundle's metadata and of all its other files."""
    file_hashes = {
        file.name: artifacts.fingerprint(file)
        for file in _bundle_files(folder)
        if file.name != METADATA_FILE
    }
    return artifacts.fingerprint(metadata, file_hashes)


def _check_replaceable(folder: Path) -> None:
    """Raise unless the folder is missing, empty, or an unedited ONNX export by `czsl bundle`."""
    if not folder.exists() or (folder.is_dir() and not _bundle_files(folder)):
        return
    metadata_file = folder / METADATA_FILE
    if not metadata_file.is_file() or any(file.is_dir() for file in _bundle_files(folder)):
        raise CzslError(f"{folder} holds something other than a bundle. Choose a new folder.")
    metadata = artifacts.read_json(metadata_file)
    recorded_hash = metadata.pop("hash", None)
    if recorded_hash != _bundle_hash(folder, metadata):
        raise CzslError(
            f"The bundle in {folder} may hold your own changes, and is not overwritten. "
            "Choose a new folder, or delete that one."
        )


def script_source() -> str:
    """Return the source of the predict.py that ships with an ONNX export, czsl imports inlined."""
    return _inline_imports(SCRIPT, set())


def _inline_imports(file: Path, already_inlined: set[str]) -> str:
    """Return a file's source, with each `from czsl.x import ...` replaced by the source of x.

    A module is inlined only once. Its name is then added to `already_inlined`.
    """

    def module_source(statement: re.Match[str]) -> str:
        """Return the source of the czsl module that a matched import names, to replace the import.

        Its own czsl imports are inlined too. Return "" if the module has been inlined already.
        """
        module = statement[1]
        if module in already_inlined:
            return ""
        already_inlined.add(module)
        path = PACKAGE.joinpath(*module.split(".")).with_suffix(".py")
        return f"\n{_inline_imports(path, already_inlined)}\n"

    return CZSL_IMPORT.sub(module_source, file.read_text("utf-8"))


class BundleGraph(nn.Module):
    """Computes all that a bundle's ONNX model does, from one picture's pixels to its answer."""

    def __init__(self, predictor: Predictor) -> None:
        """Register the predictor's image encoder and models as submodules, for ONNX export."""
        super().__init__()
        self.predictor = predictor
        self.classifier = predictor.open_world_classifier
        self.tower = predictor.model.towers.image
        tag_models = [classifier.model for classifier in predictor.tags.values()]
        self.models = nn.ModuleList([predictor.model, *tag_models])

    def output_names(self) -> list[str]:
        """Return the names of the tensors that `forward` returns, in their order."""
        is_calibrated = self.predictor.calibration is not None
        names = ["scores", "pairs", "seen"]
        if is_calibrated:
            names += ["probabilities", "confidence", "unfamiliar"]
        for i in range(len(self.predictor.tags)):
            names.append(f"tag_{i}")
            if is_calibrated:
                names.append(f"tag_{i}_confidence")
        return names

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Return the exported model's outputs for one picture's `pixels` [1, 3, H, W].

        They are the scores, indices and seen-in-training flags of all candidate attribute-object
        pairs, the best first, and then the prediction for each extra label such as gender. A
        calibrated model also returns probabilities, confidences and an out-of-distribution flag.
        """
        predictor = self.predictor
        candidates = self.classifier.choices
        inputs = Parts({PIXELS: pixels})
        pair_scores, *tag_scores = predictor.score_pairs_and_tags(inputs, self.classifier)
        ranked = candidates.answers(pair_scores, len(candidates.pairs), predictor.calibration)
        tensors = [
            ranked.scores,
            candidates.on_device[ranked.columns],
            ranked.columns < candidates.seen_count,
            ranked.probabilities,
            ranked.confidence,
            ranked.unfamiliar,
        ]
        for (name, classifier), scores in zip(predictor.tags.items(), tag_scores, strict=True):
            best = classifier.choices.answers(scores, 1, predictor.tag_calibrations[name])
            tensors += [classifier.choices.on_device[best.columns[:, 0]], best.confidence]
        return tuple(tensor for tensor in tensors if tensor is not None)


def _export(predictor: Predictor, path: Path) -> None:
    """Write the predictor's model to an ONNX file, or raise if ONNX cannot express it."""
    graph = BundleGraph(predictor)
    try:
        engines.to_onnx(graph, graph.tower, graph.output_names(), path)
    except torch.onnx.errors.OnnxExporterError as error:
        raise CzslError(
            f"This model cannot be written as ONNX: {first_line(error.__cause__ or error)}. "
            "Its method or its backbone uses an operation that ONNX lacks."
        ) from None


def write_metadata(predictor: Predictor, folder: Path) -> None:
    """Write bundle.json into `folder`, with what a script needs to run the exported ONNX model.

    That includes the label names, how to resize images, and the probability thresholds for
    accepting predictions. A hash of the metadata and the folder's files reveals later edits.
    """
    model = predictor.model
    metadata = {
        "method": model.settings.method,
        "backbone": model.description.backbone.name,
        "refitted": model.description.refitted,
        "attributes": model.vocabulary.attributes,
        "objects": model.vocabulary.objects,
        "geometry": model.towers.image.geometry._asdict(),
        "tags": {name: tag.model.vocabulary.attributes for name, tag in predictor.tags.items()},
        "thresholds": predictor.threshold_tables,
        "zero_shot": bool(predictor.source),
    }
    # The hash must be that of the metadata as it is read back, where tuples have become lists.
    metadata = json.loads(json.dumps(metadata))
    metadata["hash"] = _bundle_hash(folder, metadata)
    artifacts.write_json(folder / METADATA_FILE, metadata, indent=None)


def _check_answers(predictor: Predictor, bundle: Path, scratch: Path) -> None:
    """Run the exported predict.py in `bundle`, and raise if it fails or differs from `predictor`.

    The test pictures on which both are run are written to the folder `scratch`.
    """
    files = write_check_pictures(scratch)
    command: list[str | Path] = [sys.executable, "-I", bundle / "predict.py", *files]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        cause = process.stderr.strip().rpartition("\n")[2]
        raise CzslError(f"The bundle does not run, and was not written: {cause}")
    check_entries(predictor, files, json.loads(process.stdout))


def check_entries(predictor: Predictor, files: list[Path], entries: list[dict[str, Any]]) -> None:
    """Raise if an ONNX export's predictions differ from `predictor`'s by more than `TOLERANCE`.

    `entries` has the export's JSON dict for each of the image `files`. Scores and probabilities are
    compared.
    """
    all_pairs = PredictOptions(top_k=len(predictor.open_world_classifier.choices.pairs))
    for entry, answer in zip(entries, predictor.predict(files, all_pairs, None), strict=True):
        difference = _largest_difference(entry, answer)
        if not difference <= TOLERANCE:  # NaN fails too.
            raise CzslError(
                f"The bundle's answers differ from the model's by {difference:.2g}, so it was not "
                "written. Try another version of onnxruntime, or another backbone."
            )


def _largest_difference(entry: dict[str, Any], answer: Answer) -> float:
    """Return the largest gap in a score or probability between two predictions for one image.

    `entry` is the JSON output of the ONNX export, and `answer` is the torch model's. The gap is
    relative for values whose magnitude is above 1.
    """
    compared = [(entry["predictions"][0]["score"], answer.predictions[0].score)]
    # Pairs are matched by name, because near ties may change places.
    by_name = {(pair.attribute, pair.object): pair for pair in answer.predictions}
    for prediction in entry["predictions"]:
        expected = by_name[prediction["attribute"], prediction["object"]]
        compared.append((prediction["score"], expected.score))
        compared.append((prediction["probability"] or 0, expected.probability or 0))
    bundle_columns = entry_columns(entry)
    for column, label in answer.columns.items():
        if bundle_columns[column]["name"] == label.name:
            compared.append((bundle_columns[column]["probability"] or 0, label.probability or 0))
    bundle_values, model_values = np.array(compared).T
    return np.max(np.abs(bundle_values - model_values) / np.maximum(1, np.abs(model_values)))


def write_check_pictures(folder: Path) -> list[Path]:
    """Write pictures that test an exported model's decoding and resizing, and return their paths.

    Among them are wide and tall ones, ones larger and smaller than the image encoder's input, a
    transparent one, and one that its EXIF orientation rotates.
    """
    probe = folder / "probe.png"
    turned = folder / "turned.jpg"
    grey = folder / "grey.png"
    probe.write_bytes(probe_file())
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # a quarter turn
    with Image.open(probe) as picture:
        picture.convert("RGB").resize((901, 470)).save(turned, exif=exif)
        picture.convert("L").resize((40, 27)).save(grey)
    return [probe, turned, grey]
