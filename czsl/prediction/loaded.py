"""`czsl.load`, and the model that it returns."""

import os
from collections.abc import Iterable
from pathlib import Path

import torch
from PIL import Image

from czsl.prediction.names import Named
from czsl.prediction.pictures import Picture
from czsl.prediction.predictor import Prediction, Predictor


class LoadedModel:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def predict(
        self,
        images: Picture | Iterable[Picture],
        top_k: int = 5,
        pairs: Iterable[Named] | None = None,
        *,
        add_attributes: Iterable[str] | None = None,
        add_objects: Iterable[str] | None = None,
    ) -> list[list[Prediction]]:
        """For each path or PIL image, its best `top_k` compositions.

        The candidates are all pairs that pass the open-world filter. With `pairs`, they are
        those pairs alone, as in a closed world. `add_attributes` and `add_objects` are names that
        the model was not trained on, and that count for this call.
        """
        images = [images] if isinstance(images, str | os.PathLike | Image.Image) else images
        new = (() if names is None else names for names in (add_attributes, add_objects))
        answers = self._predictor.predict(images, top_k, pairs, None, *new)
        return [found for _, found in answers]


def load(model_dir: str | os.PathLike[str], device: str | torch.device = "auto") -> LoadedModel:
    """Open a folder such as data/models/cofad, and the backbone that it names.

    `device` is "auto", which takes torch's current GPU if there is one, "cpu", "cuda" or "cuda:N".
    """
    return LoadedModel(Predictor.open(Path(model_dir), str(device), "device"))
