"""The report's charts, laid out for a narrow screen. parts.html.j2 draws them as inline SVG.

They take their colours from the page's style, and so follow its theme, which a picture could not.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from czsl.data.vocabulary import KINDS
from czsl.evaluation.metrics import best_epoch, validation_score

Point = tuple[float, float]
LEFT, RIGHT, TOP, BOTTOM = 46, 326, 12, 206  # of the plot, in a picture of 340 × 250
MARKS_A_LINE = 4


@dataclass
class Line:
    name: str
    style: int  # of its colour, dashes and marks
    points: list[Point]
    chosen: list[Point] = field(default_factory=list)  # drawn large
    values: dict[Point, str] = field(default_factory=dict)  # of its points, shown on hover

    @property
    def marks(self) -> list[Point]:
        """A few of its points, at other places than those of the next line."""
        step = max(1, len(self.points) // MARKS_A_LINE)
        return self.points[self.style % step :: step]


class Axis(NamedTuple):
    title: str
    ticks: dict[str, float]  # their places, by their labels


class Chart(NamedTuple):
    x: Axis
    y: Axis
    lines: list[Line]  # in the picture's coordinates


def chart(lines: list[Line], titles: tuple[str, str], within: Sequence[Point] = ()) -> Chart:
    """The axes cover all points, and those `within`."""
    every = np.array([*within, *(point for line in lines for point in line.points + line.chosen)])
    locator = MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=2)
    ticks = [locator.tick_values(own.min(), max(own.max(), own.min() + 0.5)) for own in every.T]
    sides = list(zip(ticks, [(LEFT, RIGHT), (BOTTOM, TOP)], strict=True))

    def place(value: float, side: int) -> float:
        own, ends = sides[side]
        return round(float(np.interp(value, (own[0], own[-1]), ends)), 1)

    def placed(points: list[Point]) -> list[Point]:
        return [(place(x, 0), place(y, 1)) for x, y in points]

    x, y = (Axis(titles[i], {f"{t + 0:g}": place(t, i) for t in ticks[i]}) for i in range(2))

    def drawn(line: Line) -> Line:
        own = line.points + line.chosen
        texts = (
            f"{line.name}. {titles[0]}: {round(x, 1):g}. "
            f"{titles[1]}: {round(y, 2 if y < 5 else 1):g}"
            for x, y in own
        )
        values = dict(zip(placed(own), texts, strict=True))
        return Line(line.name, line.style, placed(line.points), placed(line.chosen), values)

    return Chart(x, y, list(map(drawn, lines)))


def seen_unseen(results: dict[str, Any], saved: dict[str, dict[str, Any]]) -> dict[str, Chart]:
    """For each world, on one scale."""
    worlds: dict[str, list[Line]] = {world: [] for world in saved}
    for world, lines in worlds.items():
        for style, (method, result) in enumerate(results.items()):
            curve, own = result["curves"]["test"][world], saved[world][method]
            points = list(zip(curve["unseen"], curve["seen"], strict=True))
            lines.append(Line(method, style, points, [(own["unseen"], own["seen"])]))
    every = [p for lines in worlds.values() for line in lines for p in line.points + line.chosen]
    titles = "Right on unseen pairs, %", "Right on seen pairs, %"
    return {world: chart(lines, titles, [(0, 0), *every]) for world, lines in worlds.items()}


def acceptance(measured: dict[str, Any], asked: str) -> Chart:
    """The large marks are the thresholds for the precision `asked`."""

    def points(entries: list[dict[str, Any]]) -> list[Point]:
        return [(entry["accepted"], entry["precision"]) for entry in entries if entry["images"]]

    lines = [
        Line(
            f"{kind}s", i, points(measured[kind]["curve"]), points([measured[kind]["asked"][asked]])
        )
        for i, kind in enumerate(KINDS)
    ]
    return chart(lines, ("Photos accepted, %", "Precision, %"), [(0, 100), (100, 90)])


def training(results: dict[str, Any]) -> dict[str, Chart]:
    """Of the methods that take steps, if any does."""
    losses, aucs = [], []
    for style, (method, result) in enumerate(results.items()):
        if curve := result["training"]:
            kept = best_epoch(curve)["epoch"] - 1
            loss = [(entry["epoch"], sum(entry["losses"].values())) for entry in curve]
            auc = [(entry["epoch"], validation_score(entry)) for entry in curve]
            losses.append(Line(method, style, loss, [loss[kept]]))
            aucs.append(Line(method, style, auc, [auc[kept]]))
    if not losses:
        return {}
    title = (
        "Validation accuracy"
        if result["metrics"]["val"]["closed"]["auc"] is None
        else "Validation AUC"
    )
    return {
        "auc": chart(aucs, ("Epoch", title), [(0, aucs[0].points[0][1])]),
        "loss": chart(losses, ("Epoch", "Training loss"), [(0, 0)]),
    }
