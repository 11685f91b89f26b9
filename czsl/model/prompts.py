"""Text prototypes from learned prompts, through the frozen text tower."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

from czsl.backbones.text import PromptBatch, TextTower
from czsl.compute.cpu_kernels import checkpointed
from czsl.compute.runtime import Runtime
from czsl.config.tuning import MODES, Tuning
from czsl.data.vocabulary import Vocabulary
from czsl.features.text_features import NameTokens, encode_in_chunks

CHECKPOINTED_TOKENS = 4096  # whose activations are held at once
STATES_AT_ONCE = 2**14


class SoftPrompts(nn.Module):
    """A prefix for each branch, and one token for each primitive that the branches share.

    A prefix starts as "a photo of", and a token as the mean of its name's word pieces. Where the
    tokens are not learned, there is only the pair branch, and names keep all of their pieces
    unless `one_token_names` is set.
    """

    def __init__(
        self,
        tower: TextTower,
        vocabulary: Vocabulary,
        runtime: Runtime,
        branches: tuple[str, ...],
        dropout: float,
        tuned: Tuning = MODES["prompts"],
        one_token_names: bool = False,
    ) -> None:
        super().__init__()
        self.runtime = runtime
        self.branches = branches
        self.sizes = list(vocabulary.shape)
        self.names = NameTokens(tower, vocabulary)
        # A function, not the module: the frozen tower is no part of what is trained and saved.
        self.run_tower: Callable[[PromptBatch], Tensor] = tower.encode_prompts
        self.run_states: Callable[[PromptBatch], tuple[Tensor, Tensor]] = tower.encode_states
        self.positions: Callable[[PromptBatch], int] = tower.positions
        self.prefixes = nn.ParameterDict(
            {branch: self.names.prefix.clone() for branch in branches if tuned.prefix}
        )
        names = self.names.attributes + self.names.objects
        tokens = torch.stack([pieces.mean(0) for pieces in names])  # [A+O, w]
        self.tokens = nn.Parameter(tokens) if tuned.tokens else None
        self.dropout = nn.Dropout(dropout)
        self.frozen_tokens = tokens if one_token_names else None

    def forward(self, pairs: Tensor) -> dict[str, Tensor]:
        """Encode the learned prompts with the text tower into unit-length embeddings.

        The result has whichever the method uses of "attributes" [A, d], "objects" [O, d] and
        "pairs" [P, d], the last for the attribute-object `pairs` [P, 2].
        """
        tokens = self.frozen_tokens if self.tokens is None else self.dropout(self.tokens)
        counts = {"attributes": self.sizes[0], "objects": self.sizes[1], "pairs": len(pairs)}
        return {
            branch: encode_in_chunks(
                partial(self._branch, branch, tokens, pairs),
                counts[branch],
                self.runtime,
                self.names.tokens,
            )
            for branch in self.branches
        }

    def states(self, pairs: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Run the text tower on the learned prompts of `pairs` [P, 2], n pairs at a time.

        Yield each chunk's embeddings [n, d] and its token states [n, L, w] after the last block.
        """
        assert self.tokens is not None
        prompts = self._pair_prompts(self.dropout(self.tokens), pairs)
        run, max_tokens = self.run_states, STATES_AT_ONCE
        if self.runtime.compute.checkpointing and torch.is_grad_enabled():
            run, max_tokens = partial(checkpointed, self.runtime, run), CHECKPOINTED_TOKENS
        for chunk in self._chunks(prompts, max_tokens):
            with self.runtime.autocast():
                output, states = run(chunk)
            yield output.to(self.tokens.dtype), states.to(self.tokens.dtype)

    def _pair_prompts(self, tokens: Tensor, pairs: Tensor) -> PromptBatch:
        """Build the prompt "prefix, attribute token, object token" for each of `pairs` [P, 2].

        `tokens` [A+O, w] has one embedding for each attribute, and then one for each object.
        """
        attributes, objects = tokens[:, None].split(self.sizes)
        prefix = self.prefixes.get("pairs", self.names.prefix)
        return PromptBatch(prefix, attributes, pairs[:, 0], objects.index_select(0, pairs[:, 1]))

    def _chunks(self, prompts: PromptBatch, max_tokens: int) -> Iterator[PromptBatch]:
        """Split the prompts into batches of at most `max_tokens` tokens."""
        size = max(1, max_tokens // self.positions(prompts))
        pieces = zip(prompts.middle_of.split(size), prompts.endings.split(size), strict=True)
        for middle_of, endings in pieces:
            yield PromptBatch(prompts.prefix, prompts.middles, middle_of, endings)

    def _branch(self, branch: str, tokens: Tensor | None, pairs: Tensor, chunk: slice) -> Tensor:
        """Return the text features of the slice `chunk` of one kind of prompt.

        `branch` is the kind: "attributes", "objects" or "pairs", the last for `pairs` [P, 2].
        `tokens` [A+O, w] has one embedding for each attribute and object name. If it is None, pair
        prompts are built from the names' original word pieces.
        """
        prefix = self.prefixes.get(branch, self.names.prefix)
        if tokens is None:
            return self.names.encode(self._encode, prefix, pairs[chunk])
        if branch == "pairs":
            return self._encode(self._pair_prompts(tokens, pairs[chunk]))
        attributes, objects = tokens[:, None].split(self.sizes)
        return self._encode(
            PromptBatch.of(prefix, (attributes if branch == "attributes" else objects)[chunk])
        )

    def _encode(self, prompts: PromptBatch) -> Tensor:
        """Run the text tower on the prompts, with activation checkpointing if that is on."""
        if not (self.runtime.compute.checkpointing and torch.is_grad_enabled()):
            return self.run_tower(prompts)
        chunks = self._chunks(prompts, CHECKPOINTED_TOKENS)
        return torch.cat([checkpointed(self.runtime, self.run_tower, chunk) for chunk in chunks])
