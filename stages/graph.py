"""Score every pair's feasibility, for the open-world filter."""

from czsl.config import paths
from czsl.data.vocabulary import Vocabulary
from czsl.formats import artifacts
from czsl.graph.feasibility import from_prompts
from czsl.pipeline import feasibility_file, stage_config


def main() -> None:
    """Write a score of how plausible each attribute-object pair is, for filtering candidates.

    The scores come from the file that `evaluation.feasibility` names, or else are computed from the
    text features of the attributes and objects.
    """
    with stage_config.running("graph") as stage:
        local = feasibility_file.identity(feasibility_file.local_file(stage.params))
        stage_config.require_current(local == stage.files, "feasibility scores", "fingerprint")
        vocabulary = Vocabulary.read(paths.VOCABULARY)
        file = feasibility_file.fetch(stage.params)
        if file:
            scores = feasibility_file.read(file, vocabulary)
        else:
            prompts = artifacts.read_arrays(paths.TEXT_FEATURES, "prompts")["prompts"]
            scores = from_prompts(vocabulary, prompts)
        identity = feasibility_file.identity(file)
        artifacts.write_arrays(paths.FEASIBILITY, {"feasibility": scores}, file=identity)


if __name__ == "__main__":
    main()
