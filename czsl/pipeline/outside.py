"""What stages read that is not among their deps: params, and files that DVC cannot watch."""

import re
from pathlib import Path
from typing import Any

from czsl import paths
from czsl.artifacts import fingerprint, read_facts, read_json
from czsl.datasets import contents
from czsl.errors import CzslError, warn
from czsl.images import is_clutter
from czsl.params import Benchmark, Custom, Params
from czsl.pipeline.current import STAMP, Look

PHOTOS, WEIGHTS = "photos or labels", "backbone's files"


def download(p: Params) -> dict[str, Any]:
    return {"params": [p.dataset, p.preset.model_dump(include={"source"})]}


def split(p: Params) -> dict[str, Any]:
    found = {"params": [p.dataset, p.preset.model_dump(include={"split", "columns"})]}
    if (folder := photos(p)) and _is_there(folder):
        survey = contents.survey(folder)
        return found | {PHOTOS: survey.hash, STAMP: survey.stamp}
    return found


def text_features(p: Params) -> dict[str, Any]:
    found: dict[str, Any] = {"params": [p.backbone_name, p.compute.precision]}
    if surveys := [_survey(place) for place in _places(p.backbone_name) if place.exists()]:
        found |= {
            WEIGHTS: fingerprint([s.hash for s in surveys]),
            STAMP: [s.stamp for s in surveys],
        }
    return found


def image_features(p: Params) -> dict[str, Any]:
    return text_features(p) | {"size of the images": [p.image_size, p.crops]}


def clusters(p: Params) -> dict[str, Any]:
    return {"methods": p.methods}


def report(p: Params) -> dict[str, Any]:
    return {"params": [p.methods, p.report.compare]}


LOOKS: dict[str, Look] = {
    look.__name__: look
    for look in (download, split, text_features, image_features, clusters, report)
}


def recorded(p: Params) -> dict[str, dict[str, Any]]:
    """For each stage. Files that are absent, as after `dvc pull`, are taken to be as they were."""
    found = {stage: look(p) for stage, look in LOOKS.items()}
    folder = photos(p)
    if folder and PHOTOS not in found["split"] and (known := last_read()):
        warn(f"{folder} is absent or empty. What was made from its photos stays in use.")
        found["split"][PHOTOS] = known
    moved = any(place.is_absolute() and not place.exists() for place in _places(p.backbone_name))
    if moved and paths.TEXT_FEATURES.exists():
        for stage in ("text_features", "image_features"):
            found[stage][WEIGHTS] = read_facts(paths.TEXT_FEATURES).get("files")
    return {stage: {k: own[k] for k in sorted(own) if k != STAMP} for stage, own in found.items()}


def last_read() -> str | None:
    """The hash of the photos and labels that the split was made from."""
    return read_json(paths.CONTENTS)["contents"] if paths.CONTENTS.exists() else None


def check_split(p: Params) -> None:
    """For a command that reads the split outside the pipeline."""
    now, then = split(p), read_json(paths.CONTENTS) if paths.CONTENTS.exists() else {}
    pairs = (now.get(PHOTOS), then.get("contents")), (now["params"], then.get("params"))
    if any(new and old and fingerprint(new) != fingerprint(old) for new, old in pairs):
        raise CzslError(
            "The photos, their labels or the data set's params have changed since the split was "
            "made. Run `dvc repro`, and then this command again."
        )


def photos(p: Params) -> Path | None:
    """The user's own folder, if the data set has one."""
    match p.preset:
        case Custom(source=name):
            return paths.project_root() / name
        case Benchmark(source=source) if source.folder:
            return paths.project_root() / source.folder
    return None


def _is_there(folder: Path) -> bool:
    return folder.is_dir() and any(folder.iterdir())  # a disk that is not mounted leaves it empty


def _places(backbone: str) -> list[Path]:
    """Whatever in its name may be a path."""
    bare = re.sub("^(transformers|towers|local-dir):", "", backbone)
    names = bare.split("+") if backbone.startswith("towers:") else [bare]
    if bare == backbone:  # a file of weights, alone or after an architecture of open_clip's
        names = [name for name in (bare, bare.partition("/")[2]) if Path(name).suffix]
    return [Path(name).expanduser() for name in names]


def _survey(place: Path) -> contents.Survey:
    """Loaders read no sub-folder, where a trainer may keep many checkpoints."""
    folder, files = (place, place.iterdir()) if place.is_dir() else (place.parent, [place])
    return contents.of_files(folder, [file.name for file in files], _is_of_the_model)


def _is_of_the_model(folder: Path, name: str) -> bool:
    return (folder / name).is_file() and not is_clutter(name) and not name.endswith(".md")
