"""Tag photos with the model in this folder. It needs onnxruntime, NumPy and Pillow alone.

    python predict.py IMAGE... [--top-k 5] [--accept 0.95]

HEIC files need pillow-heif too. In a program, call `Bundle(folder).tag(path_or_file)`.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image

from czsl.data.photos.finding import expand_image_paths
from czsl.data.photos.opening import decode, read_bytes
from czsl.errors import CzslError, warn
from czsl.serving.answers import (
    DEFAULT_PRECISION,
    ZERO_SHOT_NOTE,
    Accept,
    Answer,
    LabelPrediction,
    Prediction,
    answer_to_json,
    choose_thresholds,
    parse_accept,
    precision_by_column,
)
from czsl.trust.acceptance_rule import PAIR_COLUMNS

FORMAT_VERSION = 3


class Bundle:
    """Runs the ONNX model in a folder that `czsl bundle` wrote."""

    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        """Read bundle.json, and load model.onnx on the CPU."""
        self.facts = json.loads(Path(folder, "bundle.json").read_bytes())
        if self.facts["format_version"] > FORMAT_VERSION:
            raise ValueError("bundle.json is newer than predict.py. Copy the whole folder.")
        self.columns = [*PAIR_COLUMNS, *self.facts["tags"]]
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3  # errors only
        model = str(Path(folder, "model.onnx"))
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._threshold_cache: dict[str, dict[str, float]] = {}

    def tag(self, file: Any, top_k: int = 5, accept: Accept = DEFAULT_PRECISION) -> dict[str, Any]:
        """Return one image's predicted labels, as the dict that `czsl predict --json` prints.

        `file` is a path, or a file that is open for bytes. `accept` is the precision that labels
        marked as accepted should reach, for all kinds of label or as in `{"attribute": 0.8}`.
        """
        thresholds = self._thresholds(accept)
        if isinstance(file, str | Path):
            picture = decode(read_bytes(Path(file)), file)
        else:
            picture = decode(file.read(), "The file")
        answer = self._answer(file, self._run(picture), top_k)
        return answer_to_json(answer, thresholds)

    def _thresholds(self, accept: Accept) -> dict[str, float]:
        """Return the probability at which each kind of label reaches the precision `accept`.

        A kind that never reaches it is left out with a warning. The result is cached, so that the
        warning is printed only once.
        """
        key = repr(accept)
        if key not in self._threshold_cache:
            precisions = precision_by_column(accept, self.columns)
            tables = self.facts["thresholds"]
            self._threshold_cache[key] = choose_thresholds(tables, precisions, "this model")
        return self._threshold_cache[key]

    def _run(self, picture: Image.Image) -> dict[str, np.ndarray]:
        """Return the ONNX model's outputs for one picture, by name and without the batch axis."""
        pixels = np.asarray(resize_to_geometry(picture, self.facts["geometry"])).transpose(2, 0, 1)
        names = [output.name for output in self.session.get_outputs()]
        arrays = self.session.run(None, {"pixels": pixels[None]})
        return {name: array[0] for name, array in zip(names, arrays, strict=True)}

    def _answer(self, file: Any, outputs: dict[str, np.ndarray], top_k: int) -> Answer:
        """Turn the ONNX model's `outputs` for one image into an `Answer` with label names.

        It has the `top_k` best attribute-object pairs, and the best name for each kind of label.
        """

        def calibrated_output(name: str, count: int) -> list[Any]:
            """Return the first `count` values of the ONNX output `name`, as a flat list.

            Return `count` Nones if that output is missing, as it is for an uncalibrated model.
            """
            return np.ravel(outputs[name])[:count].tolist() if name in outputs else [None] * count

        probabilities = calibrated_output("probabilities", top_k)
        predictions = [
            Prediction(
                attribute=self.facts["attributes"][attribute],
                object=self.facts["objects"][obj],
                score=float(outputs["scores"][rank]),
                seen=bool(outputs["seen"][rank]),
                probability=probabilities[rank],
            )
            for rank, (attribute, obj) in enumerate(outputs["pairs"][:top_k])
        ]
        best = predictions[0]
        confidence = calibrated_output("confidence", 3)
        columns = {
            "attribute": LabelPrediction(best.attribute, confidence[0]),
            "object": LabelPrediction(best.object, confidence[1]),
            "pair": LabelPrediction(f"{best.attribute} {best.object}", confidence[2]),
        }
        for i, (tag, names) in enumerate(self.facts["tags"].items()):
            [probability] = calibrated_output(f"tag_{i}_confidence", 1)
            columns[tag] = LabelPrediction(names[outputs[f"tag_{i}"][0]], probability)
        [unfamiliar] = calibrated_output("unfamiliar", 1)
        return Answer(file, predictions, columns, unfamiliar)


def resize_to_geometry(image: Image.Image, geometry: dict[str, Any]) -> Image.Image:
    """Scale an image, and crop or pad it about its centre, exactly as the backbone does."""
    # The geometry has (height, width), and Pillow takes (width, height).
    scaled_size = geometry["scaled"][::-1]
    final_size = geometry["size"][::-1]
    if geometry["fit"] == "shortest" and scaled_size[0] == scaled_size[1]:
        scaled_size = [scaled_size[0] * side // min(image.size) for side in image.size]
    elif geometry["fit"] != "squash":
        ratios = np.divide(image.size, scaled_size)
        ratio = max(ratios) if geometry["fit"] == "longest" else min(ratios)
        scaled_size = [max(1, round(side / ratio)) for side in image.size]

    # A positive margin is cropped, and a negative one is padded. Libraries differ in how they
    # round half of an odd margin.
    to_whole = round if geometry["odd_margin"] == "even" else int
    margins = np.subtract(scaled_size, final_size).tolist()
    left, top = (-to_whole(margin / 2) if margin > 0 else -margin // 2 for margin in margins)
    canvas = Image.new("RGB", final_size, tuple(np.resize(geometry["fill"], 3).tolist()))
    canvas.paste(image.resize(scaled_size, geometry["resample"]), (left, top))
    return canvas


def main() -> None:
    """Print the predicted labels of the images named on the command line, as a JSON array.

    An unreadable image is skipped with a warning, and makes this raise after the rest is printed.
    """
    parser = argparse.ArgumentParser(description="Tag photos, and print the tags as JSON.")
    parser.add_argument("images", nargs="+", type=Path, help="image files, or folders of them")
    parser.add_argument("--top-k", type=int, default=5, help="predictions for each image")
    parser.add_argument("--accept", action="append", default=[], help="a precision, or COLUMN=P")
    parser.add_argument("--json", action="store_true", help="it prints JSON in any case")
    arguments = parser.parse_args()
    if arguments.top_k < 1:
        parser.error("--top-k should be at least 1")
    bundle = Bundle()
    accept = parse_accept(arguments.accept)
    precision_by_column(accept, bundle.columns)  # A mistake fails here, and not for every image.
    if bundle.facts["zero_shot"]:
        warn(ZERO_SHOT_NOTE)

    entries = []
    any_failed = False
    for file in expand_image_paths(arguments.images):
        try:
            entries.append(bundle.tag(file, arguments.top_k, accept))
        except CzslError as error:
            warn(str(error))
            any_failed = True
    print("[\n" + ",\n".join(map(json.dumps, entries)) + "\n]")
    if any_failed:
        raise CzslError("Some files could not be read.")


if __name__ == "__main__":
    try:
        main()
    except (CzslError, OSError) as failure:
        sys.exit(f"error: {failure}")
