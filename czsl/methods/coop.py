"""CoOp (Zhou et al., 2022): the prompt's prefix is learned, and the names stay as they are."""

from typing import Any, Literal

from czsl.methods import MethodParams, PairPrompts, Task, Training


class CoOpParams(MethodParams):
    """The keys of the `coop` block."""

    names: Literal["auto", "pieces", "mean"] = "auto"
    train: Training = Training(halve_every=20)

    @classmethod
    def automatic(cls, values: dict[str, Any], dataset: str) -> dict[str, Any]:
        """Return the values that replace `auto` in CoOp's params.

        On UT-Zappos, they are those with which the CSP paper measured CoOp: its learning rate, its
        batch size and one averaged token for each name. Elsewhere, names keep all their word
        pieces.
        """
        if dataset == "ut-zappos":
            return {"names": "mean", "lr": 5e-4, "batch_size": 128}
        return {"names": "pieces"}


class CoOp(PairPrompts):
    """Classifies by the nearest pair prompt, whose prefix it learns."""

    Params = CoOpParams
    mode = "prefix"

    def __init__(self, params: CoOpParams, task: Task) -> None:
        super().__init__(params, task)
        self.one_token_names = params.names == "mean"


METHOD = CoOp
