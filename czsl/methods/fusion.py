"""Fusion: a weighted mean log-score of experts that make unlike mistakes.

Each expert learns alone, with a loss of its own. Trained through their sum, they would divide
the work between them, and the mean would lose what it gains from their independence.
"""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, field_validator
from torch import Tensor, nn

from czsl.layers.decomposition import Disentangler
from czsl.layers.gaussian import AdditiveGaussian
from czsl.layers.similarity import pair_sum
from czsl.methods import Images, Labels, Method, MethodParams, Scorer, Task, Text, Training
from czsl.schema import Count, Dropout, Positive, Weight

Expert = Literal["words", "layers", "gaussian"]
# The Gaussian is calibrated, while the trained experts are too sure of themselves.
WEIGHTS = {"words": 1, "layers": 1, "gaussian": 2}
SMOOTHING = 0.1


class FusionParams(MethodParams):
    experts: list[Expert] = Field(default=["words", "layers", "gaussian"])
    hidden: Count = 512
    dropout: Dropout = 0.5
    noise: Weight = 0.4
    shrinkage: Positive = 0.5
    train: Training = Training(epochs=12, lr=5e-4, batch_size=64)

    @field_validator("experts")
    @classmethod
    def _trainable(cls, experts: list[Expert]) -> list[Expert]:
        if {"words", "layers"}.isdisjoint(experts) or len(set(experts)) < len(experts):
            raise ValueError("should name each expert at most once, and words or layers among them")
        return experts


class Fusion(Method):
    Params = FusionParams
    features = ("embedding", "layers")

    def __init__(self, params: FusionParams, task: Task) -> None:
        super().__init__(params, task)
        self.sizes = list(task.vocabulary.shape)
        self.seen = nn.Buffer(torch.from_numpy(task.vocabulary.seen), persistent=False)
        if "words" in params.experts:
            self.branches = ("attributes", "objects")
            self.attribute = Disentangler(task.dim, params.dropout)
            self.object = Disentangler(task.dim, params.dropout)
        if "layers" in params.experts:
            self.perceptron = nn.Sequential(
                nn.Linear(task.layers_dim, params.hidden, bias=False),
                nn.BatchNorm1d(params.hidden),
                nn.GELU(),
                nn.Dropout(params.dropout),
                nn.Linear(params.hidden, sum(self.sizes)),
            )
        if "gaussian" in params.experts:
            self.gaussian = AdditiveGaussian(task.vocabulary.shape, task.layers_dim)

    def prepare(self, images: Images, labels: Labels) -> None:
        if "gaussian" in self.params.experts:
            self.gaussian.fit(images.layers, self.seen[labels.pair], self.params.shrinkage)

    def words(self, images: Images, text: Text) -> tuple[Tensor, Tensor]:
        """CoFAD's factorised logits, without its clusters: [B, A] and [B, O]."""
        return (
            self.scale * self.attribute.similarity(images.embedding, text["attributes"]),
            self.scale * self.object.similarity(images.embedding, text["objects"]),
        )

    def logits(self, expert: Expert, images: Images, text: Text, pairs: Tensor) -> Tensor:
        """[B, P]"""
        match expert:
            case "words":
                return pair_sum(*self.words(images, text), pairs)
            case "layers":
                layers = images.layers.joined()
                if self.training:  # another image is noise with the data's own covariance
                    layers = layers + self.params.noise * layers.roll(1, dims=0)
                a, o = self.perceptron(layers).split(self.sizes, dim=1)
                return pair_sum(a, o, pairs)
            case "gaussian":
                return self.gaussian(images.layers, pairs)

    def forward(self, images: Images, text: Text, labels: Labels) -> dict[str, Tensor]:
        """`words` is trained against all A×O pairs, and the others against the seen pairs alone.

        The Gaussian has nothing to learn, but its loss keeps adapters from moving away from it.
        """
        losses = {}
        for expert in self.params.experts:
            if expert == "words":
                a, o = self.words(images, text)
                losses[expert] = F.cross_entropy(a, labels.attribute) + F.cross_entropy(
                    o, labels.object
                )
            else:
                logits = self.logits(expert, images, text, self.seen)
                smoothing = SMOOTHING if expert == "layers" else 0.0
                losses[expert] = F.cross_entropy(logits, labels.pair, label_smoothing=smoothing)
        return losses

    def scorer(self, text: Text, pairs: Tensor) -> Scorer:
        whole = sum(WEIGHTS[expert] for expert in self.params.experts)

        def score(images: Images) -> Tensor:
            total = images.embedding.new_zeros(len(images.embedding), len(pairs))
            for expert in self.params.experts:
                total.add_(self.logits(expert, images, text, pairs), alpha=WEIGHTS[expert] / whole)
            return total.log_softmax(1)

        return score


METHOD = Fusion
