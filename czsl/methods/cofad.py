"""CoFAD: Contextual Feature Expansion with Superordinate Concept for CZSL.

The graph and its clusters (Eqs. 3-11) are in czsl/graph, and arrive here as inputs.
"""

from typing import Any, Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import StrictBool
from torch import Tensor, nn

from czsl.config.schema import Dropout, Weight
from czsl.data.vocabulary import Vocabulary
from czsl.graph.clustering import Clustering, check_eta
from czsl.layers.decomposition import Disentangler
from czsl.layers.similarity import pair_product, pair_sum
from czsl.methods import Images, Labels, Method, MethodParams, Scorer, Scoring, Task, Text, Training


class CoFADParams(Clustering, MethodParams):
    """The keys of the `cofad` block that training reads."""

    clusters: StrictBool = True
    pair_loss: Literal["full", "masking", "discard"] = "full"
    attribute_weight: Weight = 1.0
    object_weight: Weight = 1.0
    pair_weight: Weight = 1.0
    dropout: Dropout = 0.5
    train: Training = Training(epochs="auto")

    @classmethod
    def automatic(cls, values: dict[str, Any], dataset: str) -> dict[str, Any]:
        """Return the value that replaces CoFAD's `scoring: auto`.

        It is "paper" (Eq. 17), except in the tuning mode `heads`, which trains on cached features.
        There it is "log" (a sum of log-probabilities), which is better on validation.
        """
        return {"scoring": "log" if values["tuning"] == "heads" else "paper"}


class CoFADScoring(Scoring):
    """The keys of the `cofad` block that only scoring reads."""

    scoring: Literal["paper", "log", "auto"] = "auto"

    def logarithmic(self) -> Self:
        """Return a copy of the settings that scores pairs by log p(attribute) + log p(object)."""
        return self.model_copy(update={"scoring": "log"})


class CoFAD(Method):
    """Compares disentangled image features with label features that their clusters enrich."""

    Params = CoFADParams
    ScoringParams = CoFADScoring
    branches = ("attributes", "objects")

    @classmethod
    def check(cls, params: CoFADParams, vocabulary: Vocabulary, dim: int) -> None:
        """Raise if the number of clusters, `eta`, exceeds the number of attributes or objects."""
        if params.eta != "auto":
            check_eta(params.eta, vocabulary.shape)

    def __init__(self, params: CoFADParams, task: Task) -> None:
        super().__init__(params, task)
        self.attribute_disentangler = Disentangler(task.dim, params.dropout)  # Eq. 2
        self.object_disentangler = Disentangler(task.dim, params.dropout)
        if params.clusters:
            memberships = task.inputs["memberships"]  # [A+O, η]
            members = F.one_hot(task.inputs["assignment"], memberships.shape[1]).T.float()
            self.memberships = nn.Buffer(memberships, persistent=False)
            self.members = nn.Buffer(members, persistent=False)  # [η, A+O]
            self.adjustment = nn.Linear(2 * task.dim, task.dim)
        pairs = task.vocabulary.seen  # first in both cases, so that a label indexes them
        if params.pair_loss == "masking":
            pairs = np.concatenate([pairs, task.vocabulary.unseen("val", "test")])
        self.loss_pairs = nn.Buffer(torch.from_numpy(pairs), persistent=False)

    def labels(self, text: Text) -> tuple[Tensor, Tensor]:
        """Return the attribute [A, d] and object [O, d] text features, adjusted by clusters.

        Each feature is joined with the membership-weighted mean of the cluster centroids, and
        passed through a linear layer (CoFAD's Section 4.3). With `clusters` off, they are
        unchanged.
        """
        if not self.params.clusters:
            return text["attributes"], text["objects"]
        features = torch.cat([text["attributes"], text["objects"]])
        sizes = self.members.sum(1, keepdim=True).clamp(min=1)
        centroids = self.members @ features / sizes  # Eq. 12
        superordinate = self.memberships @ centroids  # Eq. 13
        adjusted = self.adjustment(torch.cat([features, superordinate], dim=1))
        return adjusted[: len(text["attributes"])], adjusted[len(text["attributes"]) :]

    def logits(self, images: Images, attributes: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
        """Return the images' attribute logits [B, A] and object logits [B, O] (CoFAD's Eq. 14).

        Each is the logit scale times the cosine between the image's disentangled feature and a text
        feature in `attributes` or `objects`.
        """
        return (
            self.scale * self.attribute_disentangler.similarity(images.embedding, attributes),
            self.scale * self.object_disentangler.similarity(images.embedding, objects),
        )

    def forward(self, images: Images, text: Text, labels: Labels) -> dict[str, Tensor]:
        """Return CoFAD's weighted attribute, object and pair cross-entropies (Eqs. 15-16)."""
        a, o = self.logits(images, *self.labels(text))
        loss_a, loss_o = F.cross_entropy(a, labels.attribute), F.cross_entropy(o, labels.object)
        if self.params.pair_loss == "full":
            loss_c = loss_a + loss_o  # a softmax over all A×O sums factorises
        else:
            loss_c = F.cross_entropy(pair_sum(a, o, self.loss_pairs), labels.pair)
        return {
            "attribute": self.params.attribute_weight * loss_a,
            "object": self.params.object_weight * loss_o,
            "pair": self.params.pair_weight * loss_c,
        }

    def scorer(self, text: Text, pairs: Tensor) -> Scorer:
        """Return a function from a batch of images to the scores [B, P] of `pairs` [P, 2].

        A score is p(pair) + p(attribute) p(object), which is CoFAD's Eq. 17. Under the scoring rule
        "log", it is log p(attribute) + log p(object).
        """
        attributes, objects = self.labels(text)

        def score(images: Images) -> Tensor:
            a, o = self.logits(images, attributes, objects)
            if self.scoring.scoring == "log":
                return pair_sum(a.log_softmax(1), o.log_softmax(1), pairs)
            composed = pair_sum(a, o, pairs).softmax(1)
            return composed + pair_product(a.softmax(1), o.softmax(1), pairs)  # Eq. 17

        return score


METHOD = CoFAD
