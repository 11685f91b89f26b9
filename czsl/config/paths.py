"""Where the pipeline keeps things. dvc.yaml declares the same paths."""

import os
from pathlib import Path

PARAMS = Path("params.yaml")
PIPELINE = Path("dvc.yaml")
METHODS = Path("methods")
STORE = Path("data/store")
FINGERPRINTS = Path("data/fingerprints")
CONFIGS = Path("data/config")
SOURCE = Path("data/source.json")
MANIFEST = Path("data/split/manifest.json")
SPLIT_INPUTS = Path("data/split/contents.json")
DRAWN_SPLIT = Path("drawn-split.csv")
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
CLUSTERS = Path("data/clusters")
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
TRAINING_PLOTS = PLOTS / "training"
SCRATCH = Path("data/scratch")
# The folders in which a stage's outputs lie, or that the user is told to delete for space.
REWRITTEN = (
    *(file.parent for file in (MANIFEST, IMAGE_FEATURES, FEASIBILITY, REPORT)),
    *(FINGERPRINTS, CONFIGS, CLUSTERS, CHECKPOINTS, TIMINGS, MODELS, REFITTED, FINAL, RESULTS),
    *(REPORTED, SCRATCH, STORE / "features"),
)


def fingerprint(stage: str, method: str | None = None) -> Path:
    """Return the file with the hashes of a stage's code and of any other files that it reads."""
    return FINGERPRINTS / (f"{stage}-{method}.json" if method else f"{stage}.json")


def config(method: str, stage: str) -> Path:
    """Return the path of the JSON file of a method's params for the stage `train` or `clusters`."""
    return CONFIGS / method / f"{stage}.json"


def clusters(method: str) -> Path:
    """Return the path of the file with a method's clusters of attributes and objects.

    The file holds no arrays for a method that uses no clusters.
    """
    return CLUSTERS / f"{method}.safetensors"


def project_root() -> Path:
    """Return the user's checkout, also from the temporary copy where a queued experiment runs."""
    return Path(os.environ.get("DVC_ROOT", "."))


def project_of(place: Path) -> Path | None:
    """Return the nearest folder with a params.yaml, from the given path upwards."""
    place = place.resolve()
    return next((root for root in (place, *place.parents) if (root / PARAMS).is_file()), None)


def store() -> Path:
    """Return the folder of downloads and cached features, which experiments share outside DVC."""
    return Path(os.environ.get("CZSL_STORE") or project_root() / STORE)


def job_logs() -> Path:
    """Return the folder of the logs of SLURM jobs."""
    return scratch() / "jobs"


def scratch() -> Path:
    """Return the folder for locks, logs and resumable training state.

    It is no DVC stage's output, so DVC does not delete it before a rerun.
    """
    return project_root() / SCRATCH
