"""Exact short cuts for CLIP's causal text tower, in which a token sees only earlier ones."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.backbones.text import Prompts, TextTower


class CausalTower(TextTower):
    """Runs as many positions as the prompt has, where open_clip runs all 77."""

    model: Any

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__(model, model.token_embedding, tokenizer, self._encode_ids)
        self.marks = tokenizer.sot_token_id, tokenizer.eot_token_id

    def _encode_ids(self, ids: Tensor) -> Tensor:
        ends = ids.argmax(1)
        states = self._run(self.embedding(ids[:, : int(ends.max()) + 1]))
        return self._project(states[torch.arange(len(ids)), ends])

    def encode_prompts(self, prompts: Prompts) -> Tensor:
        return self._project(self._run(self._marked(prompts).dense())[:, -1])

    def _marked(self, prompts: Prompts) -> Prompts:
        """With the start and end tokens."""
        start, end = (self.model.token_embedding.weight[mark, None] for mark in self.marks)
        return prompts._replace(
            prefix=torch.cat([start, prompts.prefix]),
            endings=torch.cat([prompts.endings, end.expand(len(prompts.endings), 1, -1)], 1),
        )

    def _run(self, tokens: Tensor) -> Tensor:
        length = tokens.shape[1]
        x = tokens + self.model.positional_embedding[:length]
        return self.model.transformer(x, attn_mask=self.model.attn_mask[:length, :length])

    def _project(self, states: Tensor) -> Tensor:
        x, projection = self.model.ln_final(states), self.model.text_projection
        if projection is None:
            return x
        return projection(x) if isinstance(projection, nn.Linear) else x @ projection


class SharedPrefixTower(CausalTower):
    """Runs the prefix once and each attribute once. Only a pair's last tokens are its own."""

    shares_prefixes = True

    def encode_prompts(self, prompts: Prompts) -> Tensor:
        prefix, middles, middle_of, endings = self._marked(prompts)
        parts = [prefix[None], middles, endings]
        lengths = [part.shape[1] for part in parts]
        positions = self.model.positional_embedding[: sum(lengths)].split(lengths)
        # One row a token, so that each linear layer is a single product.
        x = torch.cat(
            [(part + at).flatten(0, 1) for part, at in zip(parts, positions, strict=True)]
        )
        shapes = [(len(part), part.shape[1]) for part in parts]
        blocks = self.model.transformer.resblocks
        for block in blocks:
            qkv = F.linear(block.ln_1(x), block.attn.in_proj_weight, block.attn.in_proj_bias)
            mixed = self._attend(qkv, shapes, middle_of, block.attn.num_heads)
            if block is blocks[-1]:  # only the end tokens are read
                ends = slice(len(x) - len(endings) * lengths[2] + lengths[2] - 1, None, lengths[2])
                x, mixed = x[ends], mixed[ends]
            x = x + block.ls_1(block.attn.out_proj(mixed))
            x = x + block.ls_2(block.mlp(block.ln_2(x)))
        return self._project(x)

    def _attend(
        self, qkv: Tensor, shapes: list[tuple[int, int]], middle_of: Tensor, heads: int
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
                    t.unflatten(2, (heads, -1)).transpose(1, 2)
                    for t in (query, *context.chunk(2, 2))
                )
                total = context.shape[1]
                mask = self.model.attn_mask[total - length : total, :total] == 0
                mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=mask)
                outputs.append(mixed.transpose(1, 2).reshape(-1, width))
        return torch.cat(outputs)
