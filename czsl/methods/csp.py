"""CSP (Nayak et al., 2023): each primitive's token is learned, and the prefix stays as it is."""

from czsl.methods import MethodParams, PairPrompts, Training


class CSPParams(MethodParams):
    train: Training = Training()


class CSP(PairPrompts):
    Params = CSPParams
    mode = "tokens"


METHOD = CSP
