"""`czsl bundle`: a model as one ONNX graph, which runs without torch, czsl or a network."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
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
from czsl.model.classifier import TopK
from czsl.projects import outputs
from czsl.serving import tags
from czsl.serving.predictor import PredictOptions, Predictor
from czsl.serving.zero_shot import Names

SCRIPT = Path(__file__).with_name("standalone.py")
PACKAGE = Path(__file__).parent.parent
FACTS = "bundle.json"
TOLERANCE = 5e-3  # on a probability, or on a score as a share of its size if that is above 1


def create(model: Path | str, folder: Path, names: Names | None = None) -> None:
    """Nothing is left in `folder` unless the bundle has passed its check."""
    outputs.check_place(folder)
    _check_untouched(folder)
    run = Runtime(Compute(precision="float32"), devices.CPU)
    predictor, _ = Predictor.open(model, "cpu", "", names, run).asked(PredictOptions())
    if predictor.trust is None and not predictor.source:
        warn(tags.NOT_CALIBRATED)
    folder.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.absolute().parent, prefix=".") as name:
        (partial := Path(name, "bundle")).mkdir()
        _export(predictor, partial / "model.onnx")
        artifacts.write_text(partial / "predict.py", _assembled(SCRIPT, set()))
        facts = json.loads(json.dumps(_facts(predictor)))
        artifacts.write_json(partial / FACTS, facts | {"hash": _hash(partial, facts)}, indent=None)
        check(predictor, partial, Path(name))
        _check_untouched(folder)
        folder.mkdir(exist_ok=True)
        (folder / "model.onnx.data").unlink(missing_ok=True)
        for file in partial.iterdir():
            shutil.move(file, folder / file.name)
    outputs.keep_from_experiments(folder)


def _files(folder: Path) -> list[Path]:
    return [f for f in folder.iterdir() if not is_clutter(f.name) and f.name != "__pycache__"]


def _hash(folder: Path, facts: dict[str, Any]) -> str:
    others = (file for file in _files(folder) if file.name != FACTS)
    return artifacts.fingerprint(facts, {file.name: artifacts.fingerprint(file) for file in others})


def _check_untouched(folder: Path) -> None:
    """Only a bundle that is as czsl wrote it is replaced."""
    if not folder.exists() or (folder.is_dir() and not _files(folder)):
        return
    if not (folder / FACTS).is_file() or any(file.is_dir() for file in _files(folder)):
        raise CzslError(f"{folder} holds something other than a bundle. Choose a new folder.")
    facts = artifacts.read_json(folder / FACTS)
    if facts.pop("hash", None) != _hash(folder, facts):
        raise CzslError(
            f"The bundle in {folder} may hold your own changes, and is not overwritten. "
            "Choose a new folder, or delete that one."
        )


def _assembled(file: Path, done: set[str]) -> str:
    """With the source of each of czsl's modules, once, in place of the line that imports it."""

    def inlined(line: re.Match[str]) -> str:
        if line[1] in done:
            return ""
        done.add(line[1])
        source = _assembled(PACKAGE.joinpath(*line[1].split(".")).with_suffix(".py"), done)
        return f"\n{source}\n"

    return re.sub(
        r"^from czsl\.(\S+) import (\([^)]*\)|.*)\n", inlined, file.read_text("utf-8"), flags=re.M
    )


class _Graph(nn.Module):
    """From one picture to every candidate, the best first, and to each tag's name and chance."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor, self.answerer, self.tower = (
            predictor,
            predictor.in_open_world,
            predictor.model.towers.image,
        )
        self.models = nn.ModuleList(
            [predictor.model, *(own.model for own in predictor.tags.values())]
        )

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        choices, (trust, *trusts) = self.answerer.choices, self.predictor.trusts
        own, *of_tags = self.predictor.all_scores(Parts({PIXELS: pixels}), self.answerer)
        scores, columns, *rest = choices.answers(own, len(choices.pairs), trust)
        for tag, scored, known in zip(self.predictor.tags.values(), of_tags, trusts, strict=True):
            _, best, _, confidence, _ = tag.choices.answers(scored, 1, known)
            rest += [tag.choices.on_device[best[:, 0]], confidence]
        known = (tensor for tensor in rest if tensor is not None)
        return scores, choices.on_device[columns], columns < choices.seen_count, *known


def _export(predictor: Predictor, path: Path) -> None:
    graph = _Graph(predictor)
    names = ["scores", "pairs", "seen", *(TopK._fields[2:] if predictor.trust else ())]
    ends = ("", "_confidence") if predictor.trust else ("",)
    names += [f"tag_{i}{end}" for i in range(len(predictor.tags)) for end in ends]
    try:
        engines.to_onnx(graph, graph.tower, names, path)
    except torch.onnx.errors.OnnxExporterError as error:
        raise CzslError(
            f"This model cannot be written as ONNX: {first_line(error.__cause__ or error)}. "
            "Its method or its backbone uses an operation that ONNX lacks."
        ) from None


def _facts(predictor: Predictor) -> dict[str, Any]:
    model = predictor.model
    return {
        "method": model.settings.method,
        "backbone": model.description.backbone.name,
        "refitted": model.description.refitted,
        "attributes": model.vocabulary.attributes,
        "objects": model.vocabulary.objects,
        "geometry": model.towers.image.geometry._asdict(),
        "tags": {name: tag.model.vocabulary.attributes for name, tag in predictor.tags.items()},
        "thresholds": predictor.tables,
        "zero_shot": bool(predictor.source),
    }


def check(predictor: Predictor, bundle: Path, scratch: Path) -> None:
    """Run the bundle's own script, and compare its answers with the model's."""
    files, count = _pictures(scratch), len(predictor.in_open_world.choices.pairs)
    command: list[str | Path] = [sys.executable, "-I", bundle / "predict.py", *files]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise CzslError(f"The bundle does not run, and was not written: {cause}")
    answers = predictor.predict(files, PredictOptions(count), None)
    for found, answer in zip(json.loads(done.stdout), answers, strict=True):
        # By name, because near ties may change places.
        expected, best = {p[:2]: p for p in answer.predictions}, answer.predictions[0]
        values = [(found["predictions"][0]["score"], best.score)]
        for p in found["predictions"]:
            own = expected[p["attribute"], p["object"]]
            values += [(p["score"], own.score), (p["probability"] or 0, own.probability or 0)]
        for column, said in answer.columns.items():
            if (theirs := found.get("tags", {}).get(column) or found[column])["name"] == said.name:
                values.append((theirs["probability"] or 0, said.probability or 0))
        bundles, ours = np.array(values).T
        if not (gap := np.max(np.abs(bundles - ours) / np.maximum(1, np.abs(ours)))) <= TOLERANCE:
            raise CzslError(
                f"The bundle's answers differ from the model's by {gap:.2g}, so it was not "
                "written. Try another version of onnxruntime, or another backbone."
            )


def _pictures(folder: Path) -> list[Path]:
    """Wide and tall, larger and smaller than the tower's size, transparent and turned."""
    (probe := folder / "probe.png").write_bytes(probe_file())
    turned = Image.Exif()
    turned[274] = 6
    with Image.open(probe) as picture:
        picture.convert("RGB").resize((901, 470)).save(folder / "turned.jpg", exif=turned)
        picture.convert("L").resize((40, 27)).save(folder / "grey.png")
    return [probe, folder / "turned.jpg", folder / "grey.png"]
