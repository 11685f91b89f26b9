"""Tag photos with the model in this folder. It needs onnxruntime, NumPy and Pillow alone.

    python predict.py IMAGE... [--top-k 5] [--accept 0.95]

HEIC files need pillow-heif too. In a program: `Bundle(folder).tag(path_or_file)`.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image

from czsl.data.photos.finding import files_at
from czsl.data.photos.opening import decode, read_bytes
from czsl.errors import CzslError, warn
from czsl.serving.tags import (
    PAIR_COLUMNS,
    UNCHECKED,
    USUAL_PRECISION,
    Accept,
    Answer,
    LabelPrediction,
    Prediction,
    as_json,
    parse_accept,
    precisions,
    thresholds,
)

FORMAT_VERSION = 3


class Bundle:
    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        self.facts = json.loads(Path(folder, "bundle.json").read_bytes())
        if self.facts["format_version"] > FORMAT_VERSION:
            raise ValueError("bundle.json is newer than predict.py. Copy the whole folder.")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        model = str(Path(folder, "model.onnx"))
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._thresholds: dict[str, dict[str, float]] = {}

    def tag(self, file: Any, top_k: int = 5, accept: Accept = USUAL_PRECISION) -> dict[str, Any]:
        facts, is_path = self.facts, isinstance(file, str | Path)
        if (key := repr(accept)) not in self._thresholds:
            asked = precisions(accept, [*PAIR_COLUMNS, *facts["tags"]])
            self._thresholds[key] = thresholds(facts["thresholds"], asked, "this model")
        picture = (
            decode(read_bytes(Path(file)), file) if is_path else decode(file.read(), "The file")
        )
        pixels = np.asarray(self._fitted(picture)).transpose(2, 0, 1)
        names = (output.name for output in self.session.get_outputs())
        arrays = self.session.run(None, {"pixels": pixels[None]})
        found = {name: array[0] for name, array in zip(names, arrays, strict=True)}
        scores, pairs, seen = found["scores"], found["pairs"], found["seen"]

        def known(name: str, count: int) -> list[Any]:
            return np.ravel(found[name])[:count].tolist() if name in found else [None] * count

        shares, confidence = known("probabilities", top_k), known("confidence", 3)
        best = [
            Prediction(
                facts["attributes"][a], facts["objects"][o], float(scores[i]), bool(seen[i])
            ).with_probability(shares[i])
            for i, (a, o) in enumerate(pairs[:top_k])
        ]
        said = map(LabelPrediction, (*best[0][:2], " ".join(best[0][:2])), confidence)
        columns = dict(zip(PAIR_COLUMNS, said, strict=True))
        for i, (tag, own) in enumerate(facts["tags"].items()):
            columns[tag] = LabelPrediction(
                own[found[f"tag_{i}"][0]], *known(f"tag_{i}_confidence", 1)
            )
        [unfamiliar] = known("unfamiliar", 1)
        return as_json(Answer(file, best, columns, unfamiliar), self._thresholds[key])

    def _fitted(self, image: Image.Image) -> Image.Image:
        how = self.facts["geometry"]
        scaled, size = how["scaled"][::-1], how["size"][::-1]
        if how["fit"] == "shortest" and scaled[0] == scaled[1]:
            scaled = [scaled[0] * side // min(image.size) for side in image.size]
        elif how["fit"] != "squash":
            ratio = (max if how["fit"] == "longest" else min)(np.divide(image.size, scaled))
            scaled = [max(1, round(side / ratio)) for side in image.size]
        half = round if how["odd_margin"] == "even" else int
        margins = np.subtract(scaled, size).tolist()
        left, top = (-half(margin / 2) if margin > 0 else -margin // 2 for margin in margins)
        canvas = Image.new("RGB", size, tuple(np.resize(how["fill"], 3).tolist()))
        canvas.paste(image.resize(scaled, how["resample"]), (left, top))
        return canvas


def main() -> None:
    parser = argparse.ArgumentParser(description="Tag photos, and print the tags as JSON.")
    parser.add_argument("images", nargs="+", type=Path, help="image files, or folders of them")
    parser.add_argument("--top-k", type=int, default=5, help="predictions for each image")
    parser.add_argument("--accept", action="append", default=[], help="a precision, or COLUMN=P")
    parser.add_argument("--json", action="store_true", help="it prints JSON in any case")
    asked = parser.parse_args()
    if asked.top_k < 1:
        parser.error("--top-k should be at least 1")
    bundle, accept, found, failed = Bundle(), parse_accept(asked.accept), [], False
    precisions(accept, [*PAIR_COLUMNS, *bundle.facts["tags"]])  # so that a mistake is said once
    if bundle.facts["zero_shot"]:
        warn(UNCHECKED)
    for file in files_at(asked.images):
        try:
            found.append(bundle.tag(file, asked.top_k, accept))
        except CzslError as error:
            warn(str(error))
            failed = True
    print("[\n" + ",\n".join(map(json.dumps, found)) + "\n]")
    if failed:
        raise CzslError("Some files could not be read.")


if __name__ == "__main__":
    try:
        main()
    except (CzslError, OSError) as failure:
        sys.exit(f"error: {failure}")
