"""The metrics of any model's scores, from a NumPy archive."""

import zipfile
from pathlib import Path

import numpy as np

from czsl.errors import CzslError, first_line
from czsl.evaluation.evaluator import Evaluator

ARRAYS = ("scores", "pairs", "seen", "labels")


def score(path: Path) -> dict[str, float]:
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
