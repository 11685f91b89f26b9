"""A saved model at work: top-k compositions of images, and images of a composition."""

import heapq
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from czsl import devices
from czsl.backbones.encoder import Encoder
from czsl.backbones.text import TextTower
from czsl.errors import CzslError, warn
from czsl.evaluation import candidates
from czsl.evaluation.candidates import Candidates
from czsl.model import rows, saved
from czsl.model.model import Model, Prototypes
from czsl.params import Compute
from czsl.prediction import names, new_words
from czsl.prediction.names import Named
from czsl.prediction.new_words import NewWords
from czsl.prediction.pictures import OnError, Picture, Reader, store_for
from czsl.runtime import Runtime
from czsl.vocabulary import Vocabulary


class Prediction(NamedTuple):
    attribute: str
    object: str
    score: float  # the method's score, with the bias for an unseen pair. It is no probability.
    seen: bool  # whether the pair is a training pair


class Predictor:
    def __init__(self, model: Model, store: Path | None = None) -> None:
        self._model, self._vocabulary = model, model.vocabulary
        self._description = model.description
        encoder = None
        if store and not model.settings.reads_pixels:
            encoder = Encoder(model.towers, model.runtime, store)
        self._reader = Reader(model.towers.image, encoder, model.runtime.batch_size)
        self._open = self._open_world(model.vocabulary)
        self._last: Prototypes | None = None
        # For new words, from their first use on.
        self._all: Prototypes | None = None
        self._tower: TextTower | None = None
        self._words: NewWords | None = None

    @classmethod
    def open(cls, folder: Path, device: str, setting: str) -> Self:
        """`setting` is the user's name for `device`."""
        run = Runtime(Compute(), devices.choose(device, setting))
        # The generators are the caller's, and layers draw from them.
        with torch.random.fork_rng([run.device] if run.on_gpu else []):
            return cls(saved.load(folder, run), store_for(folder))

    def predict(
        self,
        images: Iterable[Picture],
        top_k: int,
        pairs: Iterable[Named] | None,
        on_error: OnError | None,
        add_attributes: Iterable[str] = (),
        add_objects: Iterable[str] = (),
    ) -> Iterator[tuple[Picture, list[Prediction]]]:
        if top_k < 1:
            raise CzslError(f"top_k is {top_k}, but should be at least 1.")
        vocabulary = new_words.extended(self._vocabulary, add_attributes, add_objects)
        extended = vocabulary.shape != self._vocabulary.shape
        if pairs is None:
            world = self._open_world(vocabulary) if extended else self._open
        else:
            world = candidates.given(vocabulary, names.grid(vocabulary, pairs))
        bias = self._description.bias["open" if pairs is None else "closed"]
        if extended:
            batches, bias = self._scores_with_new_words(images, world, bias, on_error), 0
        else:
            batches = self._scores(images, world, on_error)
        for batch, scores in batches:
            values, columns = world.top_k(scores, len(world.starts) - 1, bias, top_k)
            for image, row, places in zip(batch, values.tolist(), columns.tolist(), strict=True):
                found = zip(map(vocabulary.names, world.pairs[places]), row, places, strict=True)
                yield image, [Prediction(*pair, s, at < world.seen_count) for pair, s, at in found]

    def search(
        self, pair: Named, images: Iterable[Picture], top_k: int, on_error: OnError
    ) -> list[tuple[Any, float]]:
        """The images on which the pair leads every other candidate by most, with that lead."""
        world, bias = self._open, self._description.bias["open"]
        column = int(np.flatnonzero((world.pairs == names.find(self._vocabulary, pair)).all(1))[0])
        if world.seen_count <= column < world.starts[-1]:
            warn(f"The open-world filter removes {pair!r}, so `czsl predict` never gives it.")
        shift = 0 if column < world.seen_count else bias

        def leads() -> Iterator[tuple[Picture, float]]:
            for batch, scores in self._scores(images, world, on_error):
                values, columns = world.top_k(scores, len(world.starts) - 1, bias, 2)
                rival = torch.where(columns[:, 0] == column, values[:, 1], values[:, 0])
                lead = scores[:, column].double() + shift - rival
                yield from zip(batch, lead.tolist(), strict=True)

        return heapq.nlargest(top_k, leads(), key=lambda found: found[1])

    def _scores(
        self, images: Iterable[Picture], world: Candidates, on_error: OnError | None
    ) -> Iterator[tuple[list[Picture], Tensor]]:
        if self._last is None or not np.array_equal(self._last.pairs, world.pairs):
            self._last = self._model.prototypes(world.pairs)
        prototypes = self._last
        for readable, inputs in self._reader.batches(images, on_error):
            yield readable, torch.cat(list(rows.scores(self._model, [inputs], prototypes)))

    def _scores_with_new_words(
        self, images: Iterable[Picture], world: Candidates, bias: float, on_error: OnError | None
    ) -> Iterator[tuple[list[Picture], Tensor]]:
        """Log-probabilities, in which the bias is counted."""
        model, vocabulary, device = self._model, world.vocabulary, self._model.runtime.device
        self._tower = self._tower or new_words.text_tower(model)
        if self._words is None or self._words.vocabulary.to_json() != vocabulary.to_json():
            self._words = NewWords(model, self._tower, vocabulary)
        known, rule = self._open, model.method.scoring
        self._all = self._all or model.prototypes(known.pairs)
        if rule != rule.logarithmic():
            bias = 0  # it was chosen for scores on another scale
        shift = bias * (torch.arange(len(known.pairs), device=device) >= known.seen_count)
        columns = torch.from_numpy(vocabulary.index(world.pairs)).to(device)
        for readable, inputs in self._reader.batches(images, on_error):
            scores = []
            for batch in rows.in_batches(model, [inputs], math.prod(vocabulary.shape)):
                with model.logarithmic(), torch.no_grad():
                    logits = model(batch, model.prototypes(known.pairs, self._all)) + shift
                scores.append(self._words.scores(batch, logits, known.pairs).flatten(1)[:, columns])
            yield readable, torch.cat(scores)

    def _open_world(self, vocabulary: Vocabulary) -> Candidates:
        """Nothing is known of the pairs of a new word, so the filter keeps them."""
        feasibility, threshold = np.full(vocabulary.shape, np.inf), self._description.threshold
        if (known := self._model.fixed.graph.get("feasibility")) is not None:
            feasibility[: len(known), : known.shape[1]] = known.numpy()
        return candidates.open_world(
            vocabulary, feasibility, [] if threshold is None else [threshold]
        )
