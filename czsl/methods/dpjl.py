"""DPJL: Dual-Modal Prototype Joint Learning for Compositional Zero-Shot Learning."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import torch
import torch.nn.functional as F
from pydantic import model_validator
from torch import Tensor, nn

from czsl.config.schema import Auto, Count, Dropout, Share, Weight
from czsl.data.vocabulary import Vocabulary
from czsl.errors import CzslError
from czsl.layers.composition import Composition
from czsl.layers.decomposition import AuthorsCrossAttention, CrossAttention, Disentangler
from czsl.layers.similarity import cosine_to_unit, pair_sum
from czsl.methods import Images, Labels, Method, MethodParams, Scorer, Scoring, Task, Text, Training

Decomposition = Literal["attention", "mlp"]
AUTHORS_ALPHA = {"ut-zappos": 0.3, "mit-states": 0.7, "cgqa": "unweighted"}


class DPJLParams(MethodParams):
    """The keys of the `dpjl` block that training reads."""

    follow: Literal["paper", "authors"] = "paper"
    attention: Auto | Literal["paper", "authors"] = "auto"
    visual_start: Auto | Literal["unit", "raw"] = "auto"
    prototypes: Literal["both", "text", "visual"] = "both"
    text_decomposition: Decomposition = "attention"
    visual_decomposition: Decomposition = "mlp"
    attention_heads: Count = 16
    kl_weight: Weight = 1.0
    dropout: Dropout = 0.5
    train: Training = Training(epochs="auto")

    @classmethod
    def automatic(cls, values: dict[str, Any], dataset: str) -> dict[str, Any]:
        """Return the values that replace `auto` in DPJL's params.

        They are the paper's if `values["follow"]` is "paper", and otherwise those of the authors'
        code. The paper does not use the tuning mode `heads` (training on cached features), so when
        following it in that mode, the scoring rule is "log", which is better on validation.
        """
        if values["follow"] == "paper":
            scoring = "log" if values["tuning"] == "heads" else "paper"
            return {"attention": "paper", "visual_start": "unit", "scoring": scoring, "alpha": 0.5}
        alpha = AUTHORS_ALPHA.get(dataset, 0.5)
        return {
            "attention": "authors",
            "visual_start": "raw",
            "scoring": "released",
            "alpha": alpha,
        }


class DPJLScoring(Scoring):
    """The keys of the `dpjl` block that only scoring reads."""

    alpha: Share | Literal["unweighted", "auto"] = "auto"
    scoring: Literal["paper", "released", "log", "auto"] = "auto"

    def logarithmic(self) -> Self:
        """Return a copy of these settings with the rule "log", which adds log-probabilities.

        `alpha`, the weight of the text prototypes against the visual ones, is kept; `auto` becomes
        0.5.
        """
        alpha = 0.5 if self.alpha == "auto" else self.alpha
        return self.model_copy(update={"scoring": "log", "alpha": alpha})

    @model_validator(mode="after")
    def _check_alpha(self) -> Self:
        """Raise if `alpha` is "unweighted" while `scoring` is "paper"; else return the settings.

        "unweighted" adds the text and visual logits, whereas "paper" mixes probabilities.
        """
        if self.alpha == "unweighted" and self.scoring == "paper":
            raise ValueError(
                "has alpha unweighted, which adds logits: set scoring to released or log"
            )
        return self


class Logits(NamedTuple):
    """The logits of one side's three branches."""

    attribute: Tensor  # [B, A]
    object: Tensor  # [B, O]
    pair: Tensor  # [B, P]


class SidePrototypes(NamedTuple):
    """The textual or the visual prototypes."""

    attributes: Tensor  # [A, d]
    objects: Tensor  # [O, d]
    pair_cosines: Callable[[Tensor], Tensor]  # [B, d] → [B, P]


class Side(nn.Module):
    """The three branches of one modality: Eqs. 7-9 for text, Eqs. 19-22 for vision."""

    def __init__(self, kind: Decomposition, params: DPJLParams, task: Task) -> None:
        super().__init__()
        self.scale = task.logit_scale
        attention = AuthorsCrossAttention if params.attention == "authors" else CrossAttention
        self.attribute, self.object = (
            attention(task.dim, params.attention_heads)
            if kind == "attention"
            else Disentangler(task.dim, params.dropout)
            for _ in range(2)
        )

    def forward(self, images: Tensor, prototypes: SidePrototypes) -> Logits:
        """Return the attribute [B, A], object [B, O] and pair [B, P] logits of `images` [B, d].

        `prototypes` are the class vectors of one modality, text or visual. The attribute and object
        logits are similarities to them after a learned module (cross-attention or an MLP) has
        extracted that feature from the image embedding. The pair logits are plain cosines. All are
        multiplied by the logit scale.
        """
        return Logits(
            self.scale * self.attribute.similarity(images, prototypes.attributes),
            self.scale * self.object.similarity(images, prototypes.objects),
            self.scale * prototypes.pair_cosines(images),
        )


class DPJL(Method):
    """Classifies by textual and by visual prototypes, and mixes the two sides' answers."""

    Params = DPJLParams
    ScoringParams = DPJLScoring

    @classmethod
    def check(cls, params: DPJLParams, vocabulary: Vocabulary, dim: int) -> None:
        """Raise if DPJL uses cross-attention and `attention_heads` does not divide `dim`."""
        kinds = {"text": params.text_decomposition, "visual": params.visual_decomposition}
        used = [kind for side, kind in kinds.items() if params.prototypes in (side, "both")]
        if "attention" in used and dim % params.attention_heads:
            raise CzslError(f"dpjl.attention_heads should divide {dim}, the backbone's width.")

    def __init__(self, params: DPJLParams, task: Task) -> None:
        super().__init__(params, task)
        self.seen = nn.Buffer(torch.from_numpy(task.vocabulary.seen), persistent=False)
        self.sides = nn.ModuleDict()
        if params.prototypes != "visual":
            self.branches = ("attributes", "objects", "pairs")
            self.sides["text"] = Side(params.text_decomposition, params, task)
        if params.prototypes != "text":
            words = task.words  # Eq. 17
            if params.visual_start == "raw":
                words = words * task.word_lengths()[:, None]
            attributes, objects = words.split(list(task.vocabulary.shape))
            self.visual_attributes = nn.Parameter(attributes.clone())  # Eq. 15
            self.visual_objects = nn.Parameter(objects.clone())  # Eq. 16
            self.composition = Composition(task.dim)  # Eq. 18
            self.sides["visual"] = Side(params.visual_decomposition, params, task)

    def prototypes(self, side: str, text: Text, pairs: Tensor) -> SidePrototypes:
        """Return one modality's attribute and object vectors, and its cosine function for pairs.

        If `side` is "text", they are the embeddings in `text`. If it is "visual", they are learned
        vectors, and a pair's is a linear map of its attribute's and its object's. The function maps
        image embeddings [B, d] to cosines [B, P] with `pairs` [P, 2].
        """
        if side == "text":  # Eqs. 1-2
            cosines = partial(cosine_to_unit, prototypes=text["pairs"])
            return SidePrototypes(text["attributes"], text["objects"], cosines)
        primitives = self.visual_attributes, self.visual_objects
        return SidePrototypes(*primitives, self.composition.cosines(*primitives, pairs))

    def forward(self, images: Images, text: Text, labels: Labels) -> dict[str, Tensor]:
        """Return DPJL's training losses by name, the terms of its Eq. 28.

        The text prototypes and the visual ones each give an attribute, an object and a pair
        cross-entropy (Eqs. 10-13, 23-26). If both are used, "kl" is the weighted KL divergence
        between their distributions over pairs (Eq. 27).
        """
        logits = {
            name: side(images.embedding, self.prototypes(name, text, self.seen))
            for name, side in self.sides.items()
        }
        losses = {
            f"{name}_{branch}": F.cross_entropy(getattr(side, branch), getattr(labels, branch))
            for name, side in logits.items()
            for branch in Logits._fields
        }
        if len(logits) == 2:
            p_t, p_v = (logits[name].pair.log_softmax(1) for name in ("text", "visual"))
            losses["kl"] = self.params.kl_weight * (p_t.exp() * (p_t - p_v)).sum(1).mean()
        return losses

    def scorer(self, text: Text, pairs: Tensor) -> Scorer:
        """Return a function from a batch of images to DPJL's scores [B, P] for `pairs`.

        Predictions from the text prototypes get the weight `alpha`, and those from the visual ones
        1 - `alpha`. The weights are 1 if `alpha` is "unweighted" or only one kind is used. A pair's
        score is then the sum of its pair, attribute and object terms (Eqs. 30-33).
        """
        alpha, scoring = self.scoring.alpha, self.scoring.scoring
        alone = alpha == "unweighted" or len(self.sides) == 1
        weights = dict.fromkeys(self.sides, 1.0) if alone else {"text": alpha, "visual": 1 - alpha}
        prototypes = {
            name: self.prototypes(name, text, pairs) for name in self.sides if weights[name]
        }

        def score(images: Images) -> Tensor:
            sides = []
            for name in prototypes:
                logits = self.sides[name](images.embedding, prototypes[name])
                # Eqs. 30-32 mix probabilities; the other rules mix logits.
                sides.append(
                    [weights[name] * (x.softmax(1) if scoring == "paper" else x) for x in logits]
                )
            a, o, c = (sum(rest, first) for first, *rest in zip(*sides, strict=True))
            if scoring == "released":
                a, o = a.softmax(1), o.softmax(1)
            elif scoring == "log":
                a, o = a.log_softmax(1), o.log_softmax(1)
            return c + pair_sum(a, o, pairs)  # Eq. 33

        return score


METHOD = DPJL
