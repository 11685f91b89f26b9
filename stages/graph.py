"""Score every pair's feasibility, for the open-world filter and for CoFAD's graph."""

import numpy as np

from czsl.config import paths
from czsl.data.vocabulary import Vocabulary
from czsl.formats import artifacts
from czsl.graph.feasibility import feasibility
from czsl.pipeline import stage_config


def main() -> None:
    stage_config.settings("graph")
    vocabulary = Vocabulary.read(paths.VOCABULARY)
    prompts = artifacts.read_arrays(paths.TEXT_FEATURES, "prompts")["prompts"]
    scores = feasibility(vocabulary.grid("train"), *np.split(prompts, [len(vocabulary.attributes)]))
    artifacts.write_arrays(paths.FEASIBILITY, {"feasibility": scores})


if __name__ == "__main__":
    main()
