"""A saved model at work: the best compositions of images."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from czsl.backbones.parts import Parts
from czsl.backbones.text import TextTower
from czsl.compute import devices
from czsl.compute.runtime import Runtime
from czsl.config.params import Compute
from czsl.data.vocabulary import Vocabulary
from czsl.errors import CzslError, warn
from czsl.evaluation import candidates
from czsl.evaluation.candidates import Candidates
from czsl.features.encoder import Encoder
from czsl.model import rows, saved
from czsl.model.answerer import Answerer, Choices
from czsl.serving import names, new_words, tags
from czsl.serving.names import Named
from czsl.serving.new_words import NewWords
from czsl.serving.pictures import OnError, Picture, Reader, store_for
from czsl.serving.tags import Answer, Prediction
from czsl.trust.trust import Scored


class Question(NamedTuple):
    top_k: int = 1
    pairs: Iterable[Named] | None = None  # None: the open world
    add_attributes: Iterable[str] = ()
    add_objects: Iterable[str] = ()


class Predictor:
    def __init__(self, folder: Path, runtime: Runtime, store: Path | None) -> None:
        self.folder, self.store = folder.absolute(), store
        self.saved = saved.load(folder, runtime)
        self.model, self.policy, model = self.saved.model, self.saved.policy, self.saved.model
        self.encoder = None
        if store and not model.settings.reads_pixels:
            self.encoder = Encoder(model.towers, model.runtime, store)
        self.reader = Reader(model.towers.image, self.encoder, model.runtime.batch_size)
        self.trust = self.policy.trust and self.policy.trust.to(model.runtime.device)
        self._last: Answerer | None = None  # for given pairs
        self._words: NewWords | None = None
        self._thresholds: dict[tuple[float, bool], dict[str, float | None]] = {}
        if model.description.refitted:
            warn(f"{folder} was trained on all labelled photos, and has no test figure of its own.")

    @classmethod
    def open(cls, folder: Path, device: str, setting: str) -> Self:
        """`setting` is the user's name for `device`."""
        run = Runtime(Compute(), devices.choose(device, setting))
        # The generators are the caller's, and layers draw from them.
        with torch.random.fork_rng([run.device] if run.on_gpu else []):
            return cls(folder, run, store_for(folder))

    @cached_property
    def text_tower(self) -> TextTower:
        return new_words.text_tower(self.model)

    @cached_property
    def in_open_world(self) -> Answerer:
        return Answerer(self.model, self.policy)

    def predict(
        self, images: Iterable[Picture], question: Question, on_error: OnError | None
    ) -> Iterator[Answer]:
        return self._answers(images, *self._scorer(question), question.top_k, on_error)

    def tag(
        self, images: Iterable[Picture], question: Question, accept: float, on_error: OnError | None
    ) -> Iterator[dict[str, Any]]:
        choices, score = self._scorer(question)
        own = question.pairs is not None or choices.vocabulary.shape != self.model.vocabulary.shape
        if (accept, own) not in self._thresholds:  # so that each note is given once
            self._thresholds[accept, own] = tags.thresholds(self.trust, accept, self.folder, own)
        answers = self._answers(images, choices, score, question.top_k, on_error)
        return (tags.as_json(answer, self._thresholds[accept, own]) for answer in answers)

    @torch.no_grad()
    def _answers(
        self,
        images: Iterable[Picture],
        choices: Choices,
        score: Callable[[Parts], Scored],
        top_k: int,
        on_error: OnError | None,
    ) -> Iterator[Answer]:
        vocabulary = choices.vocabulary
        for readable, inputs in self.reader.batches(images, on_error):
            found: list[Any] = []
            for batch in rows.in_batches(self.model, [inputs], math.prod(vocabulary.shape)):
                answers = choices.answers(score(batch), top_k, self.trust)
                lists = ([None] * batch.count if x is None else x.tolist() for x in answers)
                found += zip(*lists, strict=True)
            for image, (scores, columns, shares, *rest) in zip(readable, found, strict=True):
                best = [
                    Prediction(
                        *vocabulary.names(choices.pairs[at]), scores[i], at < choices.seen_count
                    ).with_probability(shares and shares[i])
                    for i, at in enumerate(columns)
                ]
                yield Answer(image, best, *rest)

    def _scorer(self, question: Question) -> tuple[Choices, Callable[[Parts], Scored]]:
        if question.top_k < 1:
            raise CzslError(f"top_k is {question.top_k}, but should be at least 1.")
        model, pairs = self.model, question.pairs
        vocabulary = new_words.extended(model.vocabulary, *question[2:])
        given = (
            None if pairs is None else candidates.given(vocabulary, names.grid(vocabulary, pairs))
        )
        if vocabulary.shape != model.vocabulary.shape:
            return self._with_new_words(vocabulary, given)
        if given is None:
            return self.in_open_world.choices, self.in_open_world
        if self._last is None or not np.array_equal(self._last.choices.pairs, given.pairs):
            self._last = Answerer(model, self.policy, given=given)
        return self._last.choices, self._last

    def _with_new_words(
        self, vocabulary: Vocabulary, given: Candidates | None
    ) -> tuple[Choices, Callable[[Parts], Scored]]:
        """Its scores are log-probabilities, in which the bias is counted."""
        model, trained = self.model, self.in_open_world
        if self._words is None or self._words.vocabulary.to_json() != vocabulary.to_json():
            self._words = NewWords(model, self.text_tower, vocabulary)
        if given:  # the same pairs, under the closed world's bias
            trained = Answerer(model, self.policy, trained.prototypes, trained.world)
        words = self._words
        choices = Choices(given or self.policy.open_world(vocabulary), model.runtime.device)

        def score(batch: Parts) -> Scored:
            _, known, output = trained.unfiltered(parts := model.encode(batch))
            grid = words.scores(batch if model.adapters else parts, known, trained.world.pairs)
            logs = grid.flatten(1)[:, vocabulary.index(choices.on_device)]
            return Scored(logs, logs, output)

        return choices, score
