"""The report: one HTML file that needs no network and runs no script."""

from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from czsl.errors import CzslError
from czsl.report import figures, published
from czsl.report.examples import Examples
from czsl.vocabulary import Vocabulary

HERE = Path(__file__).parent


def render(
    results: figures.Results,
    predictions: dict[str, dict[str, Any]],
    rivals: dict[str, dict[str, Any]],
    rival_name: str | None,
    vocabulary: Vocabulary,
    thumbnails: dict[str, str],
    drawn: dict[str, Figure],
) -> str:
    """`rivals` are the predictions of a second experiment, by method."""
    methods, first = list(results), next(iter(results.values()))
    shared = {method: f"{method} in {rival_name}" for method in methods if method in rivals}
    if rival_name and not shared:
        raise CzslError(f"{rival_name} ran none of {', '.join(methods)}. Change report.compare.")
    if any(
        rivals[method]["dataset_fingerprint"] != first["dataset_fingerprint"] for method in shared
    ):
        raise CzslError(
            f"{rival_name} ran on other data. Change report.compare, or set it to null."
        )
    examples = Examples(
        predictions | {label: rivals[m] for m, label in shared.items()}, vocabulary, thumbnails
    )
    galleries = {"Right": examples.agreed(methods, True), "Wrong": examples.agreed(methods, False)}
    if len(methods) > 1:
        galleries["Where the methods disagree"] = examples.disputed(methods)
    for method, label in shared.items():
        galleries[f"Where {method} here and {label} disagree"] = examples.disputed([method, label])

    drawn = {**drawn, "grid": figures.pair_grid(vocabulary)}
    if any(result["training"] for result in results.values()):
        drawn["training"] = figures.training(results)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template("page.html.j2").render(
        run=first,
        results=results,
        published=published.by_method(first["dataset"]),
        figures={name: figures.svg_uri(figure) for name, figure in drawn.items()},
        extremes={method: examples.extremes(method) for method in methods},
        galleries=galleries,
    )
