"""`czsl.load`, and the model that it and `czsl.train` return."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from czsl.backbones import loading
from czsl.backbones.part_names import OUTPUT
from czsl.errors import CzslError
from czsl.formats import model_folder
from czsl.model import dataset, saved
from czsl.model.dataset import Dataset
from czsl.model.model import Model
from czsl.model.saved import TrainedModel
from czsl.projects import outputs
from czsl.serving import search, zero_shot
from czsl.serving.answers import DEFAULT_PRECISION, Accept, Prediction
from czsl.serving.names import PairName
from czsl.serving.pictures import Picture, as_iterable, store_for
from czsl.serving.predictor import PredictOptions, Predictor

Pictures = Picture | Iterable[Picture]
NewNames = Iterable[str] | None


class LoadedModel:
    """A model that is ready to predict.

    An image is a path, a PIL image, the bytes of a file, or a file that is open for bytes.
    """

    def __init__(self, trained: TrainedModel, make_predictor: Callable[[], Predictor]) -> None:
        self.trained = trained
        self._make_predictor = make_predictor

    @classmethod
    def from_training(cls, trained: TrainedModel, project: Path) -> "LoadedModel":
        """Return a `LoadedModel` for a model that has just been trained in the folder `project`.

        If its pretrained backbone is not in memory, that is loaded when a photo first needs it.
        """
        model = trained.model

        def make_predictor() -> Predictor:
            with contextlib.chdir(project), torch.random.fork_rng(devices=[]):
                if model.backbone is None:
                    model.runtime = model.runtime.as_trained(model.description.precision)
                    record = model.description.backbone
                    restore = loading.restore_image if record.image_tower else loading.restore
                    model.backbone = restore(record, model.runtime, saved.OTHER_WEIGHTS_ADVICE)
                return Predictor(trained, Path(model.settings.method), store_for(project))

        return cls(trained, make_predictor)

    @cached_property
    def _predictor(self) -> Predictor:
        """Return the `Predictor` that reads photos and runs the model, building it on first use."""
        return self._make_predictor()

    @property
    def module(self) -> Model:
        """Return the torch module that holds all of the model's trained weights.

        Its `method` attribute is the network of the training method, such as fusion.
        """
        return self.trained.model

    def scores(self, split: Dataset) -> np.ndarray:
        """Return the score [N, A, O] of every attribute-object pair for each photo of a split.

        `split` comes from `czsl.load_data()`. The scores are raw: no bias is added to pairs unseen
        in training, and implausible pairs are not filtered out. Raise for a zero-shot model.
        """
        model = self.module
        if model.description.dataset == "":
            raise CzslError("A zero-shot model has no cached features. Call `predict` instead.")
        if not isinstance(split, Dataset):
            raise CzslError("`scores` takes one split of `czsl.load_data()`, such as `data.test`.")
        pairs = np.argwhere(np.ones(model.vocabulary.shape))
        prototypes = model.prototypes(pairs, None, self.trained.rule.scoring)
        batches = dataset.scores(model, split.for_model(model).stream(model), prototypes)
        scores = torch.cat([batch.cpu() for batch in batches])
        return scores.unflatten(1, model.vocabulary.shape).numpy()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model for `czsl.load`, into a new or empty folder or over another model."""
        folder = Path(folder).expanduser()
        if self.module.description.dataset == "":
            raise CzslError("A zero-shot model has nothing to save. `czsl bundle` can export it.")
        outputs.check_location(folder)
        if folder.is_file() or any(folder.glob("*")):
            try:
                model_folder.read(folder)
            except CzslError:
                raise CzslError(
                    f"{folder} holds something other than a model of czsl's. Choose a new folder."
                ) from None
        saved.save(self.trained, folder)

    def predict(
        self,
        images: Pictures,
        top_k: int = 5,
        pairs: Iterable[PairName] | None = None,
        *,
        add_attributes: NewNames = None,
        add_objects: NewNames = None,
    ) -> list[list[Prediction]]:
        """Return each image's `top_k` best attribute-object pairs, the best first.

        The candidates are all pairs except those that the model's feasibility filter removes as
        implausible. With `pairs`, they are those pairs alone. `add_attributes` and `add_objects`
        are names that the model was not trained on, and are candidates for this call only.
        """
        predictor, options = self._predictor.resolve_options(
            _options(top_k, pairs, add_attributes, add_objects)
        )
        return [a.predictions for a in predictor.predict(as_iterable(images), options, None)]

    def tag(
        self,
        images: Pictures,
        top_k: int = 5,
        pairs: Iterable[PairName] | None = None,
        *,
        accept: Accept = DEFAULT_PRECISION,
        add_attributes: NewNames = None,
        add_objects: NewNames = None,
    ) -> list[dict[str, Any]]:
        """Return a dict of predicted labels for each image, as `czsl predict --json` prints it.

        It has the `top_k` best attribute-object pairs, and each label's name, probability and
        whether it is accepted without a person's check. `accept` is the precision that accepted
        labels should reach, for all kinds of label or as in `{"attribute": 0.8}`. `pairs` limits
        the candidates, and `add_attributes` and `add_objects` add names that the model was not
        trained on.
        """
        predictor, options = self._predictor.resolve_options(
            _options(top_k, pairs, add_attributes, add_objects)
        )
        return list(predictor.tag(as_iterable(images), options, accept, None))

    def search(self, query: PairName, images: Pictures, top_k: int = 10) -> list[tuple[Any, float]]:
        """Return (image, score) for the `top_k` images that best match the query, the best first.

        `images` is a list of images or a folder. The query is an attribute-object pair such as "red
        shoe", a single label, or free text.
        """
        if isinstance(images, str | os.PathLike) and Path(images).is_dir():
            return search.search(self._predictor, query, Path(images), top_k, None)
        return search.search(self._predictor, query, as_iterable(images), top_k, None)

    @torch.no_grad()
    def embed(self, images: Pictures) -> np.ndarray:
        """Return the frozen image tower's embeddings [N, width] of the images, at unit length."""
        model = self.module
        batches = self._predictor.reader.batches(as_iterable(images), None)
        none = torch.empty(0, model.alignment.widths.get(OUTPUT, model.frozen_text.words.shape[1]))
        outputs = [model.frozen_output(inputs).cpu() for _, inputs in batches]
        return F.normalize(torch.cat(outputs or [none]), dim=1).numpy()


def _options(top_k: int, pairs: Iterable[PairName] | None, *new: NewNames) -> PredictOptions:
    """Return the arguments of a prediction call as `PredictOptions`.

    `new` is the attributes to add and then the objects to add. Each may be several names, one name
    or None, and is turned into a list.
    """
    lists = ([x] if isinstance(x, str) else list(() if x is None else x) for x in new)
    return PredictOptions(top_k, pairs, *lists)


def load(
    model_dir: str | os.PathLike[str],
    device: str | torch.device = "auto",
    *,
    names: str | os.PathLike[str] | Mapping[str, Any] | None = None,
) -> LoadedModel:
    """Load a saved model, such as data/models/cofad, with its backbone, ready to predict.

    If `model_dir` is a backbone's name, such as "siglip2-b-16", the result predicts zero-shot among
    the attributes and objects in `names`, a YAML file or a dict. `device` is "auto", which takes
    torch's current GPU if there is one, "cpu", "cuda" or "cuda:N".
    """
    choices = None if names is None else zero_shot.ZeroShotNames.read(names)
    predictor = Predictor.open(os.fspath(model_dir), str(device), "device", choices)
    return LoadedModel(predictor.saved, lambda: predictor)
