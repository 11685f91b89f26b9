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

PUBLISHED_KEYS = ("blocks", "adapter_width", "beta", "lr", "batch_size")
PUBLISHED = {  # the authors' values of those keys. The paper calls the first three m, r and β.
    "mit-states": (8, 128, 0.85, 1e-4, 64),
    "ut-zappos": (9, 64, 0.65, 2.5e-4, 64),
    "cgqa": (12, 128, 0.85, 1e-4, 64),
}
BETA = 0.85  # the β with which the best epoch is chosen, so that changing `beta` retrains nothing


class CAMSParams(MethodParams):
    """Holds the params that CAMS's training reads."""

    blocks: Auto | Count = "auto"
    adapter_width: Auto | Count = "auto"
    latents: Count = 32
    primitive_weight: Weight = 0.5
    dropout: Dropout = 0.5
    block_dropout: Dropout = 0.1
    train: Training = Training(epochs=15, halve_every=5)

    @classmethod
    def automatic(cls, values: dict[str, Any], dataset: str) -> dict[str, Any]:
        """Return the authors' values for the data set, which replace `auto`.

        Any other data set gets those of UT-Zappos, except the learning rate and the batch size.
        """
        published = PUBLISHED.get(dataset, PUBLISHED["ut-zappos"][:3])
        return dict(zip(PUBLISHED_KEYS, published, strict=False))

    def adapter_overrides(self) -> dict[str, Any]:
        """Return the adapter settings that CAMS overrides: how many blocks, and how wide."""
        return {"blocks": self.blocks, "width": self.adapter_width}


class CAMSScoring(Scoring):
    """Holds the params by which CAMS's four branches are combined into one score."""

    beta: Auto | Share = "auto"  # the global branch's share of a pair's logit
    scoring: Literal["released", "log"] = "released"

    def logarithmic(self) -> Self:
        """Return these params with the rule "log", to whose scores a log prior can be added."""
        return self.model_copy(update={"scoring": "log"})


class GatedCrossAttention(nn.Module):
    """Lets latent vectors attend to an image's tokens, with a learned gate on what they take."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.heads = heads_for(width)
        self.dropout = dropout
        self.query = nn.Linear(width, width, bias=False)
        self.key_value = nn.Linear(width, 2 * width, bias=False)
        self.query_gate = nn.Linear(width, width)
        self.value_gate = nn.Linear(width, width)
        self.out = nn.Linear(width, width)
        self.mlp = MLP(width, dropout)

    def forward(self, z: Tensor, tokens: Tensor) -> Tensor:
        """Update the latent vectors `z` [B, K, w] by gated cross-attention, and return them.

        They attend to the image `tokens` [B, S, w] of one transformer block, and then pass an MLP.
        Both steps are residual.
        """
        q = self.query(self.norm(z))
        k, v = self.key_value(self.norm(tokens)).chunk(2, 2)
        y = attend(q, k, v, self.heads, self.dropout if self.training else 0.0)
        gate = (self.query_gate(q) * self.value_gate(y)).sigmoid()
        z = z + self.out(gate * y)
        return z + self.mlp(z)


class CAMS(Method):
    """Reads the tower's last blocks into latents, and maps them to a space for each branch."""

    Params, ScoringParams = CAMSParams, CAMSScoring
    branches = ("attributes", "objects", "pairs")
    features = ("embedding", "patches")

    def __init__(self, params: Any, task: Task) -> None:
        super().__init__(params, task)
        self.token_blocks = params.blocks
        width = task.image_tokens(params.blocks).width
        self.latents = nn.Parameter(torch.randn(params.latents, width))
        self.attention = GatedCrossAttention(width, params.block_dropout)
        self.spaces = nn.ModuleList(
            TransformerBlock(width, math.gcd(width, 8), params.block_dropout) for _ in self.branches
        )
        self.projections = nn.ModuleList(nn.Linear(width, task.dim, False) for _ in self.branches)
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(params.dropout)
        self.learned_scale = nn.Parameter(torch.tensor([task.logit_scale]))

    def logits(self, images: Images, text: Text) -> list[Tensor]:
        """Return the attribute [B, A], object [B, O], pair [B, P] and global [B, P] logits.

        The first three compare the text with learned latent vectors that have attended to the
        image's tokens. The global ones compare the pairs' text with the image tower's final
        embedding.
        """
        z = self.dropout(self.latents).expand(len(images.embedding), -1, -1)
        for tokens in images.tokens:
            z = self.attention(z, tokens)
        features = [
            self.dropout(project(self.norm(space(z).mean(1))))
            for space, project in zip(self.spaces, self.projections, strict=True)
        ]
        features.append(images.embedding)
        return [
            self.learned_scale * cosine_to_unit(feature, text[branch])
            for feature, branch in zip(features, [*self.branches, "pairs"], strict=True)
        ]

    def forward(self, images: Images, text: Text, labels: Labels) -> dict[str, Tensor]:
        """Return CAMS's weighted cross-entropy losses: attribute, object, pair and global.

        The global loss classifies pairs by the image tower's final embedding.
        """
        a, o, c, g = self.logits(images, text)
        weight = self.params.primitive_weight
        return {
            "attribute": weight * F.cross_entropy(a, labels.attribute),
            "object": weight * F.cross_entropy(o, labels.object),
            "pair": F.cross_entropy(c, labels.pair),
            "global": F.cross_entropy(g, labels.pair),
        }

    def scorer(self, text: Text, pairs: Tensor) -> Scorer:
        """Return a function from a batch of images to CAMS's scores [B, P] for `pairs`.

        The pair logits are mixed with the global ones (from the image tower's final embedding),
        which get the share `beta`. The scoring rule then adds the attribute's and object's
        probabilities, as a product or as logarithms.
        """

        def score(images: Images) -> Tensor:
            a, o, c, g = self.logits(images, text)
            beta = BETA if self.scoring.beta == "auto" else self.scoring.beta
            return similarity.combine(self.scoring.scoring, a, o, torch.lerp(c, g, beta), pairs)

        return score


METHOD = CAMS
