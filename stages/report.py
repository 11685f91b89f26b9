"""Write the figures and the HTML report of the methods in `methods`."""

from czsl import artifacts, experiments, params, paths
from czsl.pipeline import current, outside
from czsl.report import figures, page, plots
from czsl.vocabulary import WORLDS, Vocabulary


def main() -> None:
    with current.inputs("report", outside.report) as p:
        _run(p)


def _run(p: params.Params) -> None:
    reported = {m: artifacts.read_json(paths.REPORTED / f"{m}.json") for m in p.methods}
    results, vocabulary = (
        {m: reported[m]["results"] for m in p.methods},
        Vocabulary.read(paths.VOCABULARY),
    )
    drawn, clusters = (
        {"curves": figures.seen_unseen(results), "clusters": figures.no_clusters()},
        None,
    )
    if "cofad" in p.methods:
        clusters = artifacts.read_arrays(at := paths.inputs("cofad")) | artifacts.read_facts(at)
        drawn["clusters"] = figures.clusters(clusters, clusters["eigen_gap"], vocabulary)
    for name, figure in drawn.items():
        figures.save_png(figure, paths.PLOTS / f"{name}.png")
    for world in WORLDS:
        artifacts.write_text(paths.PLOTS / f"{world}.csv", plots.curves_csv(results, world))

    other = None
    if compared := p.report.compare:
        with experiments.repository() as repo:
            files = "predictions.json", "results.json"
            other = page.Other(compared, *(experiments.read(repo, compared, f) for f in files))
    thumbnails = artifacts.read_json(paths.THUMBNAILS)["images"]
    artifacts.write_text(
        paths.REPORT, page.render(reported, vocabulary, thumbnails, clusters, other)
    )


if __name__ == "__main__":
    main()
