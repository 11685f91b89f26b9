"""Write each method's own inputs: fuzzy clusters of primitives for CoFAD, and none for others."""

from dataclasses import asdict
from typing import Any

from czsl import artifacts, paths
from czsl.graph.clustering import Clustering
from czsl.graph.clusters import cluster
from czsl.pipeline import current, outside
from czsl.vocabulary import Vocabulary


def main() -> None:
    wanted = artifacts.read_json(paths.settings("clusters")).get("methods", {})
    with current.inputs("clusters", outside.clusters) as p:
        for method in p.methods:
            if method in wanted:
                _write(method, **wanted[method])
            else:  # DVC gives every method's stage the same kinds of deps
                artifacts.write_arrays(paths.inputs(method), {})
        artifacts.write_text(paths.CLUSTERED, "done")


def _write(method: str, seed: int, automatic: list[str], **options: Any) -> None:
    vocabulary = Vocabulary.read(paths.VOCABULARY)
    own, weights = Clustering(**options).fitted(vocabulary, automatic), vocabulary.grid("train")
    if own.feasibility:
        weights = artifacts.read_arrays(paths.FEASIBILITY)["feasibility"]
    clusters = cluster(weights, int(own.eta), own.fuzziness, seed)
    artifacts.write_arrays(paths.inputs(method), asdict(clusters), eigen_gap=clusters.eigen_gap)


if __name__ == "__main__":
    main()
