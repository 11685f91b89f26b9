"""CoOp (Zhou et al., 2022): the prompt's prefix is learned, and the names stay as they are."""

from czsl.methods import MethodParams, PairPrompts, Training


class CoOpParams(MethodParams):
    train: Training = Training()


class CoOp(PairPrompts):
    Params = CoOpParams
    mode = "prefix"


METHOD = CoOp
