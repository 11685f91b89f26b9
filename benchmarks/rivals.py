"""These benchmarks time competing methods at C-GQA's size, as in CoFAD's Figure 3."""

from pathlib import Path

import torch

from benchmarks import synthetic, training
from benchmarks.evaluation import filtered_world
from benchmarks.synthetic import Size
from benchmarks.timing import Timing, apart, measure, show
from czsl.compute.runtime import Runtime
from czsl.evaluation import protocol
from czsl.model import dataset
from czsl.training.acceleration import WARM_UP

RIVALS = ("troika", "dfsp", "cams")
METHODS = ("cofad", "csp", "dpjl", *RIVALS)
BATCH, TOWERS = 2, "ViT-B/32"  # the paper's, at either size
PLOT = Path("data/benchmarks/figure3.png")


def _step(method: str, size: Size, run: Runtime) -> Timing:
    """Time one training step of `method` on a random batch of two images, at C-GQA's size.

    Adapters in the image tower are trained too, unless the method fixes its own tuning mode.
    """
    names = synthetic.vocabulary("cgqa")
    work = training.stepper(method, "adapters", names, TOWERS, run, batch=BATCH)
    repeats, warm_up = (size.repeats, WARM_UP + 2) if run.on_gpu else (2, 1)
    return measure(run, work, repeats=repeats, warm_up=warm_up)[0]


def figure3(size: Size, run: Runtime) -> None:
    """Print each method's time and memory for a training step beside CoFAD's, and plot them.

    This repeats Figure 3 of CoFAD's paper. The plot is saved as data/benchmarks/figure3.png.
    """
    timings = {method: apart(_step, method, size, run) for method in METHODS}
    for method in METHODS[1:]:
        case = f"{method} step, cgqa on {TOWERS} at batch {BATCH}"
        show(case, timings[method], "cofad", timings["cofad"])
    draw(timings, f"{run.describe()['device']}, {run.precision}", PLOT)


def draw(timings: dict[str, Timing], machine: str, path: Path) -> None:
    """Save bar charts of each method's step time and peak memory as a PNG file at `path`.

    `timings` is by method name, and each bar is also labelled with its ratio to the first method's.
    `machine` describes the hardware, for the title.
    """
    from czsl.report import figures  # matplotlib, which no timed process should hold

    figure = figures.Figure((8, 2.8))
    measures = {"seconds": "Seconds a training step", "gib": "Peak memory, GiB"}
    for axes, (field, title) in zip(figure.subplots(1, 2), measures.items(), strict=True):
        values = [getattr(timing, field) for timing in timings.values()]
        colours = [figures.colour(method == "cofad") for method in timings]
        bars = axes.barh(list(timings), values, color=colours)
        axes.bar_label(bars, [f"{x:.3g} ({x / values[0]:.1f}×)" for x in values], padding=3)
        axes.set(xlabel=title, xlim=(0, 1.35 * max(values)), ylim=(len(values) - 0.4, -0.6))
    figure.suptitle(f"C-GQA's size on {TOWERS}, with a batch of {BATCH} ({machine})")
    figures.save(figure, path)


def _open_world(method: str, size: Size, run: Runtime) -> Timing:
    """Time `method` on scoring two random images against all of C-GQA's attribute-object pairs.

    The model has learned prompts. One call is timed, which includes computing the pairs' text
    features.
    """
    names = synthetic.vocabulary("cgqa")
    world, labels = filtered_world(names), synthetic.labels(names, "test", BATCH)
    labels[-1] = names.unseen("test")[0]
    labels[0] = names.seen[0]
    model = synthetic.model(method, "prompts", names, size.towers, run)
    pixels, _ = synthetic.batch(model, BATCH)

    @torch.no_grad()
    def work() -> None:
        """Compute every candidate pair's prototype, score the images, and rank their top five."""
        scores = dataset.scores(model, [pixels], model.prototypes(world.pairs))
        protocol.rank(scores, world, labels, level=0, bias=0, k=5)

    return measure(run, work, repeats=1, warm_up=0)[0]


def rivals_open_world(size: Size, run: Runtime) -> None:
    """Print the time that Troika, DFSP and CAMS take to score all C-GQA's pairs, beside CSP's.

    Each method scores two random images against every combination of an attribute and an object.
    """
    csp = apart(_open_world, "csp", size, run)
    for method in RIVALS:
        timing = apart(_open_world, method, size, run)
        show(f"{method} `prompts`, open-world cgqa, {BATCH} images", timing, "csp", csp)
