"""A saved model at work: top-k compositions of images, and images of a composition."""

import difflib
import heapq
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from czsl import devices
from czsl.backbones.encoder import Encoder
from czsl.errors import CzslError, warn
from czsl.evaluation import candidates
from czsl.evaluation.candidates import Candidates
from czsl.model import rows, saved
from czsl.model.model import Model, Prototypes
from czsl.params import Compute
from czsl.prediction.pictures import OnError, Picture, Reader, store_for
from czsl.runtime import Runtime
from czsl.vocabulary import words

Named = str | tuple[str, str]  # "red shoe", or ("red", "shoe")


class Prediction(NamedTuple):
    attribute: str
    object: str
    score: float  # the method's score, with the bias for an unseen pair. It is no probability.
    seen: bool  # whether the pair is a training pair


class Predictor:
    def __init__(self, model: Model, store: Path | None = None) -> None:
        self._model, self._vocabulary = model, model.vocabulary
        self._description = description = model.description
        encoder = None
        if store and not model.settings.reads_pixels:
            encoder = Encoder(model.towers, model.runtime, store)
        self._reader = Reader(model.towers.image, encoder, model.runtime.batch_size)
        thresholds = [] if description.threshold is None else [description.threshold]
        feasibility = model.fixed.graph.get("feasibility", torch.ones(model.vocabulary.shape))
        self._open = candidates.open_world(model.vocabulary, feasibility.numpy(), thresholds)
        self._last: Prototypes | None = None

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
    ) -> Iterator[tuple[Picture, list[Prediction]]]:
        if top_k < 1:
            raise CzslError(f"top_k is {top_k}, but should be at least 1.")
        world, bias = self._open, self._description.bias["open"]
        if pairs is not None:
            grid = np.zeros(self._vocabulary.shape, dtype=bool)
            for pair in [pairs] if isinstance(pairs, str) else pairs:
                grid[self._find(pair)] = True
            if not grid.any():
                raise CzslError("The list of pairs is empty. Name at least one.")
            world, bias = candidates.given(self._vocabulary, grid), self._description.bias["closed"]
        names = self._vocabulary.names
        for batch, scores in self._scores(images, world, on_error):
            values, columns = world.top_k(scores, len(world.starts) - 1, bias, top_k)
            for image, row, places in zip(batch, values.tolist(), columns.tolist(), strict=True):
                found = zip(map(names, world.pairs[places]), row, places, strict=True)
                yield image, [Prediction(*pair, s, at < world.seen_count) for pair, s, at in found]

    def search(
        self, pair: Named, images: Iterable[Picture], top_k: int, on_error: OnError
    ) -> list[tuple[Any, float]]:
        """The images on which the pair leads every other candidate by most, with that lead."""
        world, bias = self._open, self._description.bias["open"]
        column = int(np.flatnonzero((world.pairs == self._find(pair)).all(1))[0])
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

    def _find(self, pair: Named) -> tuple[int, int]:
        sides = self._vocabulary.attributes, self._vocabulary.objects
        attributes, objects = ({words(name): i for i, name in enumerate(side)} for side in sides)
        parts = words(pair).split() if isinstance(pair, str) else list(map(words, pair))
        cuts = ((" ".join(parts[:i]), " ".join(parts[i:])) for i in range(1, len(parts)))
        found = [(attributes[a], objects[o]) for a, o in cuts if a in attributes and o in objects]
        if not found and isinstance(pair, str) and "," in pair:
            attribute, _, obj = pair.partition(",")
            return self._find((attribute, obj))
        if len(found) > 1:
            raise CzslError(
                f"{pair!r} can be read in several ways. Put a comma after the attribute."
            )
        if not found:
            known = [f"{a} {o}" for a in attributes for o in objects]
            close = difflib.get_close_matches(" ".join(parts), known, 3, 0.5) or known[:3]
            raise CzslError(
                f"{pair!r} is no attribute and object that the model knows. "
                f"It knows, for example: {', '.join(close)}."
            )
        return found[0]

    def _scores(
        self, images: Iterable[Picture], world: Candidates, on_error: OnError | None
    ) -> Iterator[tuple[list[Picture], Tensor]]:
        if self._last is None or not np.array_equal(self._last.pairs, world.pairs):
            self._last = self._model.prototypes(world.pairs)
        prototypes = self._last
        for readable, inputs in self._reader.batches(images, on_error):
            yield readable, torch.cat(list(rows.scores(self._model, [inputs], prototypes)))
