"""Write each method's own inputs: fuzzy clusters of primitives for CoFAD, and none for others."""

from dataclasses import asdict

from czsl import artifacts, params, paths
from czsl.graph.clusters import cluster
from czsl.vocabulary import Vocabulary


def main() -> None:
    wanted = artifacts.read_json(paths.settings("clusters"))
    for method in params.load().methods:
        if not (own := wanted.get(method)):  # DVC gives every method's stage the same kinds of deps
            artifacts.write_arrays(paths.inputs(method), {})
            continue
        weights = Vocabulary.read(paths.VOCABULARY).grid("train")
        if own["feasibility"]:
            weights = artifacts.read_arrays(paths.FEASIBILITY)["feasibility"]
        clusters = cluster(weights, own["eta"], own["fuzziness"], own["seed"])
        artifacts.write_arrays(paths.inputs(method), asdict(clusters), eigen_gap=clusters.eigen_gap)
    artifacts.write_text(paths.CLUSTERED, "done")


if __name__ == "__main__":
    main()
