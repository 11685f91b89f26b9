"""Write the figures and the HTML report of the methods in `methods`."""

from czsl import artifacts, errors, experiments, params, paths
from czsl.report import figures, page, plots
from czsl.vocabulary import WORLDS, Vocabulary


def main() -> None:
    p = params.load()
    results = {m: artifacts.read_json(paths.RESULTS / m / "results.json") for m in p.methods}
    vocabulary = Vocabulary.read(paths.VOCABULARY)
    gap = artifacts.read_facts(paths.CLUSTERS)["eigen_gap"]
    drawn = {
        "curves": figures.seen_unseen(results),
        "clusters": figures.clusters(artifacts.read_arrays(paths.CLUSTERS), gap, vocabulary),
    }
    for name, figure in drawn.items():
        figures.save_png(figure, paths.PLOTS / f"{name}.png")
    for world in WORLDS:
        artifacts.write_text(paths.PLOTS / f"{world}.csv", plots.curves_csv(results, world))

    predictions = {
        m: artifacts.read_json(paths.RESULTS / m / "predictions.json") for m in p.methods
    }
    rivals = {}
    if p.report.compare:
        with experiments.repository() as repo:
            rivals = experiments.read(repo, p.report.compare, "predictions.json")
    thumbnails = artifacts.read_json(paths.THUMBNAILS)["images"]
    html = page.render(
        results, predictions, rivals, p.report.compare, vocabulary, thumbnails, drawn
    )
    artifacts.write_text(paths.REPORT, html)


if __name__ == "__main__":
    errors.run(main)
