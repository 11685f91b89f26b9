"""Write each method's own inputs: fuzzy clusters of primitives for CoFAD, and none for others."""

import shutil

from czsl.config import paths
from czsl.data.vocabulary import Vocabulary
from czsl.formats import artifacts
from czsl.graph.clustering import Clustering
from czsl.pipeline import stage_config


def main() -> None:
    wanted, vocabulary = (
        stage_config.settings("clusters")["methods"],
        Vocabulary.read(paths.VOCABULARY),
    )
    feasibility = artifacts.read_arrays(paths.FEASIBILITY)["feasibility"]
    shutil.rmtree(paths.INPUTS, ignore_errors=True)
    for method, options in wanted.items():
        arrays = {}
        if options:
            seed, automatic = options.pop("seed"), options.pop("automatic")
            own = Clustering(**options).fitted(vocabulary, automatic)
            arrays = own.inputs(vocabulary, feasibility, seed)
        artifacts.write_arrays(paths.inputs(method), arrays)


if __name__ == "__main__":
    main()
