"""Group the primitives into fuzzy clusters, for CoFAD and for methods that derive from it."""

from czsl.config import paths
from czsl.data.vocabulary import Vocabulary
from czsl.formats import artifacts
from czsl.graph.clustering import Clustering
from czsl.pipeline import stage_config
from stages import method_argument


def main(method: str) -> None:
    """Group the attributes and objects into fuzzy clusters, and write them to data/clusters.

    The file holds no arrays if the method uses no clusters.
    """
    with stage_config.running("clusters") as stage:
        keys = artifacts.read_json(paths.config(method, "clusters"))
        seed = stage.params.seed
        arrays = {}
        if keys:
            vocabulary = Vocabulary.read(paths.VOCABULARY)
            prompts = artifacts.read_arrays(paths.TEXT_FEATURES, "prompts")["prompts"]
            clustering = Clustering(**keys["params"]).fitted(vocabulary, keys["automatic"])
            arrays = clustering.make_inputs(vocabulary, prompts, seed)
        artifacts.write_arrays(paths.clusters(method), arrays, keys=keys, seed=seed)


if __name__ == "__main__":
    main(method_argument())
