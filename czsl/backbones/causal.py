"""This module speeds up CLIP's causal text tower by computing shared beginnings only once.

The result is exact, because in a causal tower a token sees only earlier tokens.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.anatomy import Anatomy
from czsl.backbones.text import Ending, PromptBatch, TextTower

Layer = Callable[[Tensor], Tensor]


class CausalBlock(NamedTuple):
    """A CausalBlock holds the layers of one transformer block as plain functions."""

    qkv: Layer  # with the LayerNorm before it: [tokens, w] → [tokens, 3w]
    heads: int
    output: Layer  # the attention's output projection
    mlp: Layer  # with the LayerNorm before it


class CausalParts(NamedTuple):
    """CausalParts holds the pieces of a causal text tower, as its family gives them."""

    boundary_ids: tuple[int, int]  # ids of the start and end tokens
    positions: Tensor  # [L, w]: the position embeddings
    blocks: list[CausalBlock]
    project: Layer  # from the end token's last state to the prompt's features


@contextmanager
def _without_cudnn_attention() -> Iterator[None]:
    """Keep attention away from cuDNN, which would build a plan for each of the prompts' shapes."""
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


class SharedPrefixTower(TextTower):
    """This text tower runs the prefix once and each attribute once, however many pairs there are.

    Only the last tokens of a pair's prompt are computed for that pair alone.
    """

    shares_prefixes = True

    def __init__(
        self,
        model: nn.Module,
        embedding: nn.Embedding,
        tokenize: Callable[[list[str]], Tensor],
        encode_ids: Layer,
        anatomy: Anatomy,
        parts: CausalParts,
    ) -> None:
        """Wrap a causal text model so that tokens that begin many prompts are computed once.

        `tokenize` turns texts into ids, and `encode_ids` turns ids into features. `embedding` is
        the table of token embeddings, and `anatomy` locates the blocks in `model`. `parts` holds
        the model's layers as separate functions, so that they can be run on pieces of a prompt.
        """
        ending = Ending(model, lambda states: parts.project(states[:, -1]))
        super().__init__(model, embedding, tokenize, encode_ids, anatomy, ending)
        self.parts = parts
        self.run_block: Callable[..., Tensor] = _run_block  # `compile_blocks` may replace it

    @_without_cudnn_attention()
    def encode_prompts(self, prompts: PromptBatch) -> Tensor:
        """Return the features [P, d] of prompts that are given as token embeddings."""
        *earlier, last = self.parts.blocks
        x, shapes, visible = self._run_blocks(earlier, prompts)
        attended = _attend(last.qkv(x), shapes, prompts.middle_of, last.heads, visible)
        count, length = shapes[2]
        # Only the end tokens are read, so the rest of the last block runs on them alone.
        ends = slice(len(x) - count * length + length - 1, None, length)
        return self.parts.project(_add_branches(last, x[ends], attended[ends]))

    @_without_cudnn_attention()
    def encode_states(self, prompts: PromptBatch) -> tuple[Tensor, Tensor]:
        """Return the prompts' features [P, d], and the last block's token states [P, L, w]."""
        x, shapes, _ = self._run_blocks(self.parts.blocks, prompts)
        parts = zip(x.split([count * length for count, length in shapes]), shapes, strict=True)
        [prefix], middles, endings = (part.view(*shape, x.shape[1]) for part, shape in parts)
        states = PromptBatch(prefix, middles, prompts.middle_of, endings).dense()
        return self.parts.project(states[:, -1]), states

    def _run_blocks(
        self, blocks: list[CausalBlock], prompts: PromptBatch
    ) -> tuple[Tensor, list[tuple[int, int]], Tensor]:
        """Run transformer `blocks` on prompts, after adding start, end and position embeddings.

        A prompt is a prefix that all share, a middle (such as an attribute) that some share, and an
        ending of its own. This returns the token states [tokens, w] of the prefix, the middles and
        the endings one after another, the (count, length) of each of these three groups, and the
        causal attention mask.
        """
        prefix, middles, middle_of, endings = prompts
        start, end = (self.embedding.weight[token_id, None] for token_id in self.parts.boundary_ids)
        endings = torch.cat([endings, end.expand(len(endings), 1, -1)], 1)
        parts = [torch.cat([start, prefix])[None], middles, endings]
        lengths = [part.shape[1] for part in parts]
        positions = self.parts.positions[: sum(lengths)].split(lengths)
        # With one row for each token, each linear layer is a single matrix product.
        x = torch.cat(
            [
                (part + position).flatten(0, 1)
                for part, position in zip(parts, positions, strict=True)
            ]
        )
        shapes = [(len(part), part.shape[1]) for part in parts]
        visible = torch.ones(sum(lengths), sum(lengths), dtype=torch.bool, device=x.device).tril()
        for block in blocks:
            x = self.run_block(block, x, shapes, middle_of, visible)
        return x, shapes, visible


def _run_block(
    block: CausalBlock, x: Tensor, shapes: list[tuple[int, int]], middle_of: Tensor, visible: Tensor
) -> Tensor:
    """Return the token states [tokens, w] after running one causal transformer block on `x`.

    The rows of `x` are the prompts' shared prefix, their distinct middles and their endings, whose
    (count, length) are `shapes`. `middle_of` is the index of each ending's middle, and `visible` is
    the causal mask.
    """
    return _add_branches(block, x, _attend(block.qkv(x), shapes, middle_of, block.heads, visible))


def _add_branches(block: CausalBlock, x: Tensor, attended: Tensor) -> Tensor:
    """Return a transformer block's output, given its input `x` and its attention's result.

    `attended` goes through the output projection and is added to `x`. The MLP's output for that sum
    is then added to it.
    """
    x = x + block.output(attended)
    return x + block.mlp(x)


def _attend(
    qkv: Tensor, shapes: list[tuple[int, int]], middle_of: Tensor, heads: int, visible: Tensor
) -> Tensor:
    """Return causal attention's output [tokens, w] from queries, keys and values [tokens, 3w].

    The rows are three groups of tokens, whose (count, length) are `shapes`: the prefix that all
    prompts share, their distinct middles, and each prompt's ending. A token attends to itself and
    to the earlier tokens of its own prompt. `middle_of` is the index of each ending's middle, and
    `visible` is the causal mask.
    """
    width = qkv.shape[1] // 3
    outputs = []
    context = qkv.new_empty(1, 0, 2 * width)  # the keys and values of the parts so far
    parts = qkv.split([count * length for count, length in shapes])
    for index, (part, (count, length)) in enumerate(zip(parts, shapes, strict=True)):
        query, keys_and_values = part.view(count, length, 3 * width).split([width, 2 * width], 2)
        if index == 2:  # each ending follows its own middle
            earlier = context.index_select(0, middle_of)
        else:
            earlier = context.expand(count, -1, -1)
        context = torch.cat([earlier, keys_and_values], 1)
        if length:
            q, k, v = (
                t.unflatten(2, (heads, -1)).transpose(1, 2) for t in (query, *context.chunk(2, 2))
            )
            total = context.shape[1]
            mask = visible[total - length : total, :total]
            attended = F.scaled_dot_product_attention(q, k, v, attn_mask=mask)
            outputs.append(attended.transpose(1, 2).reshape(-1, width))
    return torch.cat(outputs)
