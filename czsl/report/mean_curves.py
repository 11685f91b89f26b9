"""Plot a study's curves of seen against unseen accuracy, as their mean and spread over seeds."""

import numpy as np
from matplotlib.figure import Figure

from czsl.data.vocabulary import WORLDS
from czsl.report import figures
from czsl.report.seen_unseen import PNG_AXIS_TITLES
from czsl.report.tables import ResultRow

POINTS = 101


def mean_curve(curves: list[dict[str, list[float]]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return unseen accuracies, and the mean and standard deviation of the seen accuracy at each.

    The seeds' curves end at different unseen accuracies. So they are matched by the share of their
    own width, and the mean curve ends at the mean of their ends.
    """
    shares = np.linspace(0, 1, POINTS)
    ends = [curve["unseen"][-1] for curve in curves]
    seen = np.array(
        [
            np.interp(shares * end, curve["unseen"], curve["seen"])
            for curve, end in zip(curves, ends, strict=True)
        ]
    )
    return shares * np.mean(ends), seen.mean(0), seen.std(0, ddof=len(curves) > 1)


def draw(rows: list[ResultRow]) -> Figure:
    """Return a plot with a panel for each data set and world, and a line for each row.

    A band shows the standard deviation of the seen accuracy, and a bar on the axis that of the best
    unseen accuracy.
    """
    datasets = list(dict.fromkeys(row.setting["data"] for row in rows))
    labels = [", ".join([row.setting["method"], *row.experiments]) for row in rows]
    styles = list(dict.fromkeys(labels))
    figure = Figure((8, 3.4 * len(datasets) + 0.1 * len(styles)))
    panels = figure.subplots(len(datasets), 2, sharex="row", sharey="row", squeeze=False)
    for row, label in zip(rows, labels, strict=True):
        colour = figures.colour(styles.index(label))
        dashes = ("-", "--", ":")[styles.index(label) // len(figures.COLOURS) % 3]
        for axes, world in zip(panels[datasets.index(row.setting["data"])], WORLDS, strict=True):
            curves = [worlds[world] for worlds in row.curves.values() if worlds[world]["seen"]]
            if curves:
                unseen, seen, spread = mean_curve(curves)
                axes.plot(unseen, seen, dashes, color=colour, label=label)
                axes.fill_between(
                    unseen, seen - spread, seen + spread, color=colour, alpha=0.2, lw=0
                )
                reach = np.std([curve["unseen"][-1] for curve in curves], ddof=len(curves) > 1)
                ends = unseen[-1] - reach, unseen[-1] + reach
                axes.hlines(0, *ends, color=colour, alpha=0.5, lw=5, clip_on=False)
            axes.set_title(f"{row.setting['data'].partition(' (')[0]}, {world} world")
    for axes in panels.flat:
        axes.set(xlabel=PNG_AXIS_TITLES[0], ylabel=PNG_AXIS_TITLES[1], xlim=0, ylim=0)
        axes.grid(alpha=0.25)
    figures.add_legend_below(figure)
    return figure
