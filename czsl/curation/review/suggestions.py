"""What a model suggests for a folder's photos. It is worked out while a person is reviewing."""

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
from czsl.training.cross_validation import UNJUDGED

NONE = -1
RANKED = 9  # names of each photo
# A backbone's first answers are from a few prompts, since all of them may take minutes.
WITH_FEW_PROMPTS = 72  # photos


class LabelIndex:
    """A column's names, of which the model's come first. Spellings that read alike are one."""

    def __init__(self, known: list[str]) -> None:
        self.spelt = list(known)
        self._numbers = {identity(name): i for i, name in reversed(list(enumerate(known)))}

    def number(self, name: str) -> int:
        if name and identity(name) not in self._numbers:
            self._numbers[identity(name)] = len(self.spelt)
            self.spelt.append(name)
        return self._numbers[identity(name)] if name else NONE


def columns_of(predictor: Predictor) -> dict[str, LabelIndex]:
    vocabulary = predictor.model.vocabulary
    own = {"attribute": vocabulary.attributes, "object": vocabulary.objects}
    own |= {column: tag.model.vocabulary.attributes for column, tag in predictor.tags.items()}
    return {column: LabelIndex(names) for column, names in own.items()}


class Suggestions:
    def __init__(self, files: list[Path], labels: np.ndarray) -> None:
        """`labels` [N, C] are the folder's own, for the attribute, the object and each tag."""
        self.files, self.labels, self.changed = files, labels, threading.Condition()
        self.ranked = np.full((*labels.shape, RANKED), NONE, np.int32)  # the best name first
        # The best name's lead over the label, if that is another, or else over the next name.
        self.leads = np.zeros(labels.shape, np.float32)
        self.unreadable, self.finished, self.failure = set[Path](), False, ""

    def work(self, predictor: Predictor, order: np.ndarray) -> None:
        try:
            if predictor.source:
                self._score(predictor, order[:WITH_FEW_PROMPTS])
                predictor = Predictor.of_names(predictor.source, predictor.store)
                order = np.roll(order, -WITH_FEW_PROMPTS)
            self._score(predictor, order)
        except Exception as error:  # the page says so, and goes on with what there is
            self.failure = str(error)
            raise
        finally:
            with self.changed:
                self.finished = True
                self.changed.notify_all()

    def _score(self, predictor: Predictor, order: np.ndarray) -> None:
        places, crossed = {self.files[i]: i for i in order}, _cross_validated(predictor)
        choices, batches = predictor.score(
            places, PredictOptions(), lambda f, _: self.unreadable.add(Path(str(f)))
        )
        sides = [(choices, 0), (choices, 1), *((tag.choices, 0) for tag in predictor.tags.values())]
        for files, (pair, *of_tags) in batches:
            at = np.array([places[Path(str(file))] for file in files])
            hashes = [_hash(self.files[i]) for i in at] if any(crossed) else [0] * len(at)
            every = zip(sides, (pair, pair, *of_tags), crossed, strict=True)
            with self.changed:
                for column, (side, scored, fair) in enumerate(every):
                    answers = np.array([fair.get(file, NONE) for file in hashes])
                    self._keep(at, column, _by_name(scored.scores, *side), answers)
                self.changed.notify_all()

    def _keep(self, at: np.ndarray, column: int, scores: np.ndarray, fair: np.ndarray) -> None:
        """A model knows its training photos' labels by heart, so any `fair` answer goes first."""
        rows, labels = np.arange(len(at)), self.labels[at, column]
        ranked = np.argsort(np.where(np.arange(scores.shape[1]) == fair[:, None], -np.inf, -scores))
        other = np.where((labels == NONE) | (labels == ranked[:, 0]), ranked[:, :2][:, -1], labels)
        # A label that the model lacks is no mistake for that.
        rival = scores[rows, np.where(other < scores.shape[1], other, ranked[:, 0])]
        self.leads[at, column] = np.nan_to_num(scores[rows, ranked[:, 0]] - rival)
        self.ranked[at, column, : ranked.shape[1]] = ranked[:, :RANKED]


def _by_name(scores: Tensor, choices: CandidateSet, side: int) -> np.ndarray:
    """[B, K]: the best score of the pairs that have each name."""
    names = choices.on_device[:, side].expand_as(scores)
    lowest = scores.new_full((len(scores), choices.vocabulary.shape[side]), -torch.inf)
    return lowest.scatter_reduce(1, names, scores, "amax").cpu().numpy()


def _cross_validated(predictor: Predictor) -> list[dict[int, int]]:
    """For each column, by the files' hashes. Only a refitted model has any."""
    whole, found = predictor.saved, []
    for own, side in ((whole, 0), (whole, 1), *((tag, 0) for tag in whole.tags.values())):
        both = zip(own.photos.get("answered", ()), own.photos.get("answers", ()), strict=True)
        found.append({file: pair[side] for file, pair in both if pair[side] != UNJUDGED})
    return found


def _hash(file: Path) -> int:
    try:
        return int(hashes_to_int64([fingerprint(read_bytes(file))])[0])
    except CzslError:
        return 0
