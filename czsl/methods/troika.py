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

# Each image has its own copy of every prototype. This many copies go through traction at a time.
PULLED_AT_ONCE = 2**14
PUBLISHED_KEYS = ("layers", "traction_dropout", "primitive_weight", "lr", "batch_size")
PUBLISHED = {  # the authors' values of those keys
    "mit-states": (3, 0.1, 1.0, 1e-4, 64),
    "ut-zappos": (2, 0.0, 1.0, 5e-4, 128),
    "cgqa": (2, 0.0, 0.1, 3.125e-6, 16),
}


class TroikaParams(MethodParams):
    """Holds the params that Troika's training reads."""

    layers: Auto | Annotated[Count, Field(le=24)] = "auto"
    traction_dropout: Auto | Dropout = "auto"
    primitive_weight: Auto | Weight = "auto"
    dropout: Dropout = 0.5
    train: Training = Training(epochs=15, halve_every=5)

    @classmethod
    def automatic(cls, values: dict[str, Any], dataset: str) -> dict[str, Any]:
        """Return the authors' values for the data set, which replace `auto`.

        Any other data set gets those of UT-Zappos, except the learning rate and the batch size.
        """
        published = PUBLISHED.get(dataset, PUBLISHED["ut-zappos"][:3])
        return dict(zip(PUBLISHED_KEYS, published, strict=False))


class TroikaScoring(Scoring):
    """Holds the rule by which Troika's three branches are combined into one score."""

    scoring: similarity.Rule = "paper"

    def logarithmic(self) -> Self:
        """Return these params with the rule "log", to whose scores a log prior can be added."""
        return self.model_copy(update={"scoring": "log"})


class Traction(nn.Module):
    """Lets prototypes attend to an image's tokens, and never to each other, for one layer."""

    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__()
        self.query = nn.Linear(dim, dim, bias=False)
        self.key_value = nn.Linear(dim, 2 * dim, bias=False)
        self.out = nn.Linear(dim, dim)
        self.mlp = MLP(dim, dropout)
        self.heads = heads_for(dim)
        self.dropout = nn.Dropout(dropout)

    def forward(self, q: Tensor, keys_and_values: Tensor) -> Tensor:
        """Return the text embeddings `q` [B, K, d] after cross-attention to the image and an MLP.

        `keys_and_values` [B, S, 2d] is this layer's `key_value` applied to the image's tokens. The
        caller computes it once for all chunks of text embeddings.
        """
        keys, values = keys_and_values.chunk(2, 2)
        q = q + self.dropout(self.out(attend(self.query(q), keys, values, self.heads)))
        return q + self.dropout(self.mlp(q))


class Troika(Method):
    """Scores attributes, objects and pairs against prompts that are pulled towards each image."""

    Params, ScoringParams = TroikaParams, TroikaScoring
    branches = ("attributes", "objects", "pairs")
    features = ("embedding", "patches")

    def __init__(self, params: Any, task: Task) -> None:
        super().__init__(params, task)
        tokens = task.image_tokens()
        dim = task.dim
        self.project = tokens.project or LearnedProjection(tokens.width, dim)
        self.attribute = Disentangler(dim, params.dropout)
        self.object = Disentangler(dim, params.dropout)
        self.norm = nn.LayerNorm(dim)
        self.layers = nn.ModuleList(
            Traction(dim, params.traction_dropout) for _ in range(params.layers)
        )
        self.strength = nn.Parameter(torch.full((dim,), 0.1))  # λ

    def logits(self, images: Images, text: Text) -> list[Tensor]:
        """Return the logits of the attributes [B, A], the objects [B, O] and the pairs [B, P]."""
        tokens = self.norm(self.project(images.tokens[-1]))
        keys_and_values = [layer.get_submodule("key_value")(tokens) for layer in self.layers]

        def cosines(feature: Tensor, t: Tensor) -> Tensor:
            """Return the cosines [B, K] of image `feature` [B, d] to text embeddings `t` [K, d].

            Each text embedding is first shifted by cross-attention to that image's tokens.
            """
            q = t.expand(len(feature), -1, -1)
            for layer, layer_keys_and_values in zip(self.layers, keys_and_values, strict=True):
                q = layer(q, layer_keys_and_values)
            return F.cosine_similarity(feature[:, None], t + self.strength * q, dim=2)

        embedding = images.embedding
        features = (self.attribute(embedding), self.object(embedding), embedding)
        chunk_size = max(1, PULLED_AT_ONCE // len(embedding))
        logits = []
        for branch, feature in zip(self.branches, features, strict=True):
            chunks = text[branch].split(chunk_size)
            logits.append(self.scale * torch.cat([cosines(feature, t) for t in chunks], 1))
        return logits

    def forward(self, images: Images, text: Text, labels: Labels) -> dict[str, Tensor]:
        """Return Troika's weighted cross-entropy losses for the attribute, object and pair."""
        a, o, c = self.logits(images, text)
        weight = self.params.primitive_weight
        return {
            "attribute": weight * F.cross_entropy(a, labels.attribute),
            "object": weight * F.cross_entropy(o, labels.object),
            "pair": F.cross_entropy(c, labels.pair),
        }

    def scorer(self, text: Text, pairs: Tensor) -> Scorer:
        """Return a function from a batch of images to Troika's scores [B, P] for `pairs`.

        It combines the attribute, object and pair logits by the configured scoring rule.
        """

        def score(images: Images) -> Tensor:
            a, o, c = self.logits(images, text)
            return similarity.combine(self.scoring.scoring, a, o, c, pairs)

        return score


METHOD = Troika
