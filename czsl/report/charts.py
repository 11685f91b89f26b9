"""Lay out the HTML report's line charts, for a narrow screen. parts.html.j2 draws them as SVG.

Inline SVG takes its colours from the page's style sheet. It therefore follows the light or dark
theme, which a PNG could not.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from czsl.data.vocabulary import KINDS
from czsl.evaluation.metrics import best_epoch, validation_score

Point = tuple[float, float]
LEFT, RIGHT, TOP, BOTTOM = 46, 326, 12, 206  # the plot area's edges, in an SVG of 340 × 250
MARKERS_PER_LINE = 4


@dataclass
class ChartLine:
    """One line of a chart. Its points are data values until `lay_out` makes them coordinates."""

    name: str
    style: int  # an index that chooses its colour, dashes and marker shape
    points: list[Point]
    highlighted: list[Point] = field(default_factory=list)  # points with a large marker
    tooltips: dict[Point, str] = field(default_factory=dict)  # the text shown on hover

    @property
    def marker_points(self) -> list[Point]:
        """Return the few points that get a small marker, staggered from one line to the next."""
        step = max(1, len(self.points) // MARKERS_PER_LINE)
        return self.points[self.style % step :: step]


class ChartAxis(NamedTuple):
    """The title and the ticks of one axis of a chart."""

    title: str
    ticks: dict[str, float]  # each tick's SVG coordinate, by its label


class Chart(NamedTuple):
    """A line chart in SVG coordinates, ready for the template to draw."""

    x: ChartAxis
    y: ChartAxis
    lines: list[ChartLine]


class _AxisScale:
    """A linear map from data values to SVG coordinates, which begins and ends at round ticks."""

    def __init__(self, values: np.ndarray, start: float, end: float) -> None:
        """Choose ticks that cover `values`, to be spread between the two coordinates."""
        locator = MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=2)
        self._ticks = locator.tick_values(values.min(), max(values.max(), values.min() + 0.5))
        self._coordinate_range = start, end

    def coordinate(self, value: float) -> float:
        """Return the SVG coordinate of a data value."""
        value_range = self._ticks[0], self._ticks[-1]
        return round(float(np.interp(value, value_range, self._coordinate_range)), 1)

    def axis(self, title: str) -> ChartAxis:
        """Return an axis with this title and the scale's ticks."""
        # Adding zero turns -0.0 into 0.0, which is printed without a sign.
        return ChartAxis(title, {f"{tick + 0:g}": self.coordinate(tick) for tick in self._ticks})


def lay_out(
    lines: list[ChartLine], axis_titles: tuple[str, str], also_cover: Sequence[Point] = ()
) -> Chart:
    """Return a chart of the lines, with ticks, tooltips and every point in SVG coordinates.

    The axes cover all points of the lines, and those in `also_cover`.
    """
    x_title, y_title = axis_titles
    line_points = [point for line in lines for point in line.points + line.highlighted]
    x_values, y_values = np.array([*also_cover, *line_points]).T
    x_scale = _AxisScale(x_values, LEFT, RIGHT)
    y_scale = _AxisScale(y_values, BOTTOM, TOP)

    def to_svg(point: Point) -> Point:
        """Return the SVG coordinates of a data point."""
        return x_scale.coordinate(point[0]), y_scale.coordinate(point[1])

    svg_lines = []
    for line in lines:
        tooltips = {}
        for x, y in line.points + line.highlighted:
            y_decimals = 2 if y < 5 else 1
            tooltips[to_svg((x, y))] = (
                f"{line.name}. {x_title}: {round(x, 1):g}. {y_title}: {round(y, y_decimals):g}"
            )
        points = [to_svg(point) for point in line.points]
        highlighted = [to_svg(point) for point in line.highlighted]
        svg_lines.append(ChartLine(line.name, line.style, points, highlighted, tooltips))
    return Chart(x_scale.axis(x_title), y_scale.axis(y_title), svg_lines)


def acceptance_chart(acceptance: dict[str, Any], target_precision: str) -> Chart:
    """Return a chart of precision against the share of photos above a confidence threshold.

    `acceptance` is that key of a results.json. There is a line each for pairs, attributes and
    objects, on which the threshold for `target_precision`, such as "0.95", is highlighted.
    """

    def to_points(entries: list[dict[str, Any]]) -> list[Point]:
        """Return (% of photos accepted, precision) for each threshold that accepts any photo."""
        return [(entry["accepted"], entry["precision"]) for entry in entries if entry["images"]]

    lines = []
    for style, kind in enumerate(KINDS):
        points = to_points(acceptance[kind]["curve"])
        highlighted = to_points([acceptance[kind]["asked"][target_precision]])
        lines.append(ChartLine(f"{kind}s", style, points, highlighted))
    return lay_out(lines, ("Photos accepted, %", "Precision, %"), [(0, 100), (100, 90)])


def training_charts(results: dict[str, Any]) -> dict[str, Chart]:
    """Return charts of the validation score ("auc") and the training loss ("loss") by epoch.

    `results` has each method's results.json. Each line's best epoch is highlighted. Methods that
    take no training steps are left out, and the dict is empty if none takes any.
    """
    loss_lines = []
    score_lines = []
    for style, (method, result) in enumerate(results.items()):
        epochs = result["training"]
        if not epochs:
            continue
        best_index = best_epoch(epochs)["epoch"] - 1
        losses = [(entry["epoch"], sum(entry["losses"].values())) for entry in epochs]
        scores = [(entry["epoch"], validation_score(entry)) for entry in epochs]
        loss_lines.append(ChartLine(method, style, losses, [losses[best_index]]))
        score_lines.append(ChartLine(method, style, scores, [scores[best_index]]))
    if not loss_lines:
        return {}
    # All methods share the validation split, which has no AUC if it has no unseen pair.
    last_result = list(results.values())[-1]
    has_auc = last_result["metrics"]["val"]["closed"]["auc"] is not None
    score_title = "Validation AUC" if has_auc else "Validation accuracy"
    _, first_score = score_lines[0].points[0]
    return {
        "auc": lay_out(score_lines, ("Epoch", score_title), [(0, first_score)]),
        "loss": lay_out(loss_lines, ("Epoch", "Training loss"), [(0, 0)]),
    }
