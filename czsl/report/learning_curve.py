"""Plot a study's AUC against the number of training photos per pair."""

from collections import defaultdict
from dataclasses import replace

from matplotlib.figure import Figure

from czsl.data.vocabulary import WORLDS
from czsl.report import figures
from czsl.report.tables import ResultRow, variant

SIZE_PARAM = "photos_per_pair"
MARKERS = "osD^vP*Xph"


def draw(rows: list[ResultRow], split: str) -> Figure:
    """Return a plot of the AUC on `split` against the number of training photos per pair.

    One panel is for the closed world (the data set's pairs are the candidates) and one for the open
    world (all pairs are). Each method has a line for its mean over seeds, and a band from its worst
    to its best seed.
    """
    sizes = [*sorted({row.params[SIZE_PARAM] for row in rows} - {"all"}), "all"]
    lines = _group_into_lines(rows, sizes)

    figure = Figure((10, 4.4))
    for axes, world in zip(figure.subplots(1, 2, sharey=True), WORLDS, strict=True):
        for index, (label, row_by_position) in enumerate(lines.items()):
            colour = figures.colour(index)
            marker = MARKERS[index % len(MARKERS)]
            positions = sorted(row_by_position)
            seed_aucs = [row_by_position[x].values(split, world, "auc") for x in positions]
            means = [aucs.mean() for aucs in seed_aucs]
            lowest = [aucs.min() for aucs in seed_aucs]
            highest = [aucs.max() for aucs in seed_aucs]
            axes.plot(positions, means, color=colour, marker=marker, label=label)
            axes.fill_between(positions, lowest, highest, color=colour, alpha=0.2, linewidth=0)
        axes.set_xticks(range(len(sizes)), list(map(str, sizes)))
        axes.set(title=f"{world.capitalize()} world", xlabel="Training photos a pair, at most")
        axes.grid(alpha=0.25)
    figure.axes[0].set(ylabel=f"AUC on {split}", ylim=0)
    figures.add_legend_below(figure)
    figure.suptitle("The mean over seeds, and their range")
    return figure


def _group_into_lines(
    rows: list[ResultRow], sizes: list[int | str]
) -> dict[str, dict[int, ResultRow]]:
    """Group the rows that differ only in their photos per pair, under a label for the legend.

    Within a group, a row's key is the index of its photos per pair in `sizes`.
    """
    rows_without_size = [replace(row, params=row.params | {SIZE_PARAM: None}) for row in rows]
    differing_keys = [
        key
        for key in rows[0].setting
        if key != "method" and len({row.setting[key] for row in rows}) > 1
    ]
    lines: dict[str, dict[int, ResultRow]] = defaultdict(dict)
    for row, row_without_size in zip(rows, rows_without_size, strict=True):
        details = [row.setting[key] for key in differing_keys]
        details.append(variant(row_without_size, rows_without_size))
        label = ", ".join([row.setting["method"], *filter(None, details)])
        lines[label][sizes.index(row.params[SIZE_PARAM])] = row
    return lines
