"""The nearest pair prompt, with nothing trained: zero-shot CLIP when the backbone is CLIP."""

from czsl.methods import PairPrompts


class Baseline(PairPrompts):
    mode = "frozen"


METHOD = Baseline
