"""The figures in the papers' tables. They are on test, with CLIP ViT-L/14 where they use CLIP."""

import csv
from pathlib import Path
from typing import NamedTuple

from czsl.config import method_files
from czsl.evaluation.metrics import HEADLINE

FILE = Path(__file__).with_name("published.csv")
WITHOUT_CLIP = "without CLIP"  # as a variant, which is no ablation
MAIN_RESULTS = "main results"  # as a source: each of czsl's methods, from whichever table has it


class Published(NamedTuple):
    """One row of a paper's table."""

    source: str
    dataset: str
    method: str  # czsl's name, if it has the method
    variant: str
    tuning: str
    worlds: dict[str, dict[str, float]]

    @property
    def backbone(self) -> str:
        """Return czsl's name for the row's backbone, or say that it is no CLIP."""
        return "not on CLIP" if self.variant == WITHOUT_CLIP else "clip-vit-l-14"


def rows() -> list[Published]:
    """Return the results that papers have published, read from the bundled published.csv.

    Each row has its metrics for the closed-world setting, the open-world one, or both.
    """
    by_key: dict[tuple[str, ...], Published] = {}
    for line in csv.DictReader(FILE.read_text(encoding="utf-8").splitlines()):
        key = tuple(line[field] for field in Published._fields[:-1])
        row = by_key.setdefault(key, Published._make([*key, {}]))
        row.worlds[line["world"]] = {name: float(line[name]) for name in HEADLINE}
    return list(by_key.values())


def sources() -> list[str]:
    """Return the names of the papers' result tables that czsl has, and "main results"."""
    return [*sorted({row.source for row in rows()}), MAIN_RESULTS]


def table(source: str, dataset: str) -> list[Published]:
    """Return the published results on `dataset` from the paper's table that `source` names.

    "main results" gives one row for each method that czsl has, from whichever tables list it.
    """
    if source != MAIN_RESULTS:
        return [row for row in rows() if (row.source, row.dataset) == (source, dataset)]
    main = []
    for method, by_world in by_method(dataset).items():
        if method in method_files.names():
            names = " and ".join(dict.fromkeys(row.source for row in by_world.values()))
            worlds = {world: row.worlds[world] for world, row in by_world.items()}
            main.append(next(iter(by_world.values()))._replace(source=names, worlds=worlds))
    return main


def by_method(dataset: str) -> dict[str, dict[str, Published]]:
    """Return the papers' main results on `dataset`, as {method: {"closed" or "open": row}}.

    The inner key says whether the data set's pairs or all pairs were the candidates. Ablations are
    left out, and of several tables with the same result, the first is taken.
    """
    methods: dict[str, dict[str, Published]] = {}
    for row in rows():
        if row.dataset == dataset and row.variant in ("", WITHOUT_CLIP):
            methods[row.method] = dict.fromkeys(row.worlds, row) | methods.get(row.method, {})
    return methods
