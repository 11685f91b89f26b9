"""This module runs a saved or zero-shot model on images, and returns its best compositions."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from czsl.backbones import loading
from czsl.backbones.parts import Parts
from czsl.backbones.text import TextTower
from czsl.compute import devices
from czsl.compute.runtime import Runtime
from czsl.config.params import Compute
from czsl.data.vocabulary import KINDS, Vocabulary
from czsl.errors import CzslError, warn
from czsl.evaluation.candidates import Candidates, from_grid
from czsl.features.encoder import Encoder
from czsl.formats.model_folder import DESCRIPTION
from czsl.model import dataset, saved
from czsl.model.classifier import CandidateSet, Classifier
from czsl.model.saved import TrainedModel
from czsl.serving import new_words
from czsl.serving.answers import (
    NOT_CALIBRATED_NOTE,
    ZERO_SHOT_NOTE,
    Accept,
    Answer,
    LabelPrediction,
    Prediction,
    answer_to_json,
    choose_thresholds,
    precision_by_column,
)
from czsl.serving.names import PairName, pair_mask
from czsl.serving.new_words import NewWordScorer
from czsl.serving.pictures import (
    OnError,
    Picture,
    PictureReader,
    project_size_and_runtime,
    store_for,
)
from czsl.serving.zero_shot import PARTNERS, ZeroShotBackbone, ZeroShotNames
from czsl.trust.acceptance_rule import ThresholdTable
from czsl.trust.uncertainty import Calibration, Scored

Scorer = Callable[[Parts], Scored]  # It scores a batch of pixels or features against some pairs.


class PredictOptions(NamedTuple):
    """Says how many pairs to return for each image, and among which pairs to choose."""

    top_k: int = 1
    pairs: Iterable[PairName] | None = None  # the only candidates; None stands for the open world
    add_attributes: Iterable[str] = ()  # names that the model was not trained on
    add_objects: Iterable[str] = ()


class ZeroShotSource(NamedTuple):
    """Holds the backbone and the names from which a zero-shot model is built."""

    backbone: ZeroShotBackbone
    names: ZeroShotNames


def _preserving_random_state(runtime: Runtime) -> AbstractContextManager[None]:
    """Return a context that restores torch's random generators when it ends.

    Building a model draws random initial weights, which would otherwise change the random numbers
    that the caller's own code gets next.
    """
    return torch.random.fork_rng([runtime.device] if runtime.on_gpu else [])


class Predictor:
    """Reads images and answers for them, with a model of pairs and the models of its tags."""

    def __init__(
        self,
        trained: TrainedModel,
        folder: Path,
        store: Path | None,
        source: ZeroShotSource | None = None,
    ) -> None:
        """Set up prediction on images with a model that was loaded from `folder`.

        `store` is the folder in which to cache image features, or None for no cache. For a
        zero-shot model, `source` holds its backbone and candidate names, and `folder` is only the
        backbone's name.
        """
        self.saved = trained
        self.folder = folder
        self.store = store
        self.source = source
        self.model = trained.model
        self.decision_rule = trained.rule

        runtime = self.model.runtime
        self.encoder = None
        if store and not self.model.settings.reads_pixels:
            self.encoder = Encoder(self.model.towers, runtime, store)
        self.reader = PictureReader(self.model.towers.image, self.encoder, runtime.batch_size)

        self.tags = {name: Classifier(tag.model, tag.rule) for name, tag in trained.tags.items()}
        self.columns = [*KINDS, *self.tags]
        self.calibration = _calibration_on(runtime.device, trained)
        self.tag_calibrations = {
            name: _calibration_on(runtime.device, tag) for name, tag in trained.tags.items()
        }

        # What the latest call built is kept, since the next call often has the same options.
        self._given_pairs_classifier: Classifier | None = None
        self._new_word_scorer: NewWordScorer | None = None
        self._with_added_names = self
        # These two let each note be printed only once.
        self._threshold_cache: dict[str, dict[str, float]] = {}
        self._has_warned_of_zero_shot = False

    @classmethod
    def load(cls, folder: Path, runtime: Runtime, store: Path | None) -> Self:
        """Return a predictor for the model saved in `folder`.

        `store` is the folder in which to cache image features, or None for no cache.
        """
        return cls(saved.load(folder, runtime), folder.absolute(), store)

    @classmethod
    def open(
        cls,
        model: Path | str,
        device: str,
        setting: str,
        names: ZeroShotNames | None = None,
        runtime: Runtime | None = None,
        partners: int = PARTNERS,
    ) -> "Predictor":
        """Return a predictor for a trained model's folder, or a zero-shot one for a backbone name.

        `setting` is the name of the option that gave `device`, such as "--device", for error
        messages. If `runtime` is given, both are ignored. `names` are the attributes and objects
        among which a backbone chooses, and raise with a trained model. A backbone embeds each
        attribute as the mean of its prompts with at most `partners` objects, and vice versa.
        """
        runtime = runtime or Runtime(Compute(), devices.choose(device, setting))
        folder = Path(model)
        model_name = os.fspath(model)
        store = store_for(folder)
        is_trained = (folder / DESCRIPTION).exists()
        if not is_trained and (names or loading.is_backbone_name(model_name)):
            with _preserving_random_state(runtime):
                image_size, backbone_runtime = project_size_and_runtime(model_name, runtime)
                backbone = ZeroShotBackbone(model_name, image_size, backbone_runtime, store)
            return cls.from_names(
                ZeroShotSource(backbone, names or ZeroShotNames()), store, partners
            )
        if names:
            raise CzslError(
                f"{model_name} is a trained model, which has its own names. Leave these out. "
                "`czsl predict` can take new ones, with --add-attribute and --add-object."
            )
        with _preserving_random_state(runtime):
            return cls.load(folder, runtime, store)

    @classmethod
    def from_names(
        cls, source: ZeroShotSource, store: Path | None, partners: int = PARTNERS
    ) -> "Predictor":
        """Return a zero-shot predictor from the backbone and the candidate labels in `source`.

        Each attribute is embedded as the mean of its prompts with at most `partners` objects, and
        vice versa. `store` is the folder in which to cache image features, if any.
        """
        with _preserving_random_state(source.backbone.runtime):
            model = source.backbone.zero_shot_model(source.names, partners)
        return cls(model, Path(source.backbone.name), store, source)

    def resolve_options(self, options: PredictOptions) -> tuple["Predictor", PredictOptions]:
        """Return the predictor and the options with which to carry out a prediction request.

        A trained model returns itself and the same options. A zero-shot model returns a predictor
        whose vocabulary includes `options.add_attributes` and `options.add_objects`, and options
        without those two. It warns once that its predictions are unchecked, and raises if it has no
        attribute or no object.
        """
        if not self.source:
            return self, options
        names = self.source.names.with_added(options.add_attributes, options.add_objects)
        names.check_complete()
        if not self._has_warned_of_zero_shot:
            warn(ZERO_SHOT_NOTE)
            self._has_warned_of_zero_shot = True
        options = PredictOptions(options.top_k, options.pairs)
        if names == self.source.names:
            return self, options
        source = self.source._replace(names=names)
        if self._with_added_names.source != source:
            self._with_added_names = self.from_names(source, self.store)
        return self._with_added_names, options

    @cached_property
    def text_tower(self) -> TextTower:
        """Return the backbone's text encoder, loaded on first use to encode untrained words."""
        return new_words.text_tower(self.model)

    @cached_property
    def open_world_classifier(self) -> Classifier:
        """Return the classifier over all attribute-object pairs not filtered out as implausible."""
        return Classifier(self.model, self.decision_rule)

    @cached_property
    def threshold_tables(self) -> dict[str, ThresholdTable]:
        """Return rows of (probability threshold, precision reached) for each kind of label.

        The keys are "attribute", "object", "pair" and extra labels such as "gender". The dict is
        empty if the model is not calibrated.
        """
        if not self.calibration:
            return {}
        tables = {kind: self.calibration.threshold_table(kind) for kind in KINDS}
        for name, calibration in self.tag_calibrations.items():
            assert calibration  # The tags are calibrated together with the pairs.
            tables[name] = calibration.threshold_table("attribute")
        return tables

    def thresholds(self, accept: Accept, options: PredictOptions) -> dict[str, float]:
        """Return, for each kind of label, the lowest probability at which to accept a prediction.

        `accept` is the precision that accepted predictions should reach. A kind is left out, with a
        one-time warning, if no threshold reaches that precision. The attribute, object and pair are
        also left out if `options` restricts the pairs or adds names, since the thresholds were
        fitted on the model's own candidates.
        """
        precisions = precision_by_column(accept, self.columns)
        tables = self.threshold_tables
        if options.pairs is not None or options.add_attributes or options.add_objects:
            tables = {column: table for column, table in tables.items() if column in self.tags}
        key = repr((precisions, list(tables)))
        if key not in self._threshold_cache:
            if not self.calibration:
                if not self.source:  # A zero-shot model has printed its own note already.
                    warn(NOT_CALIBRATED_NOTE)
            elif "pair" not in tables:
                warn(
                    "No attribute, object or pair is accepted, because the thresholds were found "
                    "among all of the model's pairs, and do not hold with given pairs or new words."
                )
            self._threshold_cache[key] = choose_thresholds(tables, precisions, str(self.folder))
        return self._threshold_cache[key]

    def tag(
        self,
        images: Iterable[Picture],
        options: PredictOptions,
        accept: Accept,
        on_error: OnError | None,
    ) -> Iterator[dict[str, Any]]:
        """Return an iterator of predicted labels, one `czsl predict --json` dict for each image.

        `accept` is the precision required of labels that are marked as accepted. An unreadable
        image is passed to `on_error` and skipped, or raises if that is None.
        """
        answers = self.predict(images, options, on_error)
        thresholds = self.thresholds(accept, options)
        return (answer_to_json(answer, thresholds) for answer in answers)

    def predict(
        self, images: Iterable[Picture], options: PredictOptions, on_error: OnError | None
    ) -> Iterator[Answer]:
        """Return an iterator over the predicted labels of the readable images, in their order.

        An unreadable image is passed to `on_error`, or raises if that is None.
        """
        candidates, batches = self.score(images, options, on_error)
        return (
            answer
            for batch_images, scored in batches
            for answer in self.answers(batch_images, candidates, scored, options.top_k)
        )

    def score(
        self, images: Iterable[Picture], options: PredictOptions, on_error: OnError | None
    ) -> tuple[CandidateSet, Iterator[tuple[list[Picture], list[Scored]]]]:
        """Return the candidate attribute-object pairs, and an iterator of scored image batches.

        Each batch is (readable images, scores), where the list of scores has one entry for the
        pairs and then one for each tag (an extra label column, such as gender). Bad options raise
        at once, before any image is read.
        """
        candidates, scorer = self._candidates_and_scorer(options)
        pair_count = math.prod(candidates.vocabulary.shape)

        @torch.no_grad()
        def batches() -> Iterator[tuple[list[Picture], list[Scored]]]:
            """Yield (readable images, their scores for the pairs and each extra label) by batch.

            Batches are split further if there are many candidate pairs, to limit memory.
            """
            for readable, inputs in self.reader.batches(images, on_error):
                for batch in dataset.in_batches(self.model, [inputs], pair_count):
                    yield readable[: batch.count], self.score_pairs_and_tags(batch, scorer)
                    readable = readable[batch.count :]

        return candidates, batches()

    def score_pairs_and_tags(self, inputs: Parts, scorer: Scorer) -> list[Scored]:
        """Return a batch's scores for attribute-object pairs, from `scorer`, then for each tag.

        A tag is an extra label column, such as gender. The image encoder runs once for all of them.
        If it has trained adapter layers it runs twice, since the tags' classifiers need features
        computed without the adapters.
        """
        parts = inputs if self.model.adapters else self.model.encode(inputs)
        frozen = self.model.frozen(parts) if self.tags else parts
        return [scorer(parts), *(classifier(frozen) for classifier in self.tags.values())]

    @torch.no_grad()
    def answers(
        self, images: list[Any], candidates: CandidateSet, scored: list[Scored], top_k: int
    ) -> Iterator[Answer]:
        """Yield each image's predicted labels, with its `top_k` best pairs, from a batch's scores.

        `scored` holds the scores of the attribute-object pairs in `candidates`, and then those of
        each tag (an extra label column, such as gender).
        """
        pair_scores, *tag_scores = scored
        answers = _decode(images, candidates, pair_scores, self.calibration, top_k)
        for (name, classifier), scores in zip(self.tags.items(), tag_scores, strict=True):
            calibration = self.tag_calibrations[name]
            tag_answers = _decode(images, classifier.choices, scores, calibration, top_k)
            for answer, tag_answer in zip(answers, tag_answers, strict=True):
                # A tag's model has the tag's names in the place of attributes.
                answer.columns[name] = tag_answer.columns["attribute"]
        yield from answers

    def _candidates_and_scorer(self, options: PredictOptions) -> tuple[CandidateSet, Scorer]:
        """Return the candidate attribute-object pairs, and a function that scores images for them.

        They are `options.pairs` if given, and otherwise all pairs not filtered out as implausible,
        including those of any names that `options` adds. Raise if the options are invalid.
        """
        if options.top_k < 1:
            raise CzslError(f"top_k is {options.top_k}, but should be at least 1.")
        vocabulary = new_words.extend_vocabulary(
            self.model.vocabulary, options.add_attributes, options.add_objects
        )
        given = None
        if options.pairs is not None:
            given = from_grid(vocabulary, pair_mask(vocabulary, options.pairs))
        if vocabulary.shape != self.model.vocabulary.shape:
            return self._candidates_and_scorer_with_new_words(vocabulary, given)
        if given is None:
            return self.open_world_classifier.choices, self.open_world_classifier
        classifier = self._given_pairs_classifier
        if classifier is None or not np.array_equal(classifier.choices.pairs, given.pairs):
            classifier = Classifier(self.model, self.decision_rule, given=given)
            self._given_pairs_classifier = classifier
        return classifier.choices, classifier

    def _candidates_and_scorer_with_new_words(
        self, vocabulary: Vocabulary, given: Candidates | None
    ) -> tuple[CandidateSet, Scorer]:
        """Return candidate pairs that may use untrained names, and a function that scores images.

        `vocabulary` is the model's, extended with new attributes or objects. The candidates are the
        `given` pairs, or else all of its pairs that are not filtered out as implausible. The scores
        are log-probabilities, which include the bias on pairs unseen in training.
        """
        model = self.model
        classifier = self.open_world_classifier
        if given:  # The trained model scores the same pairs, but under the closed world's bias.
            classifier = Classifier(
                model, self.decision_rule, classifier.prototypes, classifier.world
            )
        word_scorer = self._new_word_scorer
        if word_scorer is None or word_scorer.vocabulary.to_json() != vocabulary.to_json():
            word_scorer = NewWordScorer(model, self.text_tower, vocabulary)
            self._new_word_scorer = word_scorer
        world = given or self.decision_rule.open_world(vocabulary)
        candidates = CandidateSet(world, model.runtime.device)

        def scorer(batch: Parts) -> Scored:
            """Return a batch's log-probabilities for the candidate pairs, new names included.

            Names added after training get their probability from the backbone's zero-shot
            prediction, and the trained model divides the rest among the names that it knows.
            """
            parts = model.encode(batch)
            trained = classifier.unfiltered(parts)
            inputs = batch if model.adapters else parts
            grid = word_scorer.log_probabilities(inputs, trained.logs, classifier.world.pairs)
            log_probabilities = grid.flatten(1)[:, vocabulary.index(candidates.on_device)]
            return Scored(log_probabilities, log_probabilities, trained.output)

        return candidates, scorer


def _calibration_on(device: torch.device, trained: TrainedModel) -> Calibration | None:
    """Return a model's calibration on the device, or None if it is not calibrated."""
    calibration = trained.rule.calibration
    return calibration.to(device) if calibration else None


def _decode(
    images: list[Any],
    candidates: CandidateSet,
    scored: Scored,
    calibration: Calibration | None,
    top_k: int,
) -> list[Answer]:
    """Turn one classifier's scores for a batch into an `Answer` for each image.

    It has the `top_k` best attribute-object pairs by name, and the predicted attribute, object and
    pair. Probabilities and the out-of-distribution flag are None without a `calibration`.
    """
    top = candidates.answers(scored, top_k, calibration)
    scores = top.scores.tolist()
    indices = top.columns.tolist()
    probabilities = _list_or_nones(top.probabilities, top.scores.shape)
    confidence = _list_or_nones(top.confidence, (len(images), len(KINDS)))
    unfamiliar = _list_or_nones(top.unfamiliar, (len(images),))
    runners_up = candidates.runners_up(scored.scores).tolist()

    answers = []
    for row, image in enumerate(images):
        predictions = []
        for rank, index in enumerate(indices[row]):
            attribute, obj = candidates.vocabulary.names(candidates.pairs[index])
            seen = index < candidates.seen_count
            predictions.append(
                Prediction(attribute, obj, scores[row][rank], seen, probabilities[row][rank])
            )
        best = predictions[0]
        second_names = candidates.vocabulary.names(runners_up[row])
        columns = {}
        for side, name in enumerate((best.attribute, best.object)):
            runner_up = second_names[side] if second_names[side] != name else None
            columns[KINDS[side]] = LabelPrediction(name, confidence[row][side], runner_up)
        columns["pair"] = LabelPrediction(f"{best.attribute} {best.object}", confidence[row][2])
        answers.append(Answer(image, predictions, columns, unfamiliar[row]))
    return answers


def _list_or_nones(tensor: Tensor | None, shape: tuple[int, ...]) -> list[Any]:
    """Return a tensor as nested lists or, if there is none, lists of None in that shape."""
    return np.full(shape, None).tolist() if tensor is None else tensor.tolist()
