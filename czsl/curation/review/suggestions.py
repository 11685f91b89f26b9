"""Compute a model's suggestions for a folder's photos, while a person is already reviewing them."""

import threading
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from czsl.data.photos.opening import read_bytes
from czsl.data.vocabulary import identity
from czsl.errors import CzslError
from czsl.formats.artifacts import fingerprint, hashes_to_int64
from czsl.model.classifier import CandidateSet
from czsl.serving.predictor import PredictOptions, Predictor
from czsl.training.cross_validation import NO_FOLD

NO_NAME = -1  # in place of a name's index, where a cell has no label, suggestion or decision
TOP_K = 9  # the number of names that are ranked for each cell
# A zero-shot backbone scores this many photos with only a few prompts first, since encoding all
# prompts may take minutes.
QUICK_START_PHOTOS = 72
ATTRIBUTE, OBJECT = 0, 1  # the two sides of a pair. A tag's model predicts it as the attribute.


class LabelIndex:
    """The names of one column, each with an index. Spellings of the same name share an index.

    The model's names come first, so their indices are the model's. Other names are appended.
    """

    def __init__(self, model_names: list[str]) -> None:
        """Start a name-to-index lookup for one label column, with the model's own names."""
        self.names = list(model_names)
        self._index_by_identity: dict[str, int] = {}
        for index, name in enumerate(model_names):
            self._index_by_identity.setdefault(identity(name), index)

    def get_or_add(self, name: str) -> int:
        """Return the name's index, after appending the name if it is new. "" gives NO_NAME."""
        if not name:
            return NO_NAME
        if identity(name) not in self._index_by_identity:
            self._index_by_identity[identity(name)] = len(self.names)
            self.names.append(name)
        return self._index_by_identity[identity(name)]


def label_indexes(predictor: Predictor) -> dict[str, LabelIndex]:
    """Return a name-to-index lookup of the model's names for each label column.

    The keys are "attribute", "object" and any extra columns, such as "gender".
    """
    vocabulary = predictor.model.vocabulary
    names = {"attribute": vocabulary.attributes, "object": vocabulary.objects}
    names |= {column: tag.model.vocabulary.attributes for column, tag in predictor.tags.items()}
    return {column: LabelIndex(column_names) for column, column_names in names.items()}


class Suggestions:
    """The model's ranked names for every cell, which `compute` fills in from another thread."""

    def __init__(self, files: list[Path], labels: np.ndarray) -> None:
        """Allocate empty arrays for a model's suggested labels for the N photos in `files`.

        `labels` [N, C] are their existing labels in C label columns, as indices of names.
        """
        self.files = files
        self.labels = labels
        self.changed = threading.Condition()  # guards the arrays, and is notified of each batch
        self.ranked = np.full((*labels.shape, TOP_K), NO_NAME, np.int32)  # the best name first
        # The best name's score minus the label's, or minus the runner-up's if the cell has no label
        # or the label is the best name.
        self.margins = np.zeros(labels.shape, np.float32)
        self.unreadable: set[Path] = set()
        self.finished = False
        self.failure = ""  # the message of the error that stopped the model, if any

    def compute(self, predictor: Predictor, order: np.ndarray) -> None:
        """Run the model on the photos, in the `order` of their indices, and record its suggestions.

        A zero-shot model scores the first few photos with fewer prompts, for a quick start, and
        again at the end. An error is recorded in `self.failure` and raised again. In any case,
        `self.finished` is set and waiting threads are woken.
        """
        try:
            if predictor.source:  # a zero-shot backbone, which was opened with only a few prompts
                self._score_photos(predictor, order[:QUICK_START_PHOTOS])
                predictor = Predictor.from_names(predictor.source, predictor.store)
                order = np.roll(order, -QUICK_START_PHOTOS)  # those are scored again at the end
            self._score_photos(predictor, order)
        except Exception as error:  # the page shows it, and goes on with the suggestions so far
            self.failure = str(error)
            raise
        finally:
            with self.changed:
                self.finished = True
                self.changed.notify_all()

    def _score_photos(self, predictor: Predictor, order: np.ndarray) -> None:
        """Run the model on the photos with the indices `order`, and record its suggested labels.

        After each batch, `self.ranked` and `self.margins` are updated and waiting threads are
        woken. Unreadable files are added to `self.unreadable`.
        """
        index_by_file = {self.files[index]: index for index in order}
        out_of_fold = _out_of_fold_answers(predictor)
        candidates, batches = predictor.score(
            index_by_file, PredictOptions(), lambda file, _: self.unreadable.add(Path(str(file)))
        )
        # For each column, the pairs that its model scores and the side of them that is its name.
        column_candidates = [(candidates, ATTRIBUTE), (candidates, OBJECT)]
        column_candidates += [(tag.choices, ATTRIBUTE) for tag in predictor.tags.values()]
        for files, (pair_output, *tag_outputs) in batches:
            photos = np.array([index_by_file[Path(str(file))] for file in files])
            hashes = [0] * len(photos)
            if any(out_of_fold):
                hashes = [_file_hash(self.files[photo]) for photo in photos]
            with self.changed:
                for column, output in enumerate([pair_output, pair_output, *tag_outputs]):
                    scores = _best_score_per_name(output.scores, *column_candidates[column])
                    answers = [out_of_fold[column].get(file_hash, NO_NAME) for file_hash in hashes]
                    self._store_ranking(photos, column, scores, np.array(answers))
                self.changed.notify_all()

    def _store_ranking(
        self, photos: np.ndarray, column: int, scores: np.ndarray, out_of_fold: np.ndarray
    ) -> None:
        """Rank one label column's names by `scores` [B, K], into `self.ranked` for these `photos`.

        `self.margins` gets the top name's score minus the existing label's, or minus the
        runner-up's if the label is missing or is the top name. A model has memorised the labels of
        its training photos. So where `out_of_fold` [B] has the prediction of a model that had not
        seen the photo, that name is ranked first.
        """
        rows = np.arange(len(photos))
        name_count = scores.shape[1]
        is_out_of_fold_answer = np.arange(name_count) == out_of_fold[:, None]
        ranked = np.argsort(np.where(is_out_of_fold_answer, -np.inf, -scores))
        best = ranked[:, 0]
        runner_up = ranked[:, min(1, name_count - 1)]

        labels = self.labels[photos, column]
        rival = np.where((labels == NO_NAME) | (labels == best), runner_up, labels)
        # That the model lacks a label does not make the label wrong, so its margin is zero.
        rival = np.where(rival < name_count, rival, best)
        self.margins[photos, column] = np.nan_to_num(scores[rows, best] - scores[rows, rival])
        self.ranked[photos, column, :name_count] = ranked[:, :TOP_K]


def _best_score_per_name(pair_scores: Tensor, candidates: CandidateSet, side: int) -> np.ndarray:
    """Return [B, K]: for each attribute or object, the best score of the pairs that contain it.

    `pair_scores` [B, P] score the `candidates`. `side` is 0 for the K attributes, and 1 for the K
    objects. A name that is in no candidate pair gets −∞.
    """
    names = candidates.on_device[:, side].expand_as(pair_scores)
    shape = len(pair_scores), candidates.vocabulary.shape[side]
    lowest = pair_scores.new_full(shape, -torch.inf)
    return lowest.scatter_reduce(1, names, pair_scores, "amax").cpu().numpy()


def _out_of_fold_answers(predictor: Predictor) -> list[dict[int, int]]:
    """Return {photo's file hash: index of the name predicted out of fold} for each label column.

    The columns are the attribute, the object and extra ones such as gender. Only a model that was
    refitted on all labelled photos has such predictions. For any other, the dicts are empty.
    """
    column_models = [(predictor.saved, ATTRIBUTE), (predictor.saved, OBJECT)]
    column_models += [(tag, ATTRIBUTE) for tag in predictor.saved.tags.values()]
    answers_by_column = []
    for model, side in column_models:
        hashes = model.photos.get("answered", ())
        pairs = model.photos.get("answers", ())
        answers = {
            file_hash: pair[side]
            for file_hash, pair in zip(hashes, pairs, strict=True)
            if pair[side] != NO_FOLD
        }
        answers_by_column.append(answers)
    return answers_by_column


def _file_hash(file: Path) -> int:
    """Return the int64 hash of a file's content, as saved models record it, or 0 if unreadable."""
    try:
        return int(hashes_to_int64([fingerprint(read_bytes(file))])[0])
    except CzslError:
        return 0
