"""Set the style of all matplotlib figures, draw CoFAD's clusters, and save figures."""

import io
import math
import textwrap
import warnings
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from czsl.data.vocabulary import Vocabulary
from czsl.errors import pluralize
from czsl.formats.artifacts import atomic_write
from czsl.graph.clustering import eigen_gap, spectrum
from czsl.report.text import escape_invisible

mpl.rcParams.update(
    {
        "text.parse_math": False,  # a user's label with dollar signs is drawn as it is
        "font.size": 9,
        "pdf.fonttype": 42,  # since many venues refuse Type 3 fonts
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "figure.constrained_layout.use": True,
    }
)
# Okabe and Ito's colours, which readers with colour blindness can tell apart, and four more.
COLOURS = [
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9",
    "#F0E442", "#555555", "#882255", "#999933", "#332288", "#AAAAAA",
]  # fmt: skip
MAX_MEMBERS_SHOWN = 14  # of each cluster


def colour(index: int) -> str:
    """Return the palette's colour at this index, starting over when the palette is used up."""
    return COLOURS[index % len(COLOURS)]


def add_legend_below(figure: Figure) -> None:
    """Add one legend for the lines of all panels, below them, where it covers no curve."""
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    columns = max(1, min(4, 110 // (max(map(len, lines), default=0) + 8)))
    labels = [textwrap.fill(label, 90) for label in lines]
    figure.legend(lines.values(), labels, loc="outside lower center", ncols=columns)


def to_bytes(figure: Figure, kind: str) -> bytes:
    """Return the figure as a "png" or "pdf" file, with no warning of missing letters."""
    file = io.BytesIO()
    undated = {"Software": None} if kind == "png" else {"CreationDate": None}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=kind, dpi=110, metadata=undated)
    return file.getvalue()


def save(figure: Figure, path: Path) -> None:
    """Write the figure atomically, in the format that the path's suffix names."""
    with atomic_write(path) as partial:
        partial.write_bytes(to_bytes(figure, path.suffix[1:]))


def draw_clusters(clusters: dict[str, np.ndarray], vocabulary: Vocabulary) -> Figure:
    """Return a figure of CoFAD's clusters: a panel for each, and the graph with its eigenvalues.

    `clusters` has the arrays of the `clusters` stage. At most as many clusters are drawn as the
    palette has colours.
    """
    cluster_count = clusters["memberships"].shape[1]
    shown_count = min(cluster_count, len(COLOURS))
    row_count = math.ceil((shown_count + 2) / 3)
    figure = Figure((10, 0.4 + 2.7 * row_count))
    for cluster in range(shown_count):
        _draw_members(figure.add_subplot(row_count, 3, cluster + 1), clusters, cluster, vocabulary)
    _draw_graph(figure.add_subplot(row_count, 3, shown_count + 1), clusters, vocabulary)
    _draw_eigenvalues(figure.add_subplot(row_count, 3, shown_count + 2), clusters)
    figure.supxlabel(textwrap.fill(describe_gap(clusters, vocabulary), 150), fontsize=9)
    remark = f" (the first {shown_count} of {cluster_count})" if shown_count < cluster_count else ""
    figure.suptitle(f"CoFAD's clusters{remark}: one colour a cluster, attributes in italics")
    return figure


def draw_graph(clusters: dict[str, np.ndarray], vocabulary: Vocabulary) -> Figure:
    """Return a figure of the weights of CoFAD's graph alone."""
    figure = Figure((5.5, 4.5))
    _draw_graph(figure.add_subplot(), clusters, vocabulary)
    return figure


def describe_gap(clusters: dict[str, np.ndarray], vocabulary: Vocabulary) -> str:
    """Return sentences on the graph's eigen-gap, beside that of the seen pairs' graph."""
    seen = vocabulary.grid("train")
    gap, unseen_weights = eigen_gap(clusters), clusters["weights"][~seen]
    if not unseen_weights.any():
        return f"The graph has only the seen pairs, and its eigen-gap is {gap:.4f}."
    plain_gap = eigen_gap(clusters | {"eigenvalues": spectrum(seen)[0]})
    text = (
        f"Every unseen pair weighs between {unseen_weights.min():.2f} and "
        f"{unseen_weights.max():.2f}, and a seen one 1. The eigen-gap is {gap:.4f}, against "
        f"{plain_gap:.4f} for the plain graph of the seen pairs."
    )
    if gap < plain_gap:
        text += (
            " The paper argues that these weights make the clusters stable by widening the gap, "
            "but here they narrow it."
        )
    return text


def _draw_graph(axes: Axes, clusters: dict[str, np.ndarray], vocabulary: Vocabulary) -> None:
    """Draw the weight of every pair, with the attributes and objects in their clusters' order."""
    sides = np.split(clusters["assignment"], [len(vocabulary.attributes)])
    rows, columns = (np.argsort(side, kind="stable") for side in sides)
    image = axes.imshow(clusters["weights"][rows][:, columns], vmin=0, vmax=1, aspect="auto")
    axes.figure.colorbar(image, label="Weight")
    axes.set(title="The graph", xlabel="Objects, by cluster", ylabel="Attributes, by cluster")
    for axis, side in zip((axes.yaxis, axes.xaxis), sides, strict=True):
        numbers, sizes = np.unique(side, return_counts=True)
        axis.set_ticks(sizes.cumsum() - sizes / 2 - 0.5, [str(number + 1) for number in numbers])
        axis.set_ticks(sizes.cumsum() - 0.5, minor=True)
    axes.tick_params(length=0)
    axes.grid(which="minor", color="white")


def draw_no_clusters_notice() -> Figure:
    """Return a figure that only says that there are no clusters, because CoFAD was not run."""
    figure = Figure((10, 0.6))
    figure.suptitle("There are no clusters, because cofad is not in `methods`.")
    return figure


def _draw_members(
    axes: Axes, clusters: dict[str, np.ndarray], cluster: int, vocabulary: Vocabulary
) -> None:
    """Draw a cluster's strongest members, each as a stacked bar of its fuzzy memberships."""
    memberships = clusters["memberships"]  # [A + O, clusters]
    names = vocabulary.attributes + vocabulary.objects
    members = np.flatnonzero(clusters["assignment"] == cluster)
    strongest_first = members[np.argsort(-memberships[members, cluster], kind="stable")]
    shown = strongest_first[:MAX_MEMBERS_SHOWN]

    # Each bar begins with the membership in this panel's cluster.
    stacking_order = np.roll(np.arange(memberships.shape[1]), -cluster)[: len(COLOURS)]
    widths = memberships[shown][:, stacking_order]
    lefts = widths.cumsum(1) - widths
    for width, left, stacked_cluster in zip(widths.T, lefts.T, stacking_order, strict=True):
        axes.barh(range(len(shown)), width, left=left, color=colour(stacked_cluster))

    axes.set_yticks(range(len(shown)), [_truncate(escape_invisible(names[i])) for i in shown])
    for label, index in zip(axes.get_yticklabels(), shown, strict=True):
        label.set_fontstyle("italic" if index < len(vocabulary.attributes) else "normal")
    count = f"{len(shown)} of " * (len(shown) < len(members)) + pluralize(len(members), "member")
    bars_in_fullest_panel = min(MAX_MEMBERS_SHOWN, np.bincount(clusters["assignment"]).max())
    axes.set(
        xlim=(0, 1),
        ylim=(bars_in_fullest_panel - 0.4, -0.6),
        xlabel="Membership",
        title=f"Cluster {cluster + 1}: {count}",
    )


def _draw_eigenvalues(axes: Axes, clusters: dict[str, np.ndarray]) -> None:
    """Plot the smallest eigenvalues of the spectral clustering of attributes and objects.

    The gap after the η-th is shaded, where η is the number of clusters.
    """
    eta = clusters["memberships"].shape[1]
    eigenvalues = clusters["eigenvalues"][: max(12, eta + 4)]
    axes.plot(range(1, len(eigenvalues) + 1), eigenvalues, "o-", color="#555555", markersize=3)
    axes.axvspan(eta, eta + 1, color="#DDDDDD")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    title = f"Eigen-gap at η = {eta}: {eigen_gap(clusters):.4f}"
    axes.set(title=title, xlabel="Rank", ylabel="Eigenvalue")


def _truncate(name: str) -> str:
    """Return the name cut to at most 24 characters, with an ellipsis if it was longer."""
    return name if len(name) <= 24 else f"{name[:23]}…"
