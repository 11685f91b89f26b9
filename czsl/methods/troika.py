"""Troika: Multi-Path Cross-Modal Traction for CZSL (Huang et al., 2024)."""

from typing import Annotated, Any, Self

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from czsl.config.schema import Auto, Count, Dropout, Weight
from czsl.layers import similarity
from czsl.layers.decomposition import Disentangler
from czsl.layers.transformer import MLP, LearnedProjection, attend, heads_for
from czsl.methods import Images, Labels, Method, MethodParams, Scorer, Scoring, Task, Text, Training

PULLED_AT_ONCE = 2**14  # prototypes, over all images of a batch
PUBLISHED = {  # layers, their dropout, primitive_weight, rate, batch
    "mit-states": (3, 0.1, 1.0, 1e-4, 64),
    "ut-zappos": (2, 0.0, 1.0, 5e-4, 128),
    "cgqa": (2, 0.0, 0.1, 3.125e-6, 16),
}


class TroikaParams(MethodParams):
    layers: Auto | Annotated[Count, Field(le=24)] = "auto"
    traction_dropout: Auto | Dropout = "auto"
    primitive_weight: Auto | Weight = "auto"
    dropout: Dropout = 0.5
    train: Training = Training(epochs=15, halve_every=5)

    @classmethod
    def automatic(cls, values: dict[str, Any], dataset: str) -> dict[str, Any]:
        keys = "layers", "traction_dropout", "primitive_weight", "lr", "batch_size"
        return dict(zip(keys, PUBLISHED.get(dataset, PUBLISHED["ut-zappos"][:3]), strict=False))


class TroikaScoring(Scoring):
    scoring: similarity.Rule = "paper"

    def logarithmic(self) -> Self:
        return self.model_copy(update={"scoring": "log"})


class Traction(nn.Module):
    """One layer in which prototypes attend to an image's tokens, and never to each other."""

    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__()
        self.query = nn.Linear(dim, dim, bias=False)
        self.key_value = nn.Linear(dim, 2 * dim, bias=False)
        self.out, self.mlp = nn.Linear(dim, dim), MLP(dim, dropout)
        self.heads, self.dropout = heads_for(dim), nn.Dropout(dropout)

    def forward(self, q: Tensor, keys_and_values: Tensor) -> Tensor:
        """[B, K, d], and `key_value` of the tokens."""
        keys, values = keys_and_values.chunk(2, 2)
        q = q + self.dropout(self.out(attend(self.query(q), keys, values, self.heads)))
        return q + self.dropout(self.mlp(q))


class Troika(Method):
    Params, ScoringParams = TroikaParams, TroikaScoring
    branches = ("attributes", "objects", "pairs")
    features = ("embedding", "patches")

    def __init__(self, params: Any, task: Task) -> None:
        super().__init__(params, task)
        tokens, dim = task.image_tokens(), task.dim
        self.project = tokens.project or LearnedProjection(tokens.width, dim)
        self.attribute, self.object = (Disentangler(dim, params.dropout) for _ in range(2))
        self.norm = nn.LayerNorm(dim)
        self.layers = nn.ModuleList(
            Traction(dim, params.traction_dropout) for _ in range(params.layers)
        )
        self.strength = nn.Parameter(torch.full((dim,), 0.1))  # λ

    def logits(self, images: Images, text: Text) -> list[Tensor]:
        """[B, A], [B, O] and [B, P]."""
        tokens, f = self.norm(self.project(images.tokens[-1])), images.embedding
        read = [layer.get_submodule("key_value")(tokens) for layer in self.layers]

        def cosines(feature: Tensor, t: Tensor) -> Tensor:
            q = t.expand(len(feature), -1, -1)
            for layer, own in zip(self.layers, read, strict=True):
                q = layer(q, own)
            return F.cosine_similarity(feature[:, None], t + self.strength * q, dim=2)

        size = max(1, PULLED_AT_ONCE // len(f))
        return [
            self.scale * torch.cat([cosines(feature, t) for t in text[branch].split(size)], 1)
            for branch, feature in zip(
                self.branches, (self.attribute(f), self.object(f), f), strict=True
            )
        ]

    def forward(self, images: Images, text: Text, labels: Labels) -> dict[str, Tensor]:
        a, o, c = map(F.cross_entropy, self.logits(images, text), labels)
        weight = self.params.primitive_weight
        return {"attribute": weight * a, "object": weight * o, "pair": c}

    def scorer(self, text: Text, pairs: Tensor) -> Scorer:
        def score(images: Images) -> Tensor:
            a, o, c = self.logits(images, text)
            return similarity.combine(self.scoring.scoring, a, o, c, pairs)

        return score


METHOD = Troika
