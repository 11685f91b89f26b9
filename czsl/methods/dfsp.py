"""DFSP, text to image: Decomposed Soft Prompt Guided Fusion Enhancing (Lu et al., 2023)."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.config.schema import Dropout, Share, Weight
from czsl.layers.similarity import cosine, cosine_to_unit
from czsl.layers.transformer import LearnedProjection, TransformerBlock, heads_for
from czsl.methods import (
    Images,
    Labels,
    Method,
    MethodParams,
    PromptStates,
    Scorer,
    Task,
    Text,
    Training,
)

RATES = {"mit-states": 1e-4, "ut-zappos": 5e-4, "cgqa": 5e-5}


class DFSPParams(MethodParams):
    fused_share: Share = 0.2
    plain_weight: Weight = 0.1
    primitive_weight: Weight = 0.01
    dropout: Dropout = 0.3
    train: Training = Training()

    @classmethod
    def automatic(cls, values: dict[str, Any], dataset: str) -> dict[str, Any]:
        return {"lr": RATES[dataset], "batch_size": 256} if dataset in RATES else {}


class DFSP(Method):
    Params = DFSPParams
    mode = "prompts"
    branches = ("pairs",)
    features = ("embedding", "patches")
    reads_states = True

    def __init__(self, params: DFSPParams, task: Task) -> None:
        super().__init__(params, task)
        image, text, self.sizes = task.image_tokens(), task.text_tokens(), task.vocabulary.shape
        assert text.project
        self.project_image = image.project or LearnedProjection(image.width, task.dim)
        self.project_text = text.project
        self.widen = nn.Linear(text.width, image.width)
        # The LayerNorm that follows would cancel a bias, which is the same across a token.
        self.mix = nn.Linear(sum(self.sizes) * text.length, image.length, bias=False)
        self.dropout = nn.Dropout(params.dropout)
        self.cross = TransformerBlock(image.width, heads_for(image.width), cross=True)
        self.image_block = TransformerBlock(image.width, heads_for(image.width), params.dropout)
        self.text_block = TransformerBlock(text.width, heads_for(text.width), params.dropout)
        self.seen = nn.Buffer(torch.from_numpy(task.vocabulary.seen), persistent=False)

    def blend(self, plain: Tensor, fused: Tensor) -> Tensor:
        return torch.lerp(plain, fused, self.params.fused_share)

    def sums(self, values: Tensor, pairs: Tensor) -> Tensor:
        """[P, …] → [A+O, …]: over the pairs that have each primitive."""
        zeros = values.new_zeros(sum(self.sizes), *values.shape[1:])
        return zeros.index_add(0, pairs[:, 0], values).index_add(
            0, self.sizes[0] + pairs[:, 1], values
        )

    def counts(self, pairs: Tensor) -> Tensor:
        """[A+O]. A primitive that no pair has gets the mean 0."""
        return self.sums(self.mix.weight.new_ones(len(pairs)), pairs).clamp(min=1)

    def read_states(self, chunks: Iterable[PromptStates], pairs: Tensor) -> Text:
        """The text side. What the images attend to is a mean over all of the candidates."""
        plain, fused, total, start = [], pairs.new_empty(0), torch.zeros(()), 0
        for t, states in chunks:
            own, start = slice(start, start + len(t)), start + len(t)
            total = total + self.sums(states, pairs[own])
            fused = fused if own.start else t.new_empty(len(pairs), t.shape[1])
            fused[own] = F.normalize(self.blend(t, self.project_text(self.text_block(states))))
            plain += [t] * self.training  # only the losses read it
        primitives = self.widen(total / self.counts(pairs)[:, None, None])  # [A+O, L, w]
        text = {"pairs": fused, "memory": self.dropout(self.mix(primitives.flatten(0, 1).T).T)}
        return text | ({"plain": torch.cat(plain)} if plain else {})

    def logits(self, images: Images, text: Text) -> Tensor:
        """[B, P], of the fused features."""
        tokens = self.image_block(self.cross(images.tokens[-1], text["memory"]))
        feature = self.blend(images.embedding, self.project_image(tokens)[:, 0])
        return self.scale * cosine_to_unit(feature, text["pairs"])

    def forward(self, images: Images, text: Text, labels: Labels) -> dict[str, Tensor]:
        plain = self.scale * cosine(images.embedding, text["plain"])
        a, o = (self.sums(plain.T, self.seen).T / self.counts(self.seen)).split(list(self.sizes), 1)
        return {
            "fused": F.cross_entropy(self.logits(images, text), labels.pair),
            "plain": self.params.plain_weight * F.cross_entropy(plain, labels.pair),
            "attribute": self.params.primitive_weight * F.cross_entropy(a, labels.attribute),
            "object": self.params.primitive_weight * F.cross_entropy(o, labels.object),
        }

    def scorer(self, text: Text, pairs: Tensor) -> Scorer:
        return lambda images: self.logits(images, text)


METHOD = DFSP
