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
from czsl.errors import CzslError, listed, warn

FORMAT_VERSION = 3
KINDS = ("attribute", "object", "pair")


class Bundle:
    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        self.facts = json.loads(Path(folder, "bundle.json").read_bytes())
        if self.facts["format_version"] > FORMAT_VERSION:
            raise ValueError("bundle.json is newer than predict.py. Copy the whole folder.")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        model = str(Path(folder, "model.onnx"))
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def threshold(self, kind: str, accept: float) -> float | None:
        """The least probability from which on the answers have that precision."""
        table = (self.facts["thresholds"] or {}).get(kind, [])
        return next((threshold for threshold, precision in table if precision >= accept), None)

    def tag(self, file: Any, top_k: int = 5, accept: float = 0.95) -> dict[str, Any]:
        name = str(file) if isinstance(file, str | Path) else None
        picture = decode(read_bytes(Path(name)) if name else file.read(), name or "The file")
        pixels = np.asarray(self._fitted(picture)).transpose(2, 0, 1)
        scores, pairs, seen, *trust = (
            x[0] for x in self.session.run(None, {"pixels": pixels[None]})
        )
        shares, confidence, unfamiliar = (x.tolist() for x in trust) if trust else (None,) * 3
        predictions = [
            {
                "attribute": self.facts["attributes"][a],
                "object": self.facts["objects"][o],
                "score": float(scores[i]),
                "seen": bool(seen[i]),
                "probability": shares and shares[i],
            }
            for i, (a, o) in enumerate(pairs[:top_k])
        ]
        tagged: dict[str, Any] = {"image": name, "predictions": predictions}
        tagged["unfamiliar"] = unfamiliar
        names = [predictions[0][kind] for kind in KINDS[:2]]
        for i, (kind, name) in enumerate(zip(KINDS, [*names, " ".join(names)], strict=True)):
            probability, least = confidence and confidence[i], self.threshold(kind, accept)
            accepted = least is not None and not unfamiliar and (probability or 0) >= least
            tagged[kind] = {"name": name, "probability": probability, "accepted": accepted}
        tagged["pair"]["accepted"] = all(tagged[kind]["accepted"] for kind in KINDS)
        return tagged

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
    parser.add_argument("--accept", type=float, default=0.95, help="the precision to keep")
    parser.add_argument("--json", action="store_true", help="it prints JSON in any case")
    asked = parser.parse_args()
    if asked.top_k < 1 or not 0 < asked.accept < 1:
        parser.error("--top-k should be at least 1, and --accept between 0 and 1")
    bundle, found, failed = Bundle(), [], False
    if lacking := [kind for kind in KINDS if bundle.threshold(kind, asked.accept) is None]:
        kinds = listed(dict.fromkeys([*lacking, "pair"]), "or")
        warn(f"No {kinds} is accepted, because no threshold vouches for {asked.accept}.")
    for file in files_at(asked.images):
        try:
            found.append(bundle.tag(file, asked.top_k, asked.accept))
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
