"""The feasibility scores that other CZSL code shares as feasibility_<data set>.pt."""

from pathlib import Path

import numpy as np
from filelock import FileLock

from czsl.config import paths
from czsl.config.params import Benchmark, Params
from czsl.data.vocabulary import Vocabulary
from czsl.errors import CzslError, bullets
from czsl.formats.artifacts import fingerprint, read_pickled

KEY = "evaluation.feasibility"
GLOVE = "glove"  # as a value of that key, it means the benchmark's published file


def local_file(config: Params) -> Path | None:
    """Return the user's file of pair plausibility scores that `evaluation.feasibility` names.

    Return None if `evaluation.filter` is off, or the param is unset or "glove" (a download). Raise
    if the named file does not exist.
    """
    name = config.evaluation.feasibility
    if not (name and config.evaluation.filter) or name == GLOVE:
        return None
    path = Path(name).expanduser()
    path = path / f"feasibility_{config.dataset}.pt" if path.is_dir() else path
    if not path.is_file():
        raise CzslError(f"There is no file {path}. Correct {KEY}, or set it to null.")
    return path


def fetch(config: Params) -> Path | None:
    """Return the path of the file of pair plausibility scores, or None if the params use none.

    If `evaluation.feasibility` is "glove", it is the benchmark's published file, which is
    downloaded on first use. Otherwise it is the user's own file.
    """
    if not (config.evaluation.feasibility == GLOVE and config.evaluation.filter):
        return local_file(config)
    if not isinstance(config.preset, Benchmark):
        raise CzslError(
            f"{KEY} is {GLOVE}, but only the benchmarks have published scores. Set it to null, or "
            "to a file of your own."
        )
    path = paths.store() / "archives" / f"feasibility_{config.dataset}.pt"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            _download(config.preset.source.urls.get("feasibility", []), path, config.dataset)
    return path


def _download(urls: list[str], path: Path, dataset: str) -> None:
    """Download a data set's pair plausibility scores to `path`, trying each URL in turn.

    Raise if no URL gives a file that torch can load.
    """
    from czsl.data.sources import download  # with requests, which is slow to import

    partial = path.with_suffix(".part")
    failures = []
    for url in urls:
        partial.unlink(missing_ok=True)
        failure = download.resume(url, partial, lambda: not _is_readable(partial))
        if not failure and _is_readable(partial):
            partial.replace(path)
            return
        failures.append(f"{url}: {failure or 'what arrived is no file of scores'}")
    partial.unlink(missing_ok=True)
    raise CzslError(
        f"{path.name} could not be downloaded:{bullets(failures or ['no URL is listed'])}\n"
        f"Put a copy at {path.resolve()}, or add a URL to "
        f"datasets.{dataset}.source.urls.feasibility."
    )


def _is_readable(path: Path) -> bool:
    """Return whether the file loads as a `torch.save` file of only tensors and plain data."""
    try:
        read_pickled(path)
    except CzslError:
        return False
    return True


def identity(path: Path | None) -> str | None:
    """Return "<file name> (<short hash of its content>)", or None if `path` is None."""
    return f"{path.name} ({fingerprint(path)[:6]})" if path else None


def read(path: Path, vocabulary: Vocabulary) -> np.ndarray:
    """Read a .pt file's plausibility score for each pair, as an array [attributes, objects].

    Rows and columns are put in the vocabulary's order. Raise if the file has the wrong number of
    scores, or any that is not finite.
    """
    import torch  # slow to import

    content = read_pickled(path)
    a, o = vocabulary.shape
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
    """Return each name's position when the names are sorted with spaces read as underscores.

    That is the order in which other compositional zero-shot learning code stores its scores.
    """
    return np.argsort(np.argsort(["_".join(name.split()) for name in names]))
