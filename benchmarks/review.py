"""Measure how long a person waits for `czsl review` on a large folder. It needs SigLIP."""

import http.client
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks import growth
from benchmarks.synthetic import Size
from benchmarks.timing import Timing, measure, show
from czsl.compute.runtime import Runtime
from czsl.config.params import Columns
from czsl.curation.review import server
from czsl.curation.review.annotation_store import CellChange
from czsl.curation.review.session import ReviewSession
from czsl.curation.review.suggestions import TOP_K, Suggestions
from czsl.data.sources import shapes
from czsl.serving.predictor import Predictor
from czsl.serving.zero_shot import ZeroShotNames

PHOTOS = 50_000
DECIDED = 5_000  # photos that are already in reviewed.csv when a later screen is timed
BACKBONE = "siglip-b-16"
NAMES = {"attribute": list(shapes.ATTRIBUTES), "object": list(shapes.OUTLINES)}


def _time_first_screen(folder: Path) -> Timing:
    """Start the labelling server `czsl review` in `folder`, and time it until it offers photos.

    The server is polled until it returns its first screen of photos to label, and is then stopped.
    `folder` holds photos/ and names.yaml, and no features should be cached yet. Memory is not
    measured.
    """
    command = ["-m", "czsl", "review", BACKBONE, "photos", "--names=names.yaml"]
    body = json.dumps({"held": [], "skipped": [], "only": ""})
    started = time.monotonic()
    with subprocess.Popen(
        [sys.executable, *command], cwd=folder, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            [port] = re.findall(r":(\d+)/", process.stdout.readline() if process.stdout else "")
            connection = http.client.HTTPConnection(server.HOST, int(port))
            while True:
                connection.request("POST", "/round", body, {"Content-Type": "application/json"})
                if json.load(connection.getresponse())["screens"]:
                    return Timing(time.monotonic() - started, math.nan, math.nan)
                time.sleep(0.3)
        finally:
            process.terminate()


def _suggest_at_random(suggestions: Suggestions, *_: object) -> None:
    """Fill `suggestions` with random label rankings and margins, and mark it as finished.

    This stands in for `Suggestions.compute`, which would encode photos for hours. The time to
    choose which photos to show for review does not depend on which labels are suggested.
    """
    rng = np.random.default_rng(0)
    name_count = min(TOP_K, *map(len, NAMES.values()))
    suggestions.ranked[..., :name_count] = rng.random((PHOTOS, 2, name_count)).argsort()
    suggestions.margins[:] = rng.random((PHOTOS, 2))
    suggestions.finished = True


def _time_later_screen(folder: Path, run: Runtime) -> Timing:
    """Time how long `czsl review` takes to save a screen of labels and choose the next photos.

    The session is on the photos in `folder`, with random suggested labels and 5,000 photos already
    labelled.
    """
    predictor = Predictor.open(BACKBONE, "cpu", "device", ZeroShotNames.read(NAMES))
    with mock.patch.object(Suggestions, "compute", _suggest_at_random):
        session = ReviewSession(predictor, folder / "photos", Columns())
    earlier_decisions = [
        CellChange(image, column, "", names[0])
        for image in session.images[:DECIDED]
        for column, names in NAMES.items()
    ]
    session.save(earlier_decisions)
    screens = session.next_round([], [], "")["screens"]

    def confirm() -> None:
        """Save the top suggested label of each photo on the first screen, and fetch new screens."""
        column = screens[0]["column"]
        cards = screens[0]["cards"]
        session.save([CellChange(card["image"], column, "", card["ranked"][0]) for card in cards])
        screens[:] = session.next_round([], [], "")["screens"]

    return measure(run, confirm, repeats=9)[0]


def review(_size: Size, run: Runtime) -> None:
    """Print how long the labelling tool `czsl review` takes to show its first and a later screen.

    It runs on a temporary folder of 50,000 noise images.
    """
    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ, CZSL_STORE=name):
        folder = Path(name)
        (folder / "names.yaml").write_text(json.dumps(NAMES))
        (folder / "photos").mkdir()
        for number in range(PHOTOS):
            growth.noise(number).save(folder / f"photos/{number}.jpg")
        first = _time_first_screen(folder)
        later = _time_later_screen(folder, run)
    show(f"`czsl review` of {PHOTOS:,} photos, a later screen", later, "the first", first)
