"""One score from the logits of a pair branch, an attribute branch and an object branch."""

from typing import Literal

from torch import Tensor

from czsl.layers.similarity import pair_product, pair_sum

Rule = Literal["paper", "released", "log"]


def combine(rule: Rule, a: Tensor, o: Tensor, c: Tensor, pairs: Tensor) -> Tensor:
    """[B, P], from [B, A], [B, O] and [B, P]."""
    if rule == "log":
        return c + pair_sum(a.log_softmax(1), o.log_softmax(1), pairs)
    return (c.softmax(1) if rule == "paper" else c) + pair_product(
        a.softmax(1), o.softmax(1), pairs
    )
