"""`czsl.load`, and the model that it returns."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from czsl.backbones.part_names import OUTPUT
from czsl.serving import search, zero_shot
from czsl.serving.names import Named
from czsl.serving.pictures import Picture, several
from czsl.serving.predictor import PredictOptions, Predictor
from czsl.serving.tags import USUAL_PRECISION, Accept, Prediction

Pictures = Picture | Iterable[Picture]
Names = Iterable[str] | None


class LoadedModel:
    """An image is a path, a PIL image, the bytes of a file, or a file that is open for bytes."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def predict(
        self,
        images: Pictures,
        top_k: int = 5,
        pairs: Iterable[Named] | None = None,
        *,
        add_attributes: Names = None,
        add_objects: Names = None,
    ) -> list[list[Prediction]]:
        """For each image, its best `top_k` compositions.

        The candidates are all pairs that pass the open-world filter. With `pairs`, they are
        those pairs alone, as in a closed world. `add_attributes` and `add_objects` are names that
        the model was not trained on, and that count for this call.
        """
        own, question = self._predictor.asked(_question(top_k, pairs, add_attributes, add_objects))
        return [a.predictions for a in own.predict(several(images), question, None)]

    def tag(
        self,
        images: Pictures,
        top_k: int = 5,
        pairs: Iterable[Named] | None = None,
        *,
        accept: Accept = USUAL_PRECISION,
        add_attributes: Names = None,
        add_objects: Names = None,
    ) -> list[dict[str, Any]]:
        """For each image, what `czsl predict --json` prints.

        `accept` is the precision to keep, for all columns or as in `{"attribute": 0.8}`.
        """
        own, question = self._predictor.asked(_question(top_k, pairs, add_attributes, add_objects))
        return list(own.tag(several(images), question, accept, None))

    def search(self, query: Named, images: Pictures, top_k: int = 10) -> list[tuple[Any, float]]:
        """The best images and their scores, of those given or of a folder."""
        if isinstance(images, str | os.PathLike) and Path(images).is_dir():
            return search.search(self._predictor, query, Path(images), top_k, None)
        return search.search(self._predictor, query, several(images), top_k, None)

    @torch.no_grad()
    def embed(self, images: Pictures) -> np.ndarray:
        """[N, width]: the frozen image tower's embeddings, of unit length."""
        model, batches = (
            self._predictor.model,
            self._predictor.reader.batches(several(images), None),
        )
        none = torch.empty(0, model.alignment.widths.get(OUTPUT, model.frozen_text.words.shape[1]))
        outputs = [model.frozen_output(inputs).cpu() for _, inputs in batches]
        return F.normalize(torch.cat(outputs or [none]), dim=1).numpy()


def _question(top_k: int, pairs: Iterable[Named] | None, *new: Names) -> PredictOptions:
    lists = ([own] if isinstance(own, str) else list(() if own is None else own) for own in new)
    return PredictOptions(top_k, pairs, *lists)


def load(
    model_dir: str | os.PathLike[str],
    device: str | torch.device = "auto",
    *,
    names: str | os.PathLike[str] | Mapping[str, Any] | None = None,
) -> LoadedModel:
    """Open a folder such as data/models/cofad, and the backbone that it names.

    A backbone such as "siglip2-b-16" answers zero-shot, among the `names` of a YAML file or a dict.
    `device` is "auto", which takes torch's current GPU if there is one, "cpu", "cuda" or "cuda:N".
    """
    known = None if names is None else zero_shot.Names.read(names)
    return LoadedModel(Predictor.open(os.fspath(model_dir), str(device), "device", known))
