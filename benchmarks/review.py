"""How long a person waits for `czsl review` on a large folder. It needs SigLIP."""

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
from czsl.curation.review.annotation_store import Change
from czsl.curation.review.session import Session
from czsl.curation.review.suggestions import RANKED, Suggestions
from czsl.data.sources import shapes
from czsl.serving.predictor import Predictor
from czsl.serving.zero_shot import Names

PHOTOS, DECIDED, BACKBONE = 50_000, 5_000, "siglip-b-16"
NAMES = {"attribute": list(shapes.ATTRIBUTES), "object": list(shapes.OUTLINES)}


def _first_screen(folder: Path) -> Timing:
    """From the command's start, with nothing in the store."""
    command = ["-m", "czsl", "review", BACKBONE, "photos", "--names=names.yaml"]
    wanted, started = json.dumps({"held": [], "skipped": [], "only": ""}), time.monotonic()
    with subprocess.Popen(
        [sys.executable, *command], cwd=folder, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            [port] = re.findall(r":(\d+)/", process.stdout.readline() if process.stdout else "")
            page = http.client.HTTPConnection(server.HOST, int(port))
            while True:
                page.request("POST", "/round", wanted, {"Content-Type": "application/json"})
                if json.load(page.getresponse())["screens"]:
                    return Timing(time.monotonic() - started, math.nan, math.nan)
                time.sleep(0.3)
        finally:
            process.terminate()


def _at_random(suggestions: Suggestions, *_: object) -> None:
    """In place of hours of encoding. The page's work does not depend on what is suggested."""
    rng, kept = np.random.default_rng(0), min(RANKED, *map(len, NAMES.values()))
    suggestions.ranked[..., :kept] = rng.random((PHOTOS, 2, kept)).argsort()
    suggestions.leads[:], suggestions.finished = rng.random((PHOTOS, 2)), True


def _next_screen(folder: Path, run: Runtime) -> Timing:
    """Saving a screenful, and choosing the next."""
    predictor = Predictor.open(BACKBONE, "cpu", "device", Names.read(NAMES))
    with mock.patch.object(Suggestions, "work", _at_random):
        session = Session(predictor, folder / "photos", Columns())
    first = {column: names[0] for column, names in NAMES.items()}
    session.save([Change(i, c, "", first[c]) for i in session.images[:DECIDED] for c in first])
    screens = session.next_round([], [], "")["screens"]

    def confirm() -> None:
        column, cards = screens[0]["column"], screens[0]["cards"]
        session.save([Change(card["image"], column, "", card["ranked"][0]) for card in cards])
        screens[:] = session.next_round([], [], "")["screens"]

    return measure(run, confirm, repeats=9)[0]


def review(_size: Size, run: Runtime) -> None:
    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ, CZSL_STORE=name):
        (folder := Path(name)).joinpath("names.yaml").write_text(json.dumps(NAMES))
        (folder / "photos").mkdir()
        for number in range(PHOTOS):
            growth.noise(number).save(folder / f"photos/{number}.jpg")
        first, following = _first_screen(folder), _next_screen(folder, run)
    show(f"`czsl review` of {PHOTOS:,} photos, a later screen", following, "the first", first)
