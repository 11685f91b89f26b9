"""A text tower computes features from strings, or from prompts given as token embeddings.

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
    """A PromptBatch holds P prompts as embeddings: a shared prefix, a middle and an ending each."""

    prefix: Tensor  # [L1, w]
    middles: Tensor  # [M, L2, w]: a pair's attribute. L2 may be 0.
    middle_of: Tensor  # [P]: the index of each prompt's middle
    endings: Tensor  # [P, L3, w]

    @classmethod
    def of(cls, prefix: Tensor, endings: Tensor) -> "PromptBatch":
        """Return a batch of P prompts, each the shared `prefix` [L1, w] and then its own ending.

        `endings` is [P, L3, w]. Both are token embeddings, and no tokens come between them.
        """
        no_middle = prefix[None, :0]
        middle_of = endings.new_zeros(len(endings), dtype=torch.long)
        return cls(prefix, no_middle, middle_of, endings)

    def dense(self) -> Tensor:
        """Return every prompt written out in full, as embeddings [P, L, w]."""
        prefix = self.prefix.expand(len(self.endings), -1, -1)
        return torch.cat([prefix, self.middles.index_select(0, self.middle_of), self.endings], 1)


class Ending(NamedTuple):
    """An Ending says how a text model gets from its last token states to its features."""

    last: nn.Module  # whose output is every position's state [P, L, w]
    project: Callable[[Tensor], Tensor]  # from the states of equally long prompts to [P, d]


class TextTower(nn.Module):
    """A TextTower gives any library's text model one interface.

    It runs the model through its own forward pass, so it is exact for any architecture.
    """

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
        """Wrap `model`, whose table of token embeddings is `embedding`.

        `tokenize` turns texts into ids [P, L], and `encode_ids` turns those into features [P, d].
        `anatomy` locates the model's blocks. `ending` gives its last layer and how that layer's
        token states become features; without it, the tower cannot return token states.
        """
        super().__init__()
        self.model = model
        self.embedding = embedding
        self.tokenize = tokenize
        self.encode_ids = encode_ids
        self.anatomy = anatomy or Anatomy()
        self.ending = ending
        self.blocks = self.anatomy.blocks_of(model)
        self._templates: dict[tuple[int, torch.device], tuple[Tensor, int]] = {}

    @property
    def device(self) -> torch.device:
        """Return the device that the tower's weights are on."""
        return self.embedding.weight.device

    def encode(self, texts: list[str]) -> Tensor:
        """Return the features [P, d] of the texts, not scaled to unit length."""
        return self.encode_ids(self.tokenize(texts).to(self.device))

    def encode_prompts(self, prompts: PromptBatch) -> Tensor:
        """Return the features [P, d] of prompts that are given as token embeddings.

        The model is run on the ids of a placeholder sentence of the same length, and a forward hook
        replaces that sentence's embeddings with the prompts'.
        """
        tokens = prompts.dense()
        count, length, _ = tokens.shape
        ids, start = self._template(length)

        def replace(_module: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
            """Return the embedding layer's output with the prompts' embeddings written into it.

            As a forward hook, it overwrites a placeholder sentence's words, and keeps the special
            tokens.
            """
            return output.slice_scatter(tokens.to(output.dtype), 1, start, start + length)

        with self.embedding.register_forward_hook(replace):
            return self.encode_ids(ids.expand(count, -1))

    def encode_states(self, prompts: PromptBatch) -> tuple[Tensor, Tensor]:
        """Return the prompts' features [P, d], and the last layer's token states [P, L, w]."""
        assert self.ending
        outputs = []
        with self.ending.last.register_forward_hook(
            lambda _module, _inputs, output: outputs.append(output)
        ):
            features = self.encode_prompts(prompts)
        states = outputs[0] if isinstance(outputs[0], Tensor) else outputs[0][0]
        return features, states

    def positions(self, prompts: PromptBatch) -> int:
        """Return how many tokens the model reads for each prompt, with special ones and padding."""
        length = len(prompts.prefix) + prompts.middles.shape[1] + prompts.endings.shape[1]
        ids, _ = self._template(length)
        return ids.shape[1]

    def pieces(self, text: str, after: str = "") -> Tensor:
        """Return the token embeddings [L, w] of `text`, without special tokens or padding.

        The text is tokenized as if it followed the text `after`, whose own tokens are left out.
        """
        ids, end = self._tokenize_and_find_end(f"{after} {text}".strip())
        _, start = self._tokenize_and_find_end(after)
        return self.embedding(ids[start:end].to(self.device)).float()

    def check_length(self, text: str) -> None:
        """Raise if the text is too long for the tower.

        Tokenizers cut a long text silently, and two cut prompts could be the same.
        """
        self._tokenize_and_find_end(text)

    def _tokenize_and_find_end(self, text: str) -> tuple[Tensor, int]:
        """Return the token ids of `text` plus one extra word, and the index of that word's token.

        That index is where the text ends. It is found by appending two different words and seeing
        where the ids first differ. If they never do, the tokenizer has truncated the text, and this
        raises a CzslError.
        """
        first, second = self.tokenize([f"{text} {filler}".strip() for filler in FILLERS])
        if torch.equal(first, second):
            raise CzslError(
                f"{text!r} is too long for the backbone's text tower. Shorten the labels."
            )
        return first, int((first != second).nonzero()[0])

    def _template(self, length: int) -> tuple[Tensor, int]:
        """Return the ids [1, L] of "the" repeated `length` times, and the first word's index.

        This sentence is a placeholder, whose embeddings a prompt's can overwrite. Results are
        cached.
        """
        key = (length, self.device)
        if key not in self._templates:
            ids = self.tokenize([" ".join([FILLERS[0]] * length)])
            _, start = self._tokenize_and_find_end("")
            self._templates[key] = ids.to(self.device), start
        return self._templates[key]
