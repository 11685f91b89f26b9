"""Figures of curves, clusters and pairs. Labels are drawn as they are, never as maths."""

import base64
import io
import math
import textwrap
import warnings
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from czsl.artifacts import atomic
from czsl.vocabulary import WORLDS, Vocabulary

mpl.rcParams.update(
    {
        "text.parse_math": False,
        "svg.fonttype": "none",  # the browser then finds a font for any script
        "svg.hashsalt": "czsl",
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
NAMES_SHOWN = 60

Results = dict[str, dict[str, Any]]  # each method's results.json


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def _short(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:23]}…"


def _two_charts(height: float, top: float) -> Figure:
    """With fixed margins: no label of the user's stands in them, and finding them is slow."""
    with mpl.rc_context({"figure.constrained_layout.use": False}):
        figure = Figure((10, height))
    figure.subplots_adjust(0.06, 0.45 / height, 0.99, top, wspace=0.12)
    return figure


def seen_unseen(results: Results) -> Figure:
    figure, first = _two_charts(4.4, top=0.85), next(iter(results.values()))
    for axes, world in zip(figure.subplots(1, 2, sharex=True, sharey=True), WORLDS, strict=True):
        for index, (method, result) in enumerate(results.items()):
            curve, auc = result["curves"]["test"][world], result["metrics"]["test"][world]["auc"]
            label = f"{method} ({result['settings']['tuning']}), AUC {auc:.1f}"
            points = curve["unseen"], curve["seen"]
            axes.plot(*points, ".-", color=colour(index), label=label, markersize=4)
        axes.set_title(f"{world.capitalize()} world")
        axes.set(xlabel="Unseen accuracy (%)", ylabel="Seen accuracy (%)")
        axes.grid(alpha=0.25)
        axes.legend(loc="lower left")
    axes.set(xlim=0, ylim=0)
    figure.suptitle(
        textwrap.fill(f"Test split of {first['dataset']}, on {first['backbone']['name']}", 110)
    )
    return figure


def training(results: Results) -> Figure:
    figure = _two_charts(3.4, top=0.92)
    loss, auc = figure.subplots(1, 2)
    for index, (method, result) in enumerate(results.items()):
        if curve := result["training"]:
            epochs, aucs = [e["epoch"] for e in curve], [e["val_auc"] for e in curve]
            style: dict[str, Any] = {"color": colour(index), "label": method, "markersize": 4}
            loss.plot(epochs, [sum(entry["losses"].values()) for entry in curve], ".-", **style)
            auc.plot(epochs, aucs, ".-", **style)
            auc.plot(epochs[int(np.argmax(aucs))], max(aucs), "o", color=colour(index))
    loss.set(title="Training loss (each method's own)", ylim=0)
    auc.set(title="Closed-world validation AUC; the large dot is the epoch kept")
    for axes in (loss, auc):
        axes.set_xlabel("Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.25)
    loss.legend()
    return figure


def clusters(arrays: dict[str, np.ndarray], eigen_gap: float, vocabulary: Vocabulary) -> Figure:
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
        axes.set_yticks(range(len(top)), [_short(names[i]) for i in top])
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
    axes.set(title=f"Eigen-gap at η = {eta}: {eigen_gap:.4f}", xlabel="Rank", ylabel="Eigenvalue")
    part = f" (the first {shown} of {eta})" if shown < eta else ""
    figure.suptitle(f"CoFAD's clusters{part}: one colour a cluster, attributes in italics")
    return figure


def no_clusters() -> Figure:
    figure = Figure((10, 0.6))
    figure.suptitle("There are no clusters, because cofad is not in `methods`.")
    return figure


def pair_grid(vocabulary: Vocabulary) -> Figure:
    kinds = {
        "no image": "#F2F2F2",
        "seen": COLOURS[0],
        "unseen in val": COLOURS[1],
        "unseen in test": COLOURS[3],
        "unseen in both": COLOURS[4],
    }
    grid = np.where(
        vocabulary.grid("train"), 1, vocabulary.grid("val") * 1 + vocabulary.grid("test") * 2
    )
    grid += (grid > 0) & ~vocabulary.grid("train")
    a, o = vocabulary.shape
    figure = Figure((10, float(np.clip(1.8 + 0.17 * a, 3, 8))))
    axes = figure.subplots()
    colours = ListedColormap(list(kinds.values()))
    axes.imshow(
        grid, cmap=colours, vmin=0, vmax=len(kinds) - 1, aspect="auto", interpolation="none"
    )
    axes.set(xlabel=f"{o:,} objects", ylabel=f"{a:,} attributes")
    for axis, names in ((axes.xaxis, vocabulary.objects), (axes.yaxis, vocabulary.attributes)):
        named = names if len(names) <= NAMES_SHOWN else []
        axis.set_ticks(range(len(named)), list(map(_short, named)), fontsize=8)
    axes.tick_params("x", labelrotation=90)
    present = [
        Patch(color=c, label=kind) for i, (kind, c) in enumerate(kinds.items()) if (grid == i).any()
    ]
    figure.legend(handles=present, loc="outside upper center", ncols=len(present))
    return figure


def _save(figure: Figure, file: Any, **options: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, **options)
    figure.set_layout_engine("none")  # a second format keeps the layout, which is half the work


def save_png(figure: Figure, path: Path) -> None:
    with atomic(path) as partial:
        _save(figure, partial, format="png", dpi=110, metadata={"Software": None})


def svg_uri(figure: Figure) -> str:
    file = io.BytesIO()
    _save(figure, file, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
