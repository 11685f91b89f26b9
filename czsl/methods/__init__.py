"""What a method is. Each file beside this one defines one, and names its class `METHOD`."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from czsl.errors import OWN_COPY, CzslError
from czsl.layers.similarity import cosine_to_unit
from czsl.params import method_names
from czsl.parts import Parts
from czsl.schema import Auto, Block, Count, Positive, Weight
from czsl.vocabulary import Vocabulary

# frozen: nothing. prefix and tokens: one half of `prompts`, for the pair branch.
Mode = Literal["frozen", "heads", "prefix", "tokens", "prompts", "adapters"]
Feature = Literal["embedding", "layers", "patches"]
Batch = Annotated[Count, Field(ge=2)]  # BatchNorm needs two images


class Images(NamedTuple):
    embedding: Tensor  # [B, d], in the text space
    # The following are there for a method that names them in `features`.
    layers: Parts  # [B, w] each: the tower's output and its pooled blocks, standardised
    patches: Tensor | None = None  # [B, T, w], for which the tower runs at every step


class Labels(NamedTuple):
    attribute: Tensor  # [B]
    object: Tensor  # [B]
    pair: Tensor  # [B], an index into the seen pairs


# Unit-length text prototypes, for the branches that the method asks for: "attributes" [A, d],
# "objects" [O, d] and "pairs" [P, d]. The pairs are the seen ones, or a scorer's candidates.
Text = dict[str, Tensor]
Scorer = Callable[[Images], Tensor]  # → [B, P]


@dataclass(frozen=True)
class Task:
    """What a method is built from."""

    vocabulary: Vocabulary
    logit_scale: float
    words: Tensor  # [A+O, d]: frozen text features of the bare names, attributes first
    layers: dict[str, int]  # the width of each part of `Images.layers`
    inputs: dict[str, Tensor]  # the arrays in data/inputs/<method>/

    @property
    def dim(self) -> int:
        return self.words.shape[1]

    @property
    def layers_dim(self) -> int:
        return sum(self.layers.values())


class Training(Block):
    epochs: Count = 20
    lr: Auto | Positive = "auto"
    halve_every: Count = 3
    weight_decay: Weight = 1e-5
    batch_size: Auto | Batch = "auto"
    micro_batch: Auto | Batch = "auto"


class MethodParams(Block):
    """A method's block of params.yaml. One that is trained has `train: Training`."""

    # The keys that only evaluation reads, with the values under which the epoch is chosen.
    selection: ClassVar[dict[str, Any]] = {}


class Method(nn.Module):
    Params: ClassVar[type[MethodParams]] = MethodParams
    mode: ClassVar[Mode | None] = None  # for a method that is defined by what it tunes
    branches: tuple[str, ...] = ()  # the text prototypes that it is handed
    features: ClassVar[tuple[Feature, ...]] = ("embedding",)  # what it reads of `Images`

    def __init__(self, params: Any, task: Task) -> None:
        super().__init__()
        self.params, self.scale = params, task.logit_scale

    @classmethod
    def check(cls, params: Any, vocabulary: Vocabulary, dim: int) -> None:
        """Refuse params that cannot work on this data and width d, before any image is encoded."""

    def use_log_scores(self) -> None:
        """Switch to the rule that chose the epoch, to whose scores a log prior can be added."""
        if rule := self.Params.selection.get("scoring"):
            self.params = self.params.model_copy(update={"scoring": rule})

    def prepare(self, images: Images, labels: Labels) -> None:
        """Fit what has a closed form, on all frozen training features, before any step."""

    def forward(self, images: Images, text: Text, labels: Labels) -> dict[str, Tensor]:
        """Named losses, each a mean over the batch. Their sum is minimised."""
        raise NotImplementedError

    def scorer(self, text: Text, pairs: Tensor) -> Scorer:
        """Compute the prototypes of the candidates `pairs` [P, 2] once, for many batches."""
        raise NotImplementedError


def get(name: str) -> type[Method]:
    if name not in method_names():
        raise CzslError(
            f"There is no method {name!r}. The methods are {', '.join(method_names())}. {OWN_COPY}"
        )
    return importlib.import_module(f"{__name__}.{name}").METHOD


class PairPrompts(Method):
    """Classifies by the nearest pair prompt: the base of methods that have no head."""

    branches = ("pairs",)

    def forward(self, images: Images, text: Text, labels: Labels) -> dict[str, Tensor]:
        return {"pair": F.cross_entropy(self._logits(images, text), labels.pair)}

    def scorer(self, text: Text, pairs: Tensor) -> Scorer:
        return lambda images: self._logits(images, text)

    def _logits(self, images: Images, text: Text) -> Tensor:
        return self.scale * cosine_to_unit(images.embedding, text["pairs"])
