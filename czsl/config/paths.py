"""Where the pipeline keeps things. dvc.yaml declares the same paths."""

import os
from pathlib import Path

PARAMS = Path("params.yaml")
METHODS = Path("methods")
STORE = Path("data/store")
SOURCE = Path("data/source.json")
MANIFEST = Path("data/split/manifest.json")
CONTENTS = Path("data/split/contents.json")
SPLIT_TABLE = Path("data/split/split.csv")
VOCABULARY = Path("data/split/vocabulary.json")
TAG_NAMES = Path("data/split/tag_names.json")
TAG_LABELS = Path("data/split/tag_labels.json")
THUMBNAILS = Path("data/split/thumbnails.json")
IMAGE_FEATURES = Path("data/features/images.safetensors")
TEXT_FEATURES = Path("data/features/text.safetensors")
TAG_FEATURES = Path("data/features/tags.safetensors")
ALIGNMENT = Path("data/features/alignment.safetensors")
FEASIBILITY = Path("data/graph/feasibility.safetensors")
CHECKPOINTS = Path("data/checkpoints")
TIMINGS = Path("data/timings")
MODELS = Path("data/models")
REFITTED = Path("data/refitted")
FINAL = Path("data/final")
RESULTS = Path("data/results")
REPORTED = Path("data/reported")
REPORT = Path("data/report/index.html")
STUDIES = Path("data/studies")
METRICS = Path("metrics")
FINAL_METRICS = METRICS / "final"
PLOTS = Path("plots")
SETTINGS = Path("data/settings")
INPUTS = Path("data/inputs")
SCRATCH = Path("data/scratch")
# The folders in which a stage's outputs lie, or that the user is told to delete for space.
REWRITTEN = (
    *(file.parent for file in (MANIFEST, IMAGE_FEATURES, FEASIBILITY, REPORT)),
    *(SETTINGS, INPUTS, CHECKPOINTS, TIMINGS, MODELS, REFITTED, FINAL, RESULTS),
    *(REPORTED, SCRATCH, STORE / "features"),
)


def settings(stage: str) -> Path:
    return SETTINGS / f"{stage}.json"


def inputs(method: str) -> Path:
    return INPUTS / f"{method}.safetensors"


def project_root() -> Path:
    """The user's checkout, also from the temporary copy in which a queued experiment runs."""
    return Path(os.environ.get("DVC_ROOT", "."))


def project_of(place: Path) -> Path | None:
    """The nearest folder with a params.yaml, from the place upwards."""
    place = place.resolve()
    return next((root for root in (place, *place.parents) if (root / PARAMS).is_file()), None)


def store() -> Path:
    """The built-in data sets and each image's features. Shared by experiments, unknown to DVC."""
    return Path(os.environ.get("CZSL_STORE") or project_root() / STORE)


def job_logs() -> Path:
    return scratch() / "jobs"


def scratch() -> Path:
    """Unfinished work. DVC deletes a stage's outputs before it starts, so this lies outside."""
    return project_root() / SCRATCH
