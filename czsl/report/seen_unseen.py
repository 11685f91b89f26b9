"""Extract the seen-unseen curves from the results, and output them as CSV, PNG or SVG charts.

A bias is added to the score of every unseen pair. Sweeping it trades accuracy on seen pairs for
accuracy on unseen ones, which traces one curve for each method in each world.
"""

import textwrap
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from czsl.data.vocabulary import WORLDS
from czsl.formats.spreadsheets import to_csv
from czsl.report import charts, figures
from czsl.report.text import escape_invisible, one_decimal

# The titles of the x and y axes. The PNG uses the papers' terms. The HTML report is also read by
# people who do not know those.
PNG_AXIS_TITLES = "Unseen accuracy (%)", "Seen accuracy (%)"
REPORT_AXIS_TITLES = "Right on unseen pairs, %", "Right on seen pairs, %"


@dataclass(frozen=True)
class SeenUnseenCurve:
    """One method's test accuracies on seen and unseen pairs in one world, as the bias varies."""

    method: str
    label: str  # the method with its tuning mode and its AUC, for a legend
    style: int  # an index into the palette, the same for a method in both worlds
    columns: dict[str, list[float]]  # a value for each bias, under "seen", "unseen" and so on

    @property
    def points(self) -> list[charts.Point]:
        """Return the points to draw: x is the unseen accuracy and y the seen one, in percent."""
        return list(zip(self.columns["unseen"], self.columns["seen"], strict=True))


CurvesByWorld = dict[str, list[SeenUnseenCurve]]


def from_results(results: dict[str, dict[str, Any]]) -> CurvesByWorld:
    """Return each method's test curve of seen-pair against unseen-pair accuracy.

    `results` has each method's results.json, in the order that decides the curves' order and
    colours. They are keyed by "closed" (the data set's pairs are the candidates) and "open" (all
    pairs are).
    """
    curves: CurvesByWorld = {world: [] for world in WORLDS}
    for style, (method, result) in enumerate(results.items()):
        for world in WORLDS:
            auc = result["metrics"]["test"][world]["auc"]
            label = f"{method} ({result['settings']['tuning']}), AUC {one_decimal(auc)}"
            columns = result["curves"]["test"][world]
            curves[world].append(SeenUnseenCurve(method, label, style, columns))
    return curves


def as_csv(curves: list[SeenUnseenCurve]) -> str:
    """Return curves of seen against unseen accuracy as CSV for `dvc plots`, a row per point.

    The column `point` keeps the points' order, since a curve can pass one x several times.
    """
    tables = [
        pd.DataFrame({"method": curve.method, **curve.columns}).rename_axis("point")
        for curve in curves
    ]
    return to_csv(pd.concat(tables).reset_index().round(2))


def as_figure(curves: CurvesByWorld, dataset_name: str, backbone_name: str) -> Figure:
    """Return a matplotlib plot of each method's seen-pair against unseen-pair test accuracy.

    One panel is for the closed world (the data set's pairs are the candidates) and one for the open
    world (all pairs are).
    """
    figure = Figure((10, 4.6 + 0.1 * len(curves["open"])))
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, world in zip(panels, WORLDS, strict=True):
        for curve in curves[world]:
            xs = [x for x, _ in curve.points]
            ys = [y for _, y in curve.points]
            colour = figures.colour(curve.style)
            axes.plot(xs, ys, ".-", color=colour, label=curve.label, markersize=4)
        axes.set_title(f"{world.capitalize()} world")
        axes.set(xlabel=PNG_AXIS_TITLES[0], ylabel=PNG_AXIS_TITLES[1])
        axes.grid(alpha=0.25)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2)
    panels[-1].set(xlim=0, ylim=0)
    title = f"Test split of {escape_invisible(dataset_name)}, on {backbone_name}"
    figure.suptitle(textwrap.fill(title, 110))
    return figure


def as_charts(
    curves: CurvesByWorld, saved_accuracies: dict[str, dict[str, dict[str, Any]]]
) -> dict[str, charts.Chart]:
    """Return the HTML report's two charts of seen against unseen accuracy, on the same scale.

    They are keyed by world: "closed" (the data set's pairs are the candidates) or "open" (all pairs
    are). `saved_accuracies[world][method]` has the "seen" and "unseen" accuracy of the saved model,
    which is highlighted as one point.
    """
    lines: dict[str, list[charts.ChartLine]] = {world: [] for world in WORLDS}
    all_points: list[charts.Point] = [(0, 0)]
    for world in WORLDS:
        for curve in curves[world]:
            accuracies = saved_accuracies[world][curve.method]
            saved_point = accuracies["unseen"], accuracies["seen"]
            line = charts.ChartLine(curve.method, curve.style, curve.points, [saved_point])
            lines[world].append(line)
            all_points += [*curve.points, saved_point]
    return {world: charts.lay_out(lines[world], REPORT_AXIS_TITLES, all_points) for world in WORLDS}
