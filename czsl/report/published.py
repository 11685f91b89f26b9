"""The figures in the papers' tables. They are on test, with CLIP ViT-L/14 where they use CLIP."""

import csv
from pathlib import Path
from typing import NamedTuple

from czsl.evaluation.metrics import HEADLINE

FILE = Path(__file__).with_name("published.csv")


class Published(NamedTuple):
    source: str
    dataset: str
    method: str  # czsl's name, if it has the method
    variant: str
    tuning: str
    worlds: dict[str, dict[str, float]]


def rows() -> list[Published]:
    found: dict[tuple[str, ...], Published] = {}
    for line in csv.DictReader(FILE.read_text(encoding="utf-8").splitlines()):
        key = tuple(line[field] for field in Published._fields[:-1])
        row = found.setdefault(key, Published._make([*key, {}]))
        row.worlds[line["world"]] = {name: float(line[name]) for name in HEADLINE}
    return list(found.values())


def by_method(dataset: str) -> dict[str, dict[str, Published]]:
    """Each method's main result in each world, from the first table that has it."""
    methods: dict[str, dict[str, Published]] = {}
    for row in rows():
        if row.dataset == dataset and not row.variant:
            methods[row.method] = dict.fromkeys(row.worlds, row) | methods.get(row.method, {})
    return methods
