"""Write the figures and the HTML report of the methods in `methods`."""

from czsl.config import paths
from czsl.data.vocabulary import WORLDS, Vocabulary
from czsl.formats import artifacts
from czsl.pipeline import stage_config
from czsl.projects import experiments
from czsl.report import figures, page, seen_unseen


def main() -> None:
    own, vocabulary = stage_config.settings("report"), Vocabulary.read(paths.VOCABULARY)
    reported = {m: artifacts.read_json(paths.REPORTED / f"{m}.json") for m in own["methods"]}
    results, clusters = {method: reported[method]["results"] for method in reported}, None
    curves = seen_unseen.from_results(results)
    first_result = next(iter(results.values()))
    dataset_name = own["folder"] or first_result["dataset"]
    drawn = {
        "curves": seen_unseen.as_figure(curves, dataset_name, first_result["backbone"]["name"]),
        "clusters": figures.draw_no_clusters_notice(),
    }
    if "cofad" in reported:
        clusters = artifacts.read_arrays(paths.inputs("cofad"))
        drawn["clusters"] = figures.draw_clusters(clusters, vocabulary)
    for name, figure in drawn.items():
        figures.save_png(figure, paths.PLOTS / f"{name}.png")
    for world in WORLDS:
        artifacts.write_text(paths.PLOTS / f"{world}.csv", seen_unseen.as_csv(curves[world]))

    other = None
    if compared := own["compare"]:
        with experiments.repository() as repo:
            files = "predictions.json", "results.json"
            other = page.OtherExperiment(
                compared, *(experiments.read(repo, compared, f) for f in files)
            )
    thumbnails = artifacts.read_json(paths.THUMBNAILS)["images"]
    final = {
        m: artifacts.read_json(paths.REFITTED / m / "model.json")["figures"] for m in own["refit"]
    }
    artifacts.write_text(
        paths.REPORT,
        page.render(reported, vocabulary, thumbnails, clusters, other, final, own["folder"]),
    )


if __name__ == "__main__":
    main()
