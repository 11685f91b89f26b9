"""Find CoFAD's fuzzy clusters of primitives."""

from dataclasses import asdict

from czsl import artifacts, errors, params, paths, schema
from czsl.graph.clusters import cluster
from czsl.vocabulary import Vocabulary


def main() -> None:
    p = params.load()
    own = {
        k: v for k, v in params.method_block("cofad").items() if k in params.Clustering.model_fields
    }
    options = schema.validate(params.Clustering, own, paths.PARAMS, "cofad")
    weights = Vocabulary.read(paths.VOCABULARY).grid("train")
    if options.feasibility:
        weights = artifacts.read_arrays(paths.FEASIBILITY)["feasibility"]
    eta = p.preset.eta if options.eta == "auto" else options.eta
    if "cofad" not in p.methods:  # then only the figure shows them, and η must not stop the run
        eta = min(eta, *weights.shape)
    clusters = cluster(weights, eta, options.fuzziness, p.seed)
    artifacts.write_arrays(paths.CLUSTERS, asdict(clusters), eigen_gap=clusters.eigen_gap)


if __name__ == "__main__":
    errors.run(main)
