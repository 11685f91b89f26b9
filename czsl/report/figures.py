"""The pictures in plots/. Labels are drawn as they are, never as maths."""

import math
import textwrap
import warnings
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from czsl.data.vocabulary import WORLDS, Vocabulary
from czsl.formats.artifacts import atomic
from czsl.graph.clustering import eigen_gap
from czsl.report.text import tenths, visible

mpl.rcParams.update(
    {
        "text.parse_math": False,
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
MEMBERS_SHOWN = 14

Results = dict[str, dict[str, Any]]  # each method's results.json


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def _short(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:23]}…"


def seen_unseen(results: Results, folder: str = "") -> Figure:
    # With fixed margins: no label of the user's stands in them, and finding them is slow.
    with mpl.rc_context({"figure.constrained_layout.use": False}):
        figure, first = Figure((10, 4.4)), next(iter(results.values()))
    figure.subplots_adjust(0.06, 0.1, 0.99, 0.85, wspace=0.12)
    for axes, world in zip(figure.subplots(1, 2, sharex=True, sharey=True), WORLDS, strict=True):
        for index, (method, result) in enumerate(results.items()):
            curve, auc = result["curves"]["test"][world], result["metrics"]["test"][world]["auc"]
            label = f"{method} ({result['settings']['tuning']}), AUC {tenths(auc)}"
            points = curve["unseen"], curve["seen"]
            axes.plot(*points, ".-", color=colour(index), label=label, markersize=4)
        axes.set_title(f"{world.capitalize()} world")
        axes.set(xlabel="Unseen accuracy (%)", ylabel="Seen accuracy (%)")
        axes.grid(alpha=0.25)
        axes.legend(loc="lower left")
    axes.set(xlim=0, ylim=0)
    figure.suptitle(
        textwrap.fill(
            f"Test split of {visible(folder or first['dataset'])}, on {first['backbone']['name']}",
            110,
        )
    )
    return figure


def clusters(arrays: dict[str, np.ndarray], vocabulary: Vocabulary) -> Figure:
    """Each cluster's firmest members, with their memberships, and the spectrum."""
    memberships, eigenvalues = arrays["memberships"], arrays["eigenvalues"]
    eta, names = memberships.shape[1], vocabulary.attributes + vocabulary.objects
    shown = min(eta, len(COLOURS))
    rows = math.ceil((shown + 1) / 3)
    figure = Figure((10, 0.4 + 2.7 * rows))
    height = min(MEMBERS_SHOWN, np.bincount(arrays["assignment"]).max())
    for cluster in range(shown):
        axes = figure.add_subplot(rows, 3, cluster + 1)
        members = np.flatnonzero(arrays["assignment"] == cluster)
        top = members[np.argsort(-memberships[members, cluster], kind="stable")][:MEMBERS_SHOWN]
        order = np.roll(np.arange(eta), -cluster)[:shown]
        shares = memberships[top][:, order]
        for share, left, other in zip(shares.T, (shares.cumsum(1) - shares).T, order, strict=True):
            axes.barh(range(len(top)), share, left=left, color=colour(other))
        axes.set_yticks(range(len(top)), [_short(visible(names[i])) for i in top])
        for label, index in zip(axes.get_yticklabels(), top, strict=True):
            label.set_fontstyle("italic" if index < len(vocabulary.attributes) else "normal")
        count = f"{len(top)} of {len(members)}" if len(top) < len(members) else len(members)
        axes.set(
            xlim=(0, 1),
            ylim=(height - 0.4, -0.6),
            xlabel="Membership",
            title=f"Cluster {cluster + 1}: {count} members",
        )
    axes = figure.add_subplot(rows, 3, shown + 1)
    first = eigenvalues[: max(12, eta + 4)]
    axes.plot(range(1, len(first) + 1), first, "o-", color="#555555", markersize=3)
    axes.axvspan(eta, eta + 1, color="#DDDDDD")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(
        title=f"Eigen-gap at η = {eta}: {eigen_gap(arrays):.4f}", xlabel="Rank", ylabel="Eigenvalue"
    )
    part = f" (the first {shown} of {eta})" if shown < eta else ""
    figure.suptitle(f"CoFAD's clusters{part}: one colour a cluster, attributes in italics")
    return figure


def no_clusters() -> Figure:
    figure = Figure((10, 0.6))
    figure.suptitle("There are no clusters, because cofad is not in `methods`.")
    return figure


def save_png(figure: Figure, path: Path) -> None:
    with atomic(path) as partial, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(partial, format="png", dpi=110, metadata={"Software": None})
