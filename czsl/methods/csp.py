"""CSP (Nayak et al., 2023): each primitive's token is learned, and the prefix stays as it is."""

from typing import Any

from czsl.methods import MethodParams, PairPrompts, Training

RATES = {"mit-states": 5e-5, "ut-zappos": 5e-4}


class CSPParams(MethodParams):
    """The keys of the `csp` block."""

    train: Training = Training(halve_every=20)

    @classmethod
    def automatic(cls, values: dict[str, Any], dataset: str) -> dict[str, Any]:
        """Return the CSP authors' learning rate and batch size for `dataset`, to replace `auto`.

        The result is empty for a data set for which their code gives none.
        """
        return {"lr": RATES[dataset], "batch_size": 128} if dataset in RATES else {}


class CSP(PairPrompts):
    """Classifies by the nearest pair prompt, whose attribute and object tokens it learns."""

    Params = CSPParams
    mode = "tokens"


METHOD = CSP
