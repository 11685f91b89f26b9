"""Set the style of all matplotlib figures, draw CoFAD's clusters, and save figures as PNG."""

import math
import warnings
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from czsl.data.vocabulary import Vocabulary
from czsl.formats.artifacts import atomic_write
from czsl.graph.clustering import eigen_gap
from czsl.report.text import escape_invisible

mpl.rcParams.update(
    {
        "text.parse_math": False,  # a user's label with dollar signs is drawn as it is
        "font.size": 9,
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


def save_png(figure: Figure, path: Path) -> None:
    """Write the figure to a PNG file atomically, with no warning of letters that the font lacks."""
    with atomic_write(path) as partial, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(partial, format="png", dpi=110, metadata={"Software": None})


def draw_clusters(clusters: dict[str, np.ndarray], vocabulary: Vocabulary) -> Figure:
    """Return a figure of CoFAD's clusters: a panel for each, and one for the graph's eigenvalues.

    `clusters` has the arrays of the `clusters` stage. At most as many clusters are drawn as the
    palette has colours.
    """
    cluster_count = clusters["memberships"].shape[1]
    shown_count = min(cluster_count, len(COLOURS))
    row_count = math.ceil((shown_count + 1) / 3)
    figure = Figure((10, 0.4 + 2.7 * row_count))
    for cluster in range(shown_count):
        _draw_members(figure.add_subplot(row_count, 3, cluster + 1), clusters, cluster, vocabulary)
    _draw_eigenvalues(figure.add_subplot(row_count, 3, shown_count + 1), clusters)
    remark = f" (the first {shown_count} of {cluster_count})" if shown_count < cluster_count else ""
    figure.suptitle(f"CoFAD's clusters{remark}: one colour a cluster, attributes in italics")
    return figure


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
    count = f"{len(shown)} of {len(members)}" if len(shown) < len(members) else len(members)
    bars_in_fullest_panel = min(MAX_MEMBERS_SHOWN, np.bincount(clusters["assignment"]).max())
    axes.set(
        xlim=(0, 1),
        ylim=(bars_in_fullest_panel - 0.4, -0.6),
        xlabel="Membership",
        title=f"Cluster {cluster + 1}: {count} members",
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
