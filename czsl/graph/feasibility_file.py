"""The feasibility scores that other CZSL code shares as feasibility_<data set>.pt."""

from pathlib import Path

import numpy as np

from czsl.config.params import Params
from czsl.data.vocabulary import Vocabulary
from czsl.errors import CzslError
from czsl.formats.artifacts import fingerprint, read_pickled

KEY = "evaluation.feasibility"


def locate(p: Params) -> Path | None:
    """None if the filter goes by the text tower, or is off."""
    if not (p.evaluation.feasibility and p.evaluation.filter):
        return None
    path = Path(p.evaluation.feasibility).expanduser()
    path = path / f"feasibility_{p.dataset}.pt" if path.is_dir() else path
    if not path.is_file():
        raise CzslError(f"There is no file {path}. Correct {KEY}, or set it to null.")
    return path


def identity(path: Path | None) -> str | None:
    """What results record: the same for every copy of the file, and for no other."""
    return f"{path.name} ({fingerprint(path)[:6]})" if path else None


def read(path: Path, vocabulary: Vocabulary) -> np.ndarray:
    """[A, O], in the vocabulary's order."""
    import torch  # which the settings stage need not wait for

    content, (a, o) = read_pickled(path), vocabulary.shape
    scores = content.get("feasibility") if isinstance(content, dict) else None
    if not (isinstance(scores, torch.Tensor) and scores.is_floating_point()):
        raise CzslError(f"{path} should hold a dict whose `feasibility` is a tensor of floats.")
    if scores.shape not in ((a * o,), (a, o)):
        raise CzslError(
            f"{path} has {' × '.join(f'{n:,}' for n in scores.shape) or 1} scores, but this data "
            f"set has {a} × {o} = {a * o:,} pairs. Set {KEY} to the file for this data set."
        )
    if not scores.isfinite().all():
        raise CzslError(f"{path} has scores that are not finite. Get another copy.")
    grid = scores.detach().float().numpy().reshape(a, o)
    return grid[np.ix_(_ranks(vocabulary.attributes), _ranks(vocabulary.objects))]


def _ranks(names: list[str]) -> np.ndarray:
    """The field sorts names as its pair lists spell them, with underscores for spaces."""
    return np.argsort(np.argsort(["_".join(name.split()) for name in names]))
