"""The files that stages read and DVC cannot watch: a user's photos, and a local backbone.

Those that are absent, as after `dvc pull`, are taken to be as they were when last seen.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

from czsl.config import paths
from czsl.config.params import Benchmark, Custom, Params
from czsl.data.labels import custom, reviewed
from czsl.data.photos import finding, hash_cache, opening
from czsl.data.photos.finding import is_clutter
from czsl.errors import CzslError, warn
from czsl.formats.artifacts import fingerprint, read_json


class Survey(NamedTuple):
    hash: str
    stamp: str  # also changes when a file is changed and then put back


def folder(p: Params) -> Path | None:
    """The user's own, if the data set has one."""
    match p.preset:
        case Custom(source=name):
            return paths.project_root() / name
        case Benchmark(source=source) if source.folder:
            return paths.project_root() / source.folder
    return None


def photos(at: Path | None) -> Survey | None:
    """A disk that is not mounted leaves the folder empty."""
    return survey(at) if at and at.is_dir() and any(at.iterdir()) else None


def weights(backbone: str) -> Survey | None:
    surveys = [_survey(place) for place in _places(backbone) if place.exists()]
    return Survey(*map(fingerprint, zip(*surveys, strict=True))) if surveys else None


def split(p: Params, earlier: str | None) -> dict[str, Any]:
    """What decides the split. `earlier` is the hash that its files had when last seen."""
    found, files = photos(at := folder(p)), earlier if at else None
    if files and not found:
        warn(f"{at} is absent or empty. What was made from its photos stays in use.")
    own = p.preset.model_dump(mode="json", include={"split", "columns"})
    return {"dataset": p.dataset, **own, "files": found.hash if found else files}


def backbone(p: Params, earlier: str | None) -> dict[str, Any]:
    found, is_local = weights(p.backbone_name), any(map(Path.is_absolute, _places(p.backbone_name)))
    files = found.hash if found else earlier if is_local else None
    return {"backbone": p.backbone_name, "precision": p.compute.precision, "files": files}


def check_split(p: Params) -> None:
    """For a command that reads the split outside the pipeline."""
    if paths.CONTENTS.exists() and (then := read_json(paths.CONTENTS)) != split(
        p, then.get("files")
    ):
        raise CzslError(
            "The photos, their labels or the data set's params have changed since the split was "
            "made. Run `dvc repro`, and then this command again."
        )


def _places(backbone: str) -> list[Path]:
    """Whatever in its name may be a path."""
    bare = re.sub("^(transformers|towers|local-dir):", "", backbone)
    names = bare.split("+") if backbone.startswith("towers:") else [bare]
    if bare == backbone:  # a file of weights, alone or after an architecture of open_clip's
        names = [name for name in (bare, bare.partition("/")[2]) if Path(name).suffix]
    return [Path(name).expanduser() for name in names]


def _survey(place: Path) -> Survey:
    """Loaders read no sub-folder, where a trainer may keep many checkpoints."""
    folder, files = (place, place.iterdir()) if place.is_dir() else (place.parent, [place])
    names = [file.name for file in files if file.is_file() and file.suffix != ".md"]
    return of_files(folder, [name for name in names if not is_clutter(name)])


def survey(folder: Path) -> Survey:
    names = list(finding.all_names(folder))
    tables = {
        *map(str, custom.tables(names)),
        *(n for n in names if str(n).lower() == reviewed.NAME),
    }
    known = {
        n for n in names if finding.has_suffix(n) or n.endswith(("_pairs.txt", ".t7"))
    } | tables
    others = [name for name in names if name not in known]
    verdicts = hash_cache.remembered([f"{folder}/{name}" for name in others], _is_picture)
    known |= {name for name, (_, verdict) in zip(others, verdicts, strict=True) if verdict}
    return of_files(folder, [name for name in names if name in known])


def of_files(folder: Path, names: list[str]) -> Survey:
    files = [f"{folder}/{name}" for name in names]
    found = dict(zip(names, hash_cache.remembered(files, hash_cache.file_hash), strict=True))
    return Survey(fingerprint({name: own for name, (_, own) in found.items()}), fingerprint(found))


def _is_picture(path: Path) -> str:
    return "yes" * (path.is_file() and opening.is_picture(path))
