"""An exact short cut for CLIP's causal text tower, in which a token sees only earlier ones."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.anatomy import Anatomy
from czsl.backbones.text import Ending, PromptBatch, TextTower

Layer = Callable[[Tensor], Tensor]


class CausalBlock(NamedTuple):
    qkv: Layer  # with the LayerNorm before it: [tokens, w] → [tokens, 3w]
    heads: int
    output: Layer  # of the attention
    mlp: Layer  # with the LayerNorm before it


class CausalParts(NamedTuple):
    """What a family declares about its causal tower."""

    marks: tuple[int, int]  # ids of the start and end tokens
    positions: Tensor  # [L, w]
    blocks: list[CausalBlock]
    project: Layer  # from the end token's last state


class SharedPrefixTower(TextTower):
    """Runs the prefix once and each attribute once. Only a pair's last tokens are its own."""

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
        ending = Ending(model, lambda states: parts.project(states[:, -1]))
        super().__init__(model, embedding, tokenize, encode_ids, anatomy, ending)
        self.parts = parts
        self.run_block: Callable[..., Tensor] = _run_block  # which may be compiled

    def encode_prompts(self, prompts: PromptBatch) -> Tensor:
        *earlier, last = self.parts.blocks
        x, shapes, visible = self._through(earlier, prompts)
        mixed = _attend(last.qkv(x), shapes, prompts.middle_of, last.heads, visible)
        count, length = shapes[2]
        ends = slice(len(x) - count * length + length - 1, None, length)  # only these are read
        return self.parts.project(_add_branches(last, x[ends], mixed[ends]))

    def encode_states(self, prompts: PromptBatch) -> tuple[Tensor, Tensor]:
        x, shapes, _ = self._through(self.parts.blocks, prompts)
        parts = zip(x.split([count * length for count, length in shapes]), shapes, strict=True)
        [prefix], middles, endings = (part.view(*shape, x.shape[1]) for part, shape in parts)
        states = PromptBatch(prefix, middles, prompts.middle_of, endings).dense()
        return self.parts.project(states[:, -1]), states

    def _through(
        self, blocks: list[CausalBlock], prompts: PromptBatch
    ) -> tuple[Tensor, list[tuple[int, int]], Tensor]:
        """The states [tokens, w], each part's count and length, and which positions see which."""
        prefix, middles, middle_of, endings = prompts
        start, end = (self.embedding.weight[mark, None] for mark in self.parts.marks)
        endings = torch.cat([endings, end.expand(len(endings), 1, -1)], 1)
        parts = [torch.cat([start, prefix])[None], middles, endings]
        lengths = [part.shape[1] for part in parts]
        positions = self.parts.positions[: sum(lengths)].split(lengths)
        # One row a token, so that each linear layer is a single product.
        x = torch.cat(
            [(part + at).flatten(0, 1) for part, at in zip(parts, positions, strict=True)]
        )
        shapes = [(len(part), part.shape[1]) for part in parts]
        visible = torch.ones(sum(lengths), sum(lengths), dtype=torch.bool, device=x.device).tril()
        for block in blocks:
            x = self.run_block(block, x, shapes, middle_of, visible)
        return x, shapes, visible


def _run_block(
    block: CausalBlock, x: Tensor, shapes: list[tuple[int, int]], middle_of: Tensor, visible: Tensor
) -> Tensor:
    return _add_branches(block, x, _attend(block.qkv(x), shapes, middle_of, block.heads, visible))


def _add_branches(block: CausalBlock, x: Tensor, mixed: Tensor) -> Tensor:
    x = x + block.output(mixed)
    return x + block.mlp(x)


def _attend(
    qkv: Tensor, shapes: list[tuple[int, int]], middle_of: Tensor, heads: int, visible: Tensor
) -> Tensor:
    """[tokens, 3w] → [tokens, w]. Each part attends to itself and to the parts before it."""
    width = qkv.shape[1] // 3
    outputs, context = [], qkv.new_empty(1, 0, 2 * width)
    parts = qkv.split([count * length for count, length in shapes])
    for index, (part, (count, length)) in enumerate(zip(parts, shapes, strict=True)):
        query, own = part.view(count, length, 3 * width).split([width, 2 * width], 2)
        earlier = (
            context.index_select(0, middle_of) if index == 2 else context.expand(count, -1, -1)
        )
        context = torch.cat([earlier, own], 1)
        if length:
            q, k, v = (
                t.unflatten(2, (heads, -1)).transpose(1, 2) for t in (query, *context.chunk(2, 2))
            )
            total = context.shape[1]
            mask = visible[total - length : total, :total]
            mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=mask)
            outputs.append(mixed.transpose(1, 2).reshape(-1, width))
    return torch.cat(outputs)
