"""Write the figures and the HTML report of the methods in `methods`."""

from pathlib import Path
from typing import Any

import numpy as np

from czsl.config import paths
from czsl.data.vocabulary import WORLDS, Vocabulary
from czsl.formats import artifacts
from czsl.pipeline import stage_config
from czsl.projects import experiments
from czsl.report import figures, page, seen_unseen


def main() -> None:
    """Write the evaluated methods' plots to plots/, and the HTML report to data/report."""
    with stage_config.running("report") as stage:
        config = stage.params
        vocabulary = Vocabulary.read(paths.VOCABULARY)
        reported = {m: artifacts.read_json(paths.REPORTED / f"{m}.json") for m in config.methods}
        refitted = {
            method: artifacts.read_json(paths.REPORTED / f"refit-{method}.json")
            for method in config.refit
        }
        clusters = artifacts.read_arrays(paths.clusters("cofad")) if "cofad" in reported else None
        folder = Path(config.datasets.custom.source).name if config.dataset == "custom" else ""
        results = {method: content["results"] for method, content in reported.items()}
        _write_plots(results, clusters, vocabulary, folder or config.dataset)

        thumbnails = artifacts.read_json(paths.THUMBNAILS)["images"]
        other = _read_experiment(config.report.compare) if config.report.compare else None
        html = page.render(reported, vocabulary, thumbnails, clusters, other, refitted, folder)
        artifacts.write_text(paths.REPORT, html)


def _write_plots(
    results: dict[str, Any],
    clusters: dict[str, np.ndarray] | None,
    vocabulary: Vocabulary,
    dataset: str,
) -> None:
    """Write each method's curve of seen against unseen accuracy to plots/, as CSV and PNG.

    clusters.png shows the clusters of attributes and objects, or a notice that there are none.
    """
    curves = seen_unseen.from_results(results)
    for world in WORLDS:
        artifacts.write_text(paths.PLOTS / f"{world}.csv", seen_unseen.as_csv(curves[world]))
    backbone = next(iter(results.values()))["backbone"]["name"]
    figures.save(seen_unseen.as_figure(curves, dataset, backbone), paths.PLOTS / "curves.png")
    if clusters:
        figure = figures.draw_clusters(clusters, vocabulary)
    else:
        figure = figures.draw_no_clusters_notice()
    figures.save(figure, paths.PLOTS / "clusters.png")


def _read_experiment(name: str) -> page.OtherExperiment:
    """Read another experiment's predictions and results from DVC's cache."""
    with experiments.repository() as repo:
        predictions = experiments.read(repo, name, "predictions.json")
        return page.OtherExperiment(name, predictions, experiments.read(repo, name, "results.json"))


if __name__ == "__main__":
    main()
