"""Evaluates any model's scores: in batches with `czsl.Evaluator`, or from a .npz file."""

import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from czsl.errors import CzslError, first_line
from czsl.evaluation.candidates import row_maxima
from czsl.evaluation.metrics import Summary, measure

ARCHIVE_ARRAYS = ("scores", "pairs", "seen", "labels")  # what `score_archive` reads


class Evaluator:
    """Computes the field's seen-unseen metrics from scores that arrive a batch at a time.

    It keeps four numbers an image, and never the scores. `pairs` [P, 2] holds each candidate's
    attribute and object index, and `seen` [P] says which candidates are training pairs.
    """

    def __init__(self, pairs: Any, seen: Any) -> None:
        """Check and store the candidate `pairs` [P, 2], as attribute and object indices.

        `seen` [P] marks those that occur in training. Raise unless some do and some do not.
        """
        self._pairs = _to_numpy(pairs)
        seen = _to_numpy(seen)
        if self._pairs.ndim != 2 or self._pairs.shape[1] != 2:
            raise CzslError(f"pairs has the shape {self._pairs.shape}, but should be [pairs, 2].")
        if self._pairs.dtype.kind == "V":
            raise CzslError("pairs should hold plain indices, not records.")
        if (
            seen.shape != (len(self._pairs),)
            or seen.dtype.kind == "V"
            or not np.isin(seen, (0, 1)).all()
        ):
            raise CzslError(f"seen should be {len(self._pairs)} booleans, one for each pair.")
        self._seen = seen.astype(bool)
        if self._seen.all() or not self._seen.any():
            raise CzslError("seen should mark some of the pairs as seen and some as unseen.")
        self._seen_columns = torch.from_numpy(np.flatnonzero(self._seen))
        self._summaries: list[Summary] = []  # one for each batch
        self._labels: list[np.ndarray] = []

    def update(self, scores: Any, labels: Any) -> None:
        """Record each image's label and its best seen and unseen pair, for computing metrics later.

        `scores` [B, P] are for the candidate pairs, and `labels` [B] has each image's true column.
        Both may be NumPy or torch. A pair is seen if it occurs in training.
        """
        scores = _to_float_tensor(scores)
        labels = _to_numpy(labels)
        count = len(self._pairs)
        if scores.ndim != 2 or scores.shape[1] != count:
            raise CzslError(
                f"scores has the shape {tuple(scores.shape)}, but should be [images, {count}]."
            )
        if labels.shape != (len(scores),):
            raise CzslError(f"labels has the shape {labels.shape}, but should be [{len(scores)}].")
        if not len(labels):
            return
        if labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= count:
            raise CzslError(f"labels should be integer indices into pairs, from 0 to {count - 1}.")

        seen_columns = self._seen_columns.to(scores.device)
        seen_score, index_among_seen = row_maxima(scores.index_select(1, seen_columns))
        unseen_score, unseen_pair = row_maxima(scores, without=seen_columns)
        if seen_score.isnan().any() or unseen_score.isnan().any():
            raise CzslError("A score is NaN. Use -inf to rule a candidate out.")
        # Apple's GPUs have no float64, so it is used on the CPU alone.
        summary = Summary(
            seen_score=_to_numpy(seen_score.cpu().double()),
            seen_pair=_to_numpy(seen_columns[index_among_seen]),
            unseen_score=_to_numpy(unseen_score.cpu().double()),
            unseen_pair=_to_numpy(unseen_pair),
        )
        self._summaries.append(summary)
        self._labels.append(labels.astype(np.int64))

    def compute(self) -> dict[str, float]:
        """Return the metrics of all batches so far, in percent.

        `seen`, `unseen` and `hm` are the best accuracy on training pairs, on other pairs, and their
        best harmonic mean, as a bias on unseen pairs is swept. `auc` and `auc_exact` are the
        sampled and exact area under that curve. `attr_acc` and `obj_acc` are the attribute and
        object accuracies with no bias.
        """
        if not self._labels:
            raise CzslError("There are no images to evaluate.")
        labels = np.concatenate(self._labels)
        if self._seen[labels].all():
            raise CzslError("No image has a label that is unseen, and the metrics need both kinds.")
        summary = Summary(*(np.concatenate(field) for field in zip(*self._summaries, strict=True)))
        return measure(summary, labels, self._pairs, self._seen).metrics


def score_archive(path: Path) -> dict[str, float]:
    """Return the metrics of a .npz file with the arrays `scores`, `pairs`, `seen` and `labels`."""
    if path.exists() and not zipfile.is_zipfile(path):
        raise CzslError(f"{path} is not a whole .npz file. Save one with numpy.savez.")
    try:
        with np.load(path) as file:
            arrays = {name: file[name] for name in ARCHIVE_ARRAYS if name in file}
    except (FileNotFoundError, MemoryError):
        raise
    except Exception as error:  # from zipfile, zlib, or the parser of an array's header
        raise CzslError(
            f"{path} cannot be read ({first_line(error)}). Save plain arrays of numbers."
        ) from None
    missing = [name for name in ARCHIVE_ARRAYS if name not in arrays]
    if missing:
        raise CzslError(
            f"{path} lacks {', '.join(missing)}. It needs the arrays {', '.join(ARCHIVE_ARRAYS)}."
        )
    evaluator = Evaluator(arrays["pairs"], arrays["seen"])
    evaluator.update(arrays["scores"], arrays["labels"])
    return evaluator.compute()


def _to_numpy(values: Any) -> np.ndarray:
    """Return a NumPy copy of a tensor, an array or a list."""
    return np.array(values.detach().cpu().numpy() if isinstance(values, Tensor) else values)


def _to_float_tensor(scores: Any) -> Tensor:
    """Return the scores as a detached floating-point tensor, without a copy where possible."""
    if not isinstance(scores, Tensor):
        scores = np.asarray(scores)
        if scores.dtype.kind not in "fiub":
            raise CzslError(f"scores should be real numbers, not {scores.dtype}.")
        # torch takes only the machine's byte order, and no long doubles.
        dtype = scores.dtype.newbyteorder("=") if scores.itemsize <= 8 else np.float64
        # It is flattened first because one row of a reversed array counts as contiguous, but keeps
        # a negative stride, which torch refuses.
        native = scores.astype(dtype, copy=False).ravel().reshape(scores.shape)
        # torch warns about a read-only array, but this one is never written.
        with warnings.catch_warnings(action="ignore"):
            scores = torch.from_numpy(native)
    return scores.detach() if scores.is_floating_point() else scores.cpu().double()
