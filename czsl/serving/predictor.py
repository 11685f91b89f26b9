"""A saved model at work: the best compositions of images."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from czsl.backbones import loading
from czsl.backbones.parts import Parts
from czsl.backbones.text import TextTower
from czsl.compute import devices
from czsl.compute.runtime import Runtime
from czsl.config.params import Compute
from czsl.data.vocabulary import KINDS, Vocabulary
from czsl.errors import CzslError, warn
from czsl.evaluation import candidates
from czsl.evaluation.candidates import Candidates
from czsl.features.encoder import Encoder
from czsl.formats.model_folder import DESCRIPTION
from czsl.model import dataset, saved
from czsl.model.classifier import CandidateSet, Classifier
from czsl.model.saved import TrainedModel
from czsl.serving import names, new_words, tags, zero_shot
from czsl.serving.names import Named
from czsl.serving.new_words import NewWords
from czsl.serving.pictures import OnError, Picture, Reader, as_in_project, store_for
from czsl.serving.tags import Answer, LabelPrediction, Prediction
from czsl.serving.zero_shot import Names, Untrained
from czsl.trust.trust import Calibration, Scored


class PredictOptions(NamedTuple):
    top_k: int = 1
    pairs: Iterable[Named] | None = None  # None: the open world
    add_attributes: Iterable[str] = ()
    add_objects: Iterable[str] = ()


class Source(NamedTuple):
    backbone: Untrained
    names: Names


def _own_generators(runtime: Runtime) -> AbstractContextManager[None]:
    """Layers draw from torch's generators, which are the caller's."""
    return torch.random.fork_rng([runtime.device] if runtime.on_gpu else [])


class Predictor:
    def __init__(
        self, found: TrainedModel, folder: Path, store: Path | None, source: Source | None = None
    ) -> None:
        """A zero-shot model has a `source`, and its `folder` is only its name."""
        self.saved, self.folder, self.store, self.source = found, folder, store, source
        self.model, self.policy, model = self.saved.model, self.saved.policy, self.saved.model
        self.encoder = None
        if store and not model.settings.reads_pixels:
            self.encoder = Encoder(model.towers, model.runtime, store)
        self.reader = Reader(model.towers.image, self.encoder, model.runtime.batch_size)
        self._last: Classifier | None = None  # for given pairs
        self._words: NewWords | None = None
        self._thresholds: dict[str, dict[str, float]] = {}
        self.tags = {
            name: Classifier(tag.model, tag.policy) for name, tag in self.saved.tags.items()
        }
        self.columns = [*KINDS, *self.tags]
        trusts = (own.policy.trust for own in (found, *found.tags.values()))
        self.trusts = [trust and trust.to(model.runtime.device) for trust in trusts]
        self.trust, self._extended, self._has_warned = self.trusts[0], self, False

    @classmethod
    def load(cls, folder: Path, runtime: Runtime, store: Path | None) -> Self:
        return cls(saved.load(folder, runtime), folder.absolute(), store)

    @classmethod
    def open(
        cls,
        model: Path | str,
        device: str,
        setting: str,
        known: Names | None = None,
        runtime: Runtime | None = None,
        partners: int = zero_shot.PARTNERS,
    ) -> "Predictor":
        """A model's folder, or a backbone. `setting` is the user's name for `device`."""
        run = runtime or Runtime(Compute(), devices.choose(device, setting))
        store, name = store_for(folder := Path(model)), os.fspath(model)
        if (folder / DESCRIPTION).exists() or not (known or loading.looks_like_one(name)):
            if known:
                raise CzslError(
                    f"{name} is a trained model, which has its own names. Leave these out. "
                    "`czsl predict` can take new ones, with --add-attribute and --add-object."
                )
            with _own_generators(run):
                return cls.load(folder, run, store)
        with _own_generators(run):
            backbone = Untrained(name, *as_in_project(name, run), store)
        return cls.of_names(Source(backbone, known or Names()), store, partners)

    @classmethod
    def of_names(
        cls, source: Source, store: Path | None, partners: int = zero_shot.PARTNERS
    ) -> "Predictor":
        with _own_generators(source.backbone.runtime):
            found = source.backbone.saved(source.names, partners)
        return cls(found, Path(source.backbone.name), store, source)

    def asked(self, question: PredictOptions) -> tuple["Predictor", PredictOptions]:
        """For a backbone, new words are names like any other."""
        if not self.source:
            return self, question
        (wanted := self.source.names.adding(*question[2:])).check_whole()
        if not self._has_warned:
            warn(tags.UNCHECKED)
        self._has_warned = True
        if wanted != self.source.names and self._extended.source != (
            source := self.source._replace(names=wanted)
        ):
            self._extended = self.of_names(source, self.store)
        return self if wanted == self.source.names else self._extended, PredictOptions(
            *question[:2]
        )

    @cached_property
    def text_tower(self) -> TextTower:
        return new_words.text_tower(self.model)

    @cached_property
    def in_open_world(self) -> Classifier:
        return Classifier(self.model, self.policy)

    @cached_property
    def tables(self) -> dict[str, tags.Table]:
        """Of each column's thresholds. A model that is not calibrated has none."""
        if not self.trust:
            return {}
        own = {kind: getattr(self.trust, kind) for kind in KINDS}
        own |= {name: tag.policy.trust.attribute for name, tag in self.saved.tags.items()}
        return {column: table.T.tolist() for column, table in own.items()}

    def thresholds(self, accept: tags.Accept, question: PredictOptions) -> dict[str, float]:
        asked, tables = tags.precisions(accept, self.columns), self.tables
        if question.pairs is not None or question.add_attributes or question.add_objects:
            tables = {column: tables[column] for column in self.tags if tables}
        if (key := repr((asked, list(tables)))) not in self._thresholds:  # so each note comes once
            if not self.trust:
                if not self.source:  # which has said so already
                    warn(tags.NOT_CALIBRATED)
            elif "pair" not in tables:
                warn(
                    "No attribute, object or pair is accepted, because the thresholds were found "
                    "among all of the model's pairs, and do not hold with given pairs or new words."
                )
            self._thresholds[key] = tags.thresholds(tables, asked, str(self.folder))
        return self._thresholds[key]

    def tag(
        self,
        images: Iterable[Picture],
        question: PredictOptions,
        accept: tags.Accept,
        on_error: OnError | None,
    ) -> Iterator[dict[str, Any]]:
        answers, least = self.predict(images, question, on_error), self.thresholds(accept, question)
        return (tags.as_json(answer, least) for answer in answers)

    def predict(
        self, images: Iterable[Picture], question: PredictOptions, on_error: OnError | None
    ) -> Iterator[Answer]:
        choices, batches = self.score(images, question, on_error)
        return (
            a for own, scored in batches for a in self.answers(own, choices, scored, question.top_k)
        )

    def score(
        self, images: Iterable[Picture], question: PredictOptions, on_error: OnError | None
    ) -> tuple[CandidateSet, Iterator[tuple[list[Picture], list[Scored]]]]:
        """The candidates, and batches of the readable images with their `all_scores`."""
        choices, score = self._scorer(question)

        @torch.no_grad()
        def batches() -> Iterator[tuple[list[Picture], list[Scored]]]:
            for readable, inputs in self.reader.batches(images, on_error):
                for batch in dataset.in_batches(
                    self.model, [inputs], math.prod(choices.vocabulary.shape)
                ):
                    yield readable[: batch.count], self.all_scores(batch, score)
                    readable = readable[batch.count :]

        return choices, batches()

    def all_scores(self, inputs: Parts, score: Callable[[Parts], Scored]) -> list[Scored]:
        """Of the pairs, and then of each tag. Only adapters make the tower run twice."""
        parts = inputs if self.model.adapters else self.model.encode(inputs)
        frozen = self.model.frozen(parts) if self.tags else parts
        return [score(parts), *(answerer(frozen) for answerer in self.tags.values())]

    @torch.no_grad()
    def answers(
        self, images: list[Any], choices: CandidateSet, scored: list[Scored], top_k: int
    ) -> Iterator[Answer]:
        every = [choices, *(answerer.choices for answerer in self.tags.values())]
        own = (_said(*each, top_k) for each in zip(every, scored, self.trusts, strict=True))
        for image, (best, columns, unfamiliar), *of_tags in zip(images, *own, strict=True):
            columns |= {
                name: tag[1]["attribute"] for name, tag in zip(self.tags, of_tags, strict=True)
            }
            yield Answer(image, best, columns, unfamiliar)

    def _scorer(self, question: PredictOptions) -> tuple[CandidateSet, Callable[[Parts], Scored]]:
        if question.top_k < 1:
            raise CzslError(f"top_k is {question.top_k}, but should be at least 1.")
        model, pairs = self.model, question.pairs
        vocabulary = new_words.extended(model.vocabulary, *question[2:])
        given = (
            None
            if pairs is None
            else candidates.from_grid(vocabulary, names.grid(vocabulary, pairs))
        )
        if vocabulary.shape != model.vocabulary.shape:
            return self._with_new_words(vocabulary, given)
        if given is None:
            return self.in_open_world.choices, self.in_open_world
        if self._last is None or not np.array_equal(self._last.choices.pairs, given.pairs):
            self._last = Classifier(model, self.policy, given=given)
        return self._last.choices, self._last

    def _with_new_words(
        self, vocabulary: Vocabulary, given: Candidates | None
    ) -> tuple[CandidateSet, Callable[[Parts], Scored]]:
        """Its scores are log-probabilities, in which the bias is counted."""
        model, trained = self.model, self.in_open_world
        if self._words is None or self._words.vocabulary.to_json() != vocabulary.to_json():
            self._words = NewWords(model, self.text_tower, vocabulary)
        if given:  # the same pairs, under the closed world's bias
            trained = Classifier(model, self.policy, trained.prototypes, trained.world)
        words = self._words
        choices = CandidateSet(given or self.policy.open_world(vocabulary), model.runtime.device)

        def score(batch: Parts) -> Scored:
            _, known, output = trained.unfiltered(parts := model.encode(batch))
            grid = words.scores(batch if model.adapters else parts, known, trained.world.pairs)
            logs = grid.flatten(1)[:, vocabulary.index(choices.on_device)]
            return Scored(logs, logs, output)

        return choices, score


def _said(
    choices: CandidateSet, scored: Scored, trust: Calibration | None, top_k: int
) -> Iterator[tuple[list[Prediction], dict[str, LabelPrediction], bool | None]]:
    found = *choices.answers(scored, top_k, trust), choices.runners_up(scored.scores)
    lists = ([None] * len(scored.scores) if x is None else x.tolist() for x in found)
    names = choices.vocabulary.names
    for scores, places, shares, confidence, unfamiliar, others in zip(*lists, strict=True):
        best = [
            Prediction(
                *names(choices.pairs[at]), scores[i], at < choices.seen_count
            ).with_probability(shares and shares[i])
            for i, at in enumerate(places)
        ]
        seconds = (
            other if other != own else None
            for other, own in zip(names(others), best[0], strict=False)
        )
        said = map(
            LabelPrediction,
            (*best[0][:2], " ".join(best[0][:2])),
            confidence or [None] * 3,
            (*seconds, None),
        )
        yield best, dict(zip(KINDS, said, strict=True)), unfamiliar
