"""The data that explorer.js shows: every pair, every test answer, and as many photos as fit."""

from typing import Any

import numpy as np
import pandas as pd

from czsl.report.findings import Findings
from czsl.report.text import visible

FEW = 10  # photos, under which a figure is marked


def data(findings: Findings, training_images: list[int]) -> dict[str, Any]:
    """A pair is its index among all A×O. `training_images` counts those of each seen pair."""
    vocabulary = findings.vocabulary

    def alike(name: str, world: str) -> list[int]:
        leads = (findings.lead(name, other, world) for other in findings.answers)
        return [index for index, lead in enumerate(leads) if lead.may_be_zero]

    return {
        "few": FEW,
        "attributes": list(map(visible, vocabulary.attributes)),
        "objects": list(map(visible, vocabulary.objects)),
        "seen": vocabulary.index(vocabulary.seen).tolist(),
        "trainingImages": training_images,
        "images": list(map(visible, findings.images)),
        "labels": findings.truth.tolist(),
        "models": [
            {"name": visible(name), "alike": {world: alike(name, world) for world in worlds}}
            | {world: own.tolist() for world, own in worlds.items()}
            for name, worlds in findings.answers.items()
        ],
    }


def photos(findings: Findings, thumbnails: dict[str, str], room: int) -> dict[int, str]:
    """By the index of the test image, in at most `room` bytes.

    Each of the first model's kinds of answer gets a photo before any gets a second, mistakes first.
    """
    first = next(iter(findings.answers))
    table = pd.DataFrame(
        {
            "photo": map(thumbnails.get, findings.images),
            "truth": findings.truth,
            "answer": findings.answers[first]["open"],
            "right": findings.right(first),
        }
    ).dropna()
    kinds = table.groupby(["truth", "answer"])
    table = table.assign(turn=kinds.cumcount(), rarity=-kinds.photo.transform("size"))
    ordered = table.sort_values(["turn", "right", "rarity"], kind="stable").photo
    sizes = np.cumsum([len(photo) + len('"1234567":"",') for photo in ordered])
    return ordered[sizes <= room].to_dict()
