"""A saved model at work: top-k compositions of images, and images of a composition."""

import difflib
import heapq
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from czsl import runtime
from czsl.backbones import text_features
from czsl.backbones.encoder import Encoder
from czsl.errors import OWN_COPY, CzslError, warn
from czsl.evaluation import candidates
from czsl.evaluation.candidates import Candidates
from czsl.params import Compute
from czsl.parts import Parts
from czsl.prediction.pictures import OnError, Picture, Reader
from czsl.prediction.saved import Saved
from czsl.training.cached_text import FrozenText
from czsl.training.network import Fixed, Network
from czsl.training.settings import method_code
from czsl.training.workspace import load_backbone
from czsl.vocabulary import Vocabulary, words

Named = str | tuple[str, str]  # "red shoe", or ("red", "shoe")
# The hashes of released methods whose models today's files run with the same answers.
RELEASED_CODE = {
    "cofad": "53f6b5b0f2617d95",
    "dpjl": "3b1b5ee2e4b94c2b",
    "fusion": "38d02871896898df",
    "probe": "eaa376878cae33df",
}


class Prediction(NamedTuple):
    attribute: str
    object: str
    score: float  # the method's score, with the bias for an unseen pair. It is no probability.
    seen: bool  # whether the pair is a training pair


class Predictor:
    def __init__(self, saved: Saved, store: Path | None) -> None:
        self._description = description = saved.description
        self._vocabulary = vocabulary = Vocabulary.from_json(description.vocabulary)
        run = runtime.local(Compute()).as_trained(description.precision)
        remedy = "The model works only with the weights that it was trained on; restore them."
        with torch.random.fork_rng():  # the generator is the caller's, and layers draw from it
            backbone = load_backbone(description.backbone, run, remedy)
        frozen = FrozenText(
            **text_features.primitives(backbone.text, vocabulary, run),
            pairs=partial(text_features.pairs, backbone.text, vocabulary, runtime=run),
        )
        fixed = Fixed(
            vocabulary,
            description.backbone,
            saved.fixed["alignment"],
            saved.fixed["inputs"],
            frozen,
            backbone,
        )
        with torch.random.fork_rng():
            self._network = Network(description.settings, fixed, run, description.scoring)
        name = description.settings.method
        try:
            self._network.load_state_dict(saved.weights)
        except RuntimeError:
            raise CzslError(
                f"The model was trained with another czsl/methods/{name}.py. {OWN_COPY}"
            ) from None
        if description.settings.code not in (method_code(name), RELEASED_CODE.get(name)):
            warn(
                f"The model was trained with another version of czsl/methods/{name}.py. {OWN_COPY}"
            )
        encoder = None
        if store and not description.settings.reads_pixels:
            encoder = Encoder(backbone, run, store)
        self._reader = Reader(backbone.image, encoder, run.batch_size)
        thresholds = [] if description.threshold is None else [description.threshold]
        self._open = candidates.open_world(
            vocabulary, saved.fixed["graph"]["feasibility"].numpy(), thresholds
        )
        self._last: tuple[bytes, Callable[[Iterable[Parts]], Iterator[Tensor]]] | None = None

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
        for batch, scores in self._scores(images, world, on_error):
            values, columns = world.top_k(scores, len(world.starts) - 1, bias, top_k)
            for image, row, places in zip(batch, values.tolist(), columns.tolist(), strict=True):
                yield (
                    image,
                    [
                        Prediction(
                            *self._vocabulary.names(world.pairs[place]),
                            score,
                            place < world.seen_count,
                        )
                        for score, place in zip(row, places, strict=True)
                    ],
                )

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
                yield from zip(
                    batch, (scores[:, column].double() + shift - rival).tolist(), strict=True
                )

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
        if self._last is None or self._last[0] != world.pairs.tobytes():
            self._last = world.pairs.tobytes(), self._network.scorer(world.pairs)
        score = self._last[1]
        for readable, inputs in self._reader.batches(images, on_error):
            yield readable, torch.cat(list(score([inputs])))
