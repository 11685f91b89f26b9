"""Text prototypes from learned prompts, through the frozen text tower."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from czsl.backbones.text import Prompts, TextTower
from czsl.backbones.text_features import Spelling, in_chunks
from czsl.runtime import Runtime
from czsl.tuning import MODES, Tuning
from czsl.vocabulary import Vocabulary

CHECKPOINTED_TOKENS = 4096  # whose activations are held at once


class SoftPrompts(nn.Module):
    """A prefix for each branch, and one token for each primitive that the branches share.

    A prefix starts as "a photo of", and a token as the mean of its name's word pieces. Where the
    tokens are not learned, there is only the pair branch, and names keep all of their pieces.
    """

    def __init__(
        self,
        tower: TextTower,
        vocabulary: Vocabulary,
        runtime: Runtime,
        branches: tuple[str, ...],
        dropout: float,
        tuned: Tuning = MODES["prompts"],
    ) -> None:
        super().__init__()
        self.runtime, self.branches, self.sizes = runtime, branches, list(vocabulary.shape)
        self.spelling = Spelling(tower, vocabulary)
        # A function, not the module: the frozen tower is no part of what is trained and saved.
        self.run_tower: Callable[[Prompts], Tensor] = tower.encode_prompts
        self.positions: Callable[[Prompts], int] = tower.positions
        self.prefixes = nn.ParameterDict(
            {branch: self.spelling.prefix.clone() for branch in branches if tuned.prefix}
        )
        names = self.spelling.attributes + self.spelling.objects
        tokens = torch.stack([pieces.mean(0) for pieces in names])  # [A+O, w]
        self.tokens = nn.Parameter(tokens) if tuned.tokens else None
        self.dropout = nn.Dropout(dropout)

    def forward(self, pairs: Tensor) -> dict[str, Tensor]:
        """Unit-length prototypes by branch: [A, d], [O, d] and [P, d]."""
        tokens = None if self.tokens is None else self.dropout(self.tokens)
        counts = {"attributes": self.sizes[0], "objects": self.sizes[1], "pairs": len(pairs)}
        return {
            branch: in_chunks(
                partial(self._branch, branch, tokens, pairs), counts[branch], self.runtime
            )
            for branch in self.branches
        }

    def _branch(self, branch: str, tokens: Tensor | None, pairs: Tensor, chunk: slice) -> Tensor:
        prefix = self.prefixes.get(branch, self.spelling.prefix)
        if tokens is None:
            return self.spelling.encode(self._encode, prefix, pairs[chunk])
        attributes, objects = tokens[:, None].split(self.sizes)
        if branch == "pairs":
            endings = objects.index_select(0, pairs[chunk, 1])
            return self._encode(Prompts(prefix, attributes, pairs[chunk, 0], endings))
        return self._encode(
            Prompts.of(prefix, (attributes if branch == "attributes" else objects)[chunk])
        )

    def _encode(self, prompts: Prompts) -> Tensor:
        if not (self.runtime.compute.checkpointing and torch.is_grad_enabled()):
            return self.run_tower(prompts)
        size = max(1, CHECKPOINTED_TOKENS // self.positions(prompts))
        parts = (part.split(size) for part in (prompts.middle_of, prompts.endings))
        # The frozen tower draws no random numbers, so there is no generator to save.
        run = partial(checkpoint, self.run_tower, use_reentrant=False, preserve_rng_state=False)
        return torch.cat([run(Prompts(*prompts[:2], *own)) for own in zip(*parts, strict=True)])
