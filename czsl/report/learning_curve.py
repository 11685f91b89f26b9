"""A study's AUC against the number of training photos a pair."""

from collections import defaultdict
from dataclasses import replace

from matplotlib.figure import Figure

from czsl.data.vocabulary import WORLDS
from czsl.report import figures
from czsl.report.tables import ResultRow, variant

KEY = "photos_per_pair"
MARKERS = "osD^vP*Xph"


def draw(rows: list[ResultRow], split: str) -> Figure:
    """A line for each method, with the range of its seeds."""
    sizes = [*sorted({row.params[KEY] for row in rows} - {"all"}), "all"]
    others = [replace(row, params=row.params | {KEY: None}) for row in rows]
    differing = [key for key in rows[0].setting if len({row.setting[key] for row in rows}) > 1]
    lines: dict[str, dict[int, ResultRow]] = defaultdict(dict)
    for row, other in zip(rows, others, strict=True):
        names = [
            *(row.setting[key] for key in differing if key != "method"),
            variant(other, others),
        ]
        label = ", ".join([row.setting["method"], *filter(None, names)])
        lines[label][sizes.index(row.params[KEY])] = row

    figure = Figure((10, 4.4))
    for axes, world in zip(figure.subplots(1, 2, sharey=True), WORLDS, strict=True):
        for index, (label, line) in enumerate(lines.items()):
            places, colour = sorted(line), figures.colour(index)
            aucs = [line[place].values(split, world, "auc") for place in places]
            marker = MARKERS[index % len(MARKERS)]
            axes.plot(places, [a.mean() for a in aucs], color=colour, marker=marker, label=label)
            low, high = [a.min() for a in aucs], [a.max() for a in aucs]
            axes.fill_between(places, low, high, color=colour, alpha=0.2, linewidth=0)
        axes.set_xticks(range(len(sizes)), list(map(str, sizes)))
        axes.set(title=f"{world.capitalize()} world", xlabel="Training photos a pair, at most")
        axes.grid(alpha=0.25)
    figure.axes[0].set(ylabel=f"AUC on {split}", ylim=0)
    figure.axes[0].legend(loc="lower right")
    figure.suptitle("The mean over seeds, and their range")
    return figure
