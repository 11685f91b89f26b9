"""Fusion scores a pair by a weighted sum of the log-scores of experts that err differently.

Each expert learns alone, with a loss of its own. Trained through their sum, they would divide the
work between them, and the sum would lose what it gains from their independence.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, get_args

import torch
import torch.nn.functional as F
from pydantic import Field, field_validator
from torch import Tensor, nn

from czsl.config.schema import Count, Dropout, Positive, Weight
from czsl.layers import stacking
from czsl.layers.decomposition import Disentangler
from czsl.layers.gaussian import AdditiveGaussian
from czsl.layers.similarity import pair_sum
from czsl.layers.support import support
from czsl.layers.zero_shot import Correction, ZeroShot
from czsl.methods import (
    Batches,
    Images,
    Labels,
    Method,
    MethodParams,
    Scorer,
    Task,
    Text,
    Training,
)

# words:     disentangled embeddings, compared with the text of each attribute and object
# layers:    a perceptron on the pooled features of the tower's blocks
# gaussian:  linear discriminant analysis on those same features
# zero-shot: the backbone's own scores, from averaged prompts
# corrected: the zero-shot scores with a small learned correction
# support:   a prior on which unseen pairs exist
Expert = Literal["words", "layers", "gaussian", "zero-shot", "corrected", "support"]
FROM_ZERO_SHOT = {"zero-shot", "corrected"}  # these need towers that share a space
# The weights are fitted on held-out images, starting from these, which were chosen on the pair
# folds of three collections. Zero-shot has one weight for attributes and one for objects, since a
# backbone may know one kind far better than the other.
PRIOR = {
    "words": [0.1],
    "layers": [0.55],
    "gaussian": [0.2],
    "zero-shot": [0.25, 0.1],
    "corrected": [0.25],
    "support": [1.0],
}
SMOOTHING = {"layers": 0.1, "corrected": 0.1}  # the label smoothing in these experts' losses


class FusionParams(MethodParams):
    """Holds the params that fusion's training reads."""

    experts: list[Expert] = Field(default=list(get_args(Expert)))
    hidden: Count = 512  # the hidden width of the `layers` and `corrected` experts
    dropout: Dropout = 0.5
    noise: Weight = 0.4  # how much of another image is added to the `layers` expert's input
    shrinkage: Positive = 0.5  # added to the diagonal of the Gaussian's covariance
    train: Training = Training(epochs=8, lr=5e-4, batch_size=64)

    @field_validator("experts")
    @classmethod
    def _trainable(cls, experts: list[Expert]) -> list[Expert]:
        """Return the list of fusion's experts (its sub-classifiers) unchanged, if it is valid.

        Raise if a name is repeated, or if it has neither of the trained experts "words" and
        "layers".
        """
        if {"words", "layers"}.isdisjoint(experts) or len(set(experts)) < len(experts):
            raise ValueError("should name each expert at most once, and words or layers among them")
        return experts


class Fusion(Method):
    """Trains several experts independently, and scores pairs by their weighted sum."""

    Params = FusionParams
    features = ("embedding", "layers")
    validated = ("weights",)
    keeps_last_epoch = True

    def __init__(self, params: FusionParams, task: Task) -> None:
        """Build the experts (sub-classifiers) that `params` names, and their initial weights.

        The "zero-shot" and "corrected" experts are left out if the backbone's image and text towers
        do not share an embedding space.
        """
        super().__init__(params, task)
        self.experts = [
            expert for expert in params.experts if task.shared_space or expert not in FROM_ZERO_SHOT
        ]
        self.pair_prompts = task.pair_prompts
        shape = task.vocabulary.shape
        self.sizes = list(shape)
        self.seen = nn.Buffer(torch.from_numpy(task.vocabulary.seen), persistent=False)
        if "words" in self.experts:
            self.branches = ("attributes", "objects")
            self.attribute = Disentangler(task.dim, params.dropout)
            self.object = Disentangler(task.dim, params.dropout)
        if "layers" in self.experts:
            self.perceptron = nn.Sequential(
                nn.Linear(task.layers_dim, params.hidden, bias=False),
                nn.BatchNorm1d(params.hidden),
                nn.GELU(),
                nn.Dropout(params.dropout),
                nn.Linear(params.hidden, sum(shape)),
            )
        if "gaussian" in self.experts:
            self.gaussian = AdditiveGaussian(shape, task.layers_dim)
        if "corrected" in self.experts:
            self.correction = Correction(shape, task.dim, params.hidden, params.dropout)
        if "support" in self.experts:
            grid = torch.from_numpy(task.vocabulary.grid("train"))
            self.support = nn.Buffer(support(grid), persistent=False)
        self.starts_from_zero_shot = bool(FROM_ZERO_SHOT.intersection(self.experts))
        if self.starts_from_zero_shot:
            self.zero_shot = ZeroShot(shape, task.dim)
        self.prior = [weight for expert in self.experts for weight in PRIOR[expert]]
        self.weights = nn.Buffer(torch.tensor(self.prior))

    def in_effect(self) -> dict[str, list[Expert]]:
        """Return the names of the experts (sub-classifiers) that this backbone allows.

        They are under the key "experts", for the report.
        """
        return {"experts": self.experts}

    def prepare_in_batches(self, batches: Batches) -> None:
        """Fit fusion's Gaussian and zero-shot classifiers, if used, before any gradient step.

        Both have a closed form. Each call of `batches` starts a pass over the training images.
        """
        if "gaussian" in self.experts:
            self.gaussian.fit(
                lambda: ((images.layers, self.seen[labels.pair]) for images, labels in batches()),
                self.params.shrinkage,
            )
        if self.starts_from_zero_shot:
            self.zero_shot.fit(self.pair_prompts, (images.embedding for images, _ in batches()))

    def words(self, images: Images, text: Text) -> tuple[Tensor, Tensor]:
        """Return attribute logits [B, A] and object logits [B, O] by comparing images to text.

        Each is the scaled cosine between a learned projection of the image embedding and a name's
        text embedding. They are CoFAD's factorised logits, without its clusters.
        """
        return (
            self.scale * self.attribute.similarity(images.embedding, text["attributes"]),
            self.scale * self.object.similarity(images.embedding, text["objects"]),
        )

    def logits(self, expert: Expert, images: Images, text: Text, pairs: Tensor) -> list[Tensor]:
        """Return the logits that one expert (sub-classifier) gives to `pairs` [P, 2].

        The list has one tensor [B, P], except for "zero-shot". That expert has one for the
        attribute and one for the object, which are weighted separately.
        """
        match expert:
            case "words":
                return [pair_sum(*self.words(images, text), pairs)]
            case "gaussian":
                return [self.gaussian(images.layers, pairs)]
            case "support":
                return [self.support[pairs[:, 0], pairs[:, 1]].expand(len(images.embedding), -1)]
            case "zero-shot":
                sides = (self.scale * self.zero_shot(images.embedding)).split(self.sizes, dim=1)
                return [side.index_select(1, pairs[:, i]) for i, side in enumerate(sides)]
            case "corrected":
                primitives = self.scale * self.correction(images.embedding, self.zero_shot)
            case "layers":
                layers = images.layers.joined()
                if self.training:  # another image serves as noise with the data's own covariance
                    layers = layers + self.params.noise * layers.roll(1, dims=0)
                primitives = self.perceptron(layers)
        a, o = primitives.split(self.sizes, dim=1)
        return [pair_sum(a, o, pairs)]

    def forward(self, images: Images, text: Text, labels: Labels) -> dict[str, Tensor]:
        """Return the cross-entropy loss of each expert (sub-classifier), by its name.

        `words` is trained against all A×O pairs, and the others against the training pairs alone.
        `support`, a fixed prior, has no loss. `gaussian` and `zero-shot` have no trained weights,
        but their losses keep adapters from moving the image features away from what those two
        expect.
        """
        losses: dict[str, Tensor] = {}
        for expert in self.experts:
            if expert == "words":
                a, o = self.words(images, text)
                attribute_loss = F.cross_entropy(a, labels.attribute)
                object_loss = F.cross_entropy(o, labels.object)
                losses[expert] = attribute_loss + object_loss
            elif expert != "support":
                terms = self.logits(expert, images, text, self.seen)
                logits = sum(terms[1:], start=terms[0])
                smoothing = SMOOTHING.get(expert, 0.0)
                losses[expert] = F.cross_entropy(logits, labels.pair, label_smoothing=smoothing)
        return losses

    def terms(self, images: Images, text: Text, pairs: Tensor) -> Iterator[Tensor]:
        """Yield the unweighted logits [B, P] that each expert (sub-classifier) gives to `pairs`.

        There is one tensor for each entry of `self.weights`, in the same order.
        """
        for expert in self.experts:
            yield from self.logits(expert, images, text, pairs)

    def fit_on_validation(
        self, batches: Iterable[tuple[Images, Tensor]], text: Text, pairs: Tensor
    ) -> None:
        """Fit on held-out images the weights with which the experts' scores are summed.

        `batches` yields images with the row of each one's true pair in `pairs`. The result is
        stored in `self.weights`.
        """
        scored_batches = (
            (torch.stack(list(self.terms(images, text, pairs)), 2), true_columns)
            for images, true_columns in batches
        )
        seen = torch.arange(len(pairs), device=pairs.device) < len(self.seen)
        prior = self.weights.new_tensor(self.prior)
        self.weights.copy_(stacking.weights(scored_batches, seen, prior))

    def scorer(self, text: Text, pairs: Tensor) -> Scorer:
        """Return a function from a batch of images to log-probabilities [B, P] over `pairs`.

        They are the log-softmax of the weighted sum of the logits of all experts (sub-classifiers).
        """

        def score(images: Images) -> Tensor:
            total = images.embedding.new_zeros(len(images.embedding), len(pairs))
            for weight, term in zip(self.weights, self.terms(images, text, pairs), strict=True):
                total.addcmul_(term, weight)
            return total.log_softmax(1)

        return score


METHOD = Fusion
