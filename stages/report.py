"""Write the figures and the HTML report of the methods in `methods`."""

from czsl import artifacts, errors, experiments, params, paths
from czsl.report import figures, page, plots
from czsl.vocabulary import WORLDS, Vocabulary


def main() -> None:
    p = params.load()
    reported = {m: artifacts.read_json(paths.REPORTED / f"{m}.json") for m in p.methods}
    results = {m: own["results"] for m, own in reported.items()}
    predictions = {m: own["predictions"] for m, own in reported.items()}
    vocabulary = Vocabulary.read(paths.VOCABULARY)
    drawn = {"curves": figures.seen_unseen(results), "clusters": figures.no_clusters()}
    if "cofad" in p.methods:
        arrays, facts = artifacts.read_arrays(at := paths.inputs("cofad")), artifacts.read_facts(at)
        drawn["clusters"] = figures.clusters(arrays, facts["eigen_gap"], vocabulary)
    for name, figure in drawn.items():
        figures.save_png(figure, paths.PLOTS / f"{name}.png")
    for world in WORLDS:
        artifacts.write_text(paths.PLOTS / f"{world}.csv", plots.curves_csv(results, world))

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
