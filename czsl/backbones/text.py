"""A text tower: features from strings, or from prompts given as token embeddings.

w is the width of a token embedding, and L a number of tokens.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from czsl.backbones.anatomy import Anatomy
from czsl.errors import CzslError

FILLERS = ("the", "and")  # one token each in every vocabulary


class PromptBatch(NamedTuple):
    """P prompts, each the prefix, then one of the middles, then an ending of its own."""

    prefix: Tensor  # [L1, w]
    middles: Tensor  # [M, L2, w]: a pair's attribute. L2 may be 0.
    middle_of: Tensor  # [P]
    endings: Tensor  # [P, L3, w]

    @classmethod
    def of(cls, prefix: Tensor, endings: Tensor) -> "PromptBatch":
        """Prompts with no middle."""
        return cls(
            prefix, prefix[None, :0], endings.new_zeros(len(endings), dtype=torch.long), endings
        )

    def dense(self) -> Tensor:
        """[P, L, w]"""
        prefix = self.prefix.expand(len(self.endings), -1, -1)
        return torch.cat([prefix, self.middles.index_select(0, self.middle_of), self.endings], 1)


class Ending(NamedTuple):
    last: nn.Module  # whose output is every position's state [P, L, w]
    project: Callable[[Tensor], Tensor]  # from those, of prompts of one length, to [P, d]


class TextTower(nn.Module):
    """Runs a model through its own forward pass, so it is exact for any architecture."""

    shares_prefixes = False

    def __init__(
        self,
        model: nn.Module,
        embedding: nn.Embedding,
        tokenize: Callable[[list[str]], Tensor],
        encode_ids: Callable[[Tensor], Tensor],
        anatomy: Anatomy | None = None,
        ending: Ending | None = None,
    ) -> None:
        super().__init__()
        self.model, self.embedding = model, embedding
        self.tokenize, self.encode_ids = tokenize, encode_ids
        self.anatomy, self.ending = anatomy or Anatomy(), ending
        self.blocks = self.anatomy.blocks_of(model)
        self._templates: dict[tuple[int, torch.device], tuple[Tensor, int]] = {}

    @property
    def device(self) -> torch.device:
        return self.embedding.weight.device

    def encode(self, texts: list[str]) -> Tensor:
        """[P, d]"""
        return self.encode_ids(self.tokenize(texts).to(self.device))

    def encode_prompts(self, prompts: PromptBatch) -> Tensor:
        """[P, d]. The model reads a sentence of the right length, whose embeddings are replaced."""
        tokens = prompts.dense()
        count, length, _ = tokens.shape
        ids, start = self._template(length)

        def replace(_module: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
            return output.slice_scatter(tokens.to(output.dtype), 1, start, start + length)

        with self.embedding.register_forward_hook(replace):
            return self.encode_ids(ids.expand(count, -1))

    def encode_states(self, prompts: PromptBatch) -> tuple[Tensor, Tensor]:
        """As `encode_prompts`, and every position's last state [P, L, w]."""
        assert self.ending
        found = []
        with self.ending.last.register_forward_hook(lambda *call: found.append(call[2])):
            output = self.encode_prompts(prompts)
        return output, found[0] if isinstance(found[0], Tensor) else found[0][0]

    def positions(self, prompts: PromptBatch) -> int:
        """How long each is for the model, with its marks and any padding."""
        length = len(prompts.prefix) + prompts.middles.shape[1] + prompts.endings.shape[1]
        return self._template(length)[0].shape[1]

    def pieces(self, text: str, after: str = "") -> Tensor:
        """[L, w]: the embeddings of a text's word pieces, where it follows the text `after`."""
        ids, end = self._end(f"{after} {text}".strip())
        return self.embedding(ids[self._end(after)[1] : end].to(self.device)).float()

    def check_length(self, text: str) -> None:
        """Tokenizers cut a long text silently, and two cut prompts could be the same."""
        self._end(text)

    def _end(self, text: str) -> tuple[Tensor, int]:
        """Token ids, and where the text ends: the place at which two continuations differ."""
        first, second = self.tokenize([f"{text} {filler}".strip() for filler in FILLERS])
        if torch.equal(first, second):
            raise CzslError(
                f"{text!r} is too long for the backbone's text tower. Shorten the labels."
            )
        return first, int((first != second).nonzero()[0])

    def _template(self, length: int) -> tuple[Tensor, int]:
        key = (length, self.device)
        if key not in self._templates:
            ids = self.tokenize([" ".join([FILLERS[0]] * length)])
            self._templates[key] = ids.to(self.device), self._end("")[1]
        return self._templates[key]
