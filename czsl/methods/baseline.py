"""The baseline answers with the nearest pair prompt. On a CLIP backbone, it is zero-shot CLIP."""

from czsl.methods import PairPrompts


class Baseline(PairPrompts):
    """Scores each pair by the image's cosine to its frozen prompt, with nothing trained."""

    mode = "frozen"


METHOD = Baseline
