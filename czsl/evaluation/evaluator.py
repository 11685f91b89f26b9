"""The public evaluator: any model's scores, a batch at a time."""

import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from czsl.errors import CzslError, first_line
from czsl.evaluation.candidates import maxima
from czsl.evaluation.metrics import Summary, measure


def _numpy(values: Any) -> np.ndarray:
    return np.array(values.detach().cpu().numpy() if isinstance(values, Tensor) else values)


class Evaluator:
    """The field's seen-unseen metrics. It keeps four numbers an image, and never the scores.

    `pairs` [P, 2] holds each candidate's attribute and object index, and `seen` [P] says which
    candidates are training pairs.
    """

    def __init__(self, pairs: Any, seen: Any) -> None:
        self._pairs, seen = _numpy(pairs), _numpy(seen)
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
        self._batches: list[list[np.ndarray]] = []

    def update(self, scores: Any, labels: Any) -> None:
        """Add `scores` [B, P] and `labels` [B], indices into `pairs`. NumPy or torch."""
        scores, labels, count = self._tensor(scores), _numpy(labels), len(self._pairs)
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

        columns = self._seen_columns.to(scores.device)
        seen_score, place = maxima(scores.index_select(1, columns))
        unseen_score, unseen_pair = maxima(scores, without=columns)
        if seen_score.isnan().any() or unseen_score.isnan().any():
            raise CzslError("A score is NaN. Use -inf to rule a candidate out.")
        # Apple's GPUs have no float64, so it is used on the CPU alone.
        best = (seen_score.cpu().double(), columns[place], unseen_score.cpu().double(), unseen_pair)
        self._batches.append([*map(_numpy, best), labels.astype(np.int64)])

    def compute(self) -> dict[str, float]:
        """`seen`, `unseen`, `hm`, `auc`, `auc_exact`, `attr_acc` and `obj_acc`, in percent."""
        if not self._batches:
            raise CzslError("There are no images to evaluate.")
        *best, labels = map(np.concatenate, zip(*self._batches, strict=True))
        if self._seen[labels].all():
            raise CzslError("No image has a label that is unseen, and the metrics need both kinds.")
        return measure(Summary(*best), labels, self._pairs, self._seen).metrics

    @staticmethod
    def _tensor(scores: Any) -> Tensor:
        if not isinstance(scores, Tensor):
            scores = np.asarray(scores)
            if scores.dtype.kind not in "fiub":
                raise CzslError(f"scores should be real numbers, not {scores.dtype}.")
            dtype = scores.dtype.newbyteorder("=") if scores.itemsize <= 8 else np.float64
            # Flat first: one row of a reversed array is contiguous, but keeps a negative stride.
            native = scores.astype(dtype, copy=False).ravel().reshape(scores.shape)
            with warnings.catch_warnings(action="ignore"):  # of read-only arrays, never written
                scores = torch.from_numpy(native)
        return scores.detach() if scores.is_floating_point() else scores.cpu().double()


ARRAYS = ("scores", "pairs", "seen", "labels")


def score_archive(path: Path) -> dict[str, float]:
    if path.exists() and not zipfile.is_zipfile(path):
        raise CzslError(f"{path} is not a whole .npz file. Save one with numpy.savez.")
    try:
        with np.load(path) as file:
            arrays = {name: file[name] for name in ARRAYS if name in file}
    except (FileNotFoundError, MemoryError):
        raise
    except Exception as error:  # from zipfile, zlib, or the parser of an array's header
        raise CzslError(
            f"{path} cannot be read ({first_line(error)}). Save plain arrays of numbers."
        ) from None
    if missing := [name for name in ARRAYS if name not in arrays]:
        raise CzslError(
            f"{path} lacks {', '.join(missing)}. It needs the arrays {', '.join(ARRAYS)}."
        )
    evaluator = Evaluator(arrays["pairs"], arrays["seen"])
    evaluator.update(arrays["scores"], arrays["labels"])
    return evaluator.compute()
