"""CAMS: CZSL via Gated Cross-Attention and Multi-Space Disentanglement (Yang et al., 2025)."""

import math
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.config.schema import Auto, Count, Dropout, Share, Weight
from czsl.layers import similarity
from czsl.layers.similarity import cosine_to_unit
from czsl.layers.transformer import MLP, TransformerBlock, attend, heads_for
from czsl.methods import Images, Labels, Method, MethodParams, Scorer, Scoring, Task, Text, Training

PUBLISHED = {  # m, r, β, rate, batch
    "mit-states": (8, 128, 0.85, 1e-4, 64),
    "ut-zappos": (9, 64, 0.65, 2.5e-4, 64),
    "cgqa": (12, 128, 0.85, 1e-4, 64),
}
BETA = 0.85  # by which the epoch is chosen


class CAMSParams(MethodParams):
    blocks: Auto | Count = "auto"
    adapter_width: Auto | Count = "auto"
    latents: Count = 32
    primitive_weight: Weight = 0.5
    dropout: Dropout = 0.5
    block_dropout: Dropout = 0.1
    train: Training = Training(epochs=15, halve_every=5)

    @classmethod
    def automatic(cls, values: dict[str, Any], dataset: str) -> dict[str, Any]:
        keys = "blocks", "adapter_width", "beta", "lr", "batch_size"
        return dict(zip(keys, PUBLISHED.get(dataset, PUBLISHED["ut-zappos"][:3]), strict=False))

    def own_adapters(self) -> dict[str, Any]:
        return {"blocks": self.blocks, "width": self.adapter_width}


class CAMSScoring(Scoring):
    beta: Auto | Share = "auto"
    scoring: Literal["released", "log"] = "released"

    def logarithmic(self) -> Self:
        return self.model_copy(update={"scoring": "log"})


class GatedCrossAttention(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.heads, self.dropout = nn.LayerNorm(width), heads_for(width), dropout
        self.query = nn.Linear(width, width, bias=False)
        self.key_value = nn.Linear(width, 2 * width, bias=False)
        self.query_gate, self.value_gate, self.out = (nn.Linear(width, width) for _ in range(3))
        self.mlp = MLP(width, dropout)

    def forward(self, z: Tensor, tokens: Tensor) -> Tensor:
        """The latents [B, K, w], after they have read one block's tokens [B, S, w]."""
        q, (k, v) = self.query(self.norm(z)), self.key_value(self.norm(tokens)).chunk(2, 2)
        y = attend(q, k, v, self.heads, self.dropout * self.training)
        z = z + self.out((self.query_gate(q) * self.value_gate(y)).sigmoid() * y)
        return z + self.mlp(z)


class CAMS(Method):
    Params, ScoringParams = CAMSParams, CAMSScoring
    branches = ("attributes", "objects", "pairs")
    features = ("embedding", "patches")

    def __init__(self, params: Any, task: Task) -> None:
        super().__init__(params, task)
        self.token_blocks, width = params.blocks, task.image_tokens(params.blocks).width
        self.latents = nn.Parameter(torch.randn(params.latents, width))
        self.attention = GatedCrossAttention(width, params.block_dropout)
        self.spaces = nn.ModuleList(
            TransformerBlock(width, math.gcd(width, 8), params.block_dropout) for _ in self.branches
        )
        self.projections = nn.ModuleList(nn.Linear(width, task.dim, False) for _ in self.branches)
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(params.dropout)
        self.learned_scale = nn.Parameter(torch.tensor([task.logit_scale]))

    def logits(self, images: Images, text: Text) -> list[Tensor]:
        """Of the attributes, the objects, the pairs, and the pairs by the tower's embedding."""
        z = self.dropout(self.latents).expand(len(images.embedding), -1, -1)
        for tokens in images.tokens:
            z = self.attention(z, tokens)
        features = [
            self.dropout(project(self.norm(space(z).mean(1))))
            for space, project in zip(self.spaces, self.projections, strict=True)
        ]
        sides = zip([*features, images.embedding], [*self.branches, "pairs"], strict=True)
        return [self.learned_scale * cosine_to_unit(f, text[branch]) for f, branch in sides]

    def forward(self, images: Images, text: Text, labels: Labels) -> dict[str, Tensor]:
        a, o, c, g = map(F.cross_entropy, self.logits(images, text), [*labels, labels.pair])
        weight = self.params.primitive_weight
        return {"attribute": weight * a, "object": weight * o, "pair": c, "global": g}

    def scorer(self, text: Text, pairs: Tensor) -> Scorer:
        def score(images: Images) -> Tensor:
            a, o, c, g = self.logits(images, text)
            beta = BETA if self.scoring.beta == "auto" else self.scoring.beta
            return similarity.combine(self.scoring.scoring, a, o, torch.lerp(c, g, beta), pairs)

        return score


METHOD = CAMS
