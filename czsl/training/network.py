"""A method joined to its sources of image features and text prototypes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl import methods
from czsl.backbones import acceleration, adapters
from czsl.backbones.prompts import SoftPrompts
from czsl.backbones.record import Record
from czsl.evaluation.candidates import Candidates
from czsl.methods import Images, Labels, Text
from czsl.runtime import Runtime
from czsl.training.cached_text import CachedText, FrozenText
from czsl.training.settings import TrainingSettings
from czsl.vocabulary import Vocabulary

if TYPE_CHECKING:
    from czsl.backbones.loading import Backbone

CPU_SCORES = 2**23  # scores in one batch
GPU_SCORES = 2**25


@dataclass(frozen=True)
class Fixed:
    """All that a network needs and does not train."""

    vocabulary: Vocabulary
    record: Record
    alignment: dict[str, Tensor]
    inputs: dict[str, Tensor]  # the method's own
    text: FrozenText
    backbone: "Backbone | None"  # placed on the device; None where the mode needs none


class Network(nn.Module):
    """Its state is what is trained. The frozen towers are no part of it."""

    def __init__(
        self,
        settings: TrainingSettings,
        fixed: Fixed,
        runtime: Runtime,
        scoring: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        torch.manual_seed(settings.seed)
        self.fixed, self.runtime = fixed, runtime
        self.alignment = {name: array.to(runtime.device) for name, array in fixed.alignment.items()}
        task = methods.Task(
            fixed.vocabulary,
            fixed.record.logit_scale,
            fixed.text.words,
            len(self.alignment["mean"]),
            fixed.inputs,
        )
        self.method = methods.get(settings.method)(settings.method_params(scoring), task)
        self.text = _text_source(settings, fixed, runtime, self.method.branches)
        # Adapters' micro-batches and the grouping of whole names by length are the host's work.
        self.capturable = settings.tuning not in ("adapters", "prefix")
        self.adapters = None
        if settings.adapters and fixed.backbone:
            self.adapters = adapters.insert(
                fixed.backbone.image, settings.adapters, fixed.record.name
            )
        self.seen = nn.Buffer(torch.from_numpy(fixed.vocabulary.seen), persistent=False)
        self.to(runtime.device)

    def accelerate(self, images: int) -> None:
        if self.adapters and self.fixed.backbone:
            acceleration.accelerate(self.fixed.backbone.image, self.runtime, images)

    def images(self, inputs: Tensor) -> Images:
        """From the image tower's output [B, D], or from pixels [B, 3, H, W]."""
        if inputs.ndim == 4:
            assert self.fixed.backbone
            with self.runtime.autocast():
                inputs = self.fixed.backbone.image(inputs)
        layers = (inputs - self.alignment["mean"]) / self.alignment["std"]
        if "weight" in self.alignment:
            weight, bias = self.alignment["weight"], self.alignment["bias"]
            return Images(F.linear(layers[:, : weight.shape[1]], weight, bias), layers)
        return Images(inputs[:, : self.fixed.text.words.shape[1]], layers)

    def forward(self, inputs: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Named losses, for `labels` [B, 3]: attribute, object and seen pair."""
        return self.method(self.images(inputs), self.text(self.seen), Labels(*labels.unbind(1)))

    @torch.no_grad()
    def prototypes(self, pairs: np.ndarray) -> Text:
        return self.eval().text(torch.from_numpy(pairs).to(self.runtime.device))

    @torch.no_grad()
    def scorer(
        self, pairs: np.ndarray, text: Text | None = None
    ) -> Callable[[Tensor], Iterator[Tensor]]:
        """A function from the tower's outputs [N, D] to batches of scores [B, P]."""
        device = self.runtime.device
        text = self.prototypes(pairs) if text is None else text
        score = self.eval().method.scorer(text, torch.from_numpy(pairs).to(device))
        size = min(1024, max(1, (GPU_SCORES if self.runtime.on_gpu else CPU_SCORES) // len(pairs)))

        @torch.no_grad()
        def stream(features: Tensor) -> Iterator[Tensor]:
            for batch in features.to(device).split(size):
                yield score(self.images(batch))

        return stream

    def world_scores(
        self, everything: Candidates, features: dict[str, Tensor]
    ) -> Callable[[Candidates, str], Iterator[Tensor]]:
        """Scores of any candidates on any split. The open world's prompts are encoded once."""
        text, index = self.prototypes(everything.pairs), everything.vocabulary.index
        column_of = np.argsort(index(everything.pairs))

        def scores(candidates: Candidates, split: str) -> Iterator[Tensor]:
            own = text
            if "pairs" in text and candidates is not everything:
                own = text | {"pairs": text["pairs"][column_of[index(candidates.pairs)]]}
            return self.scorer(candidates.pairs, own)(features[split])

        return scores


def _text_source(
    settings: TrainingSettings, fixed: Fixed, runtime: Runtime, branches: tuple[str, ...]
) -> nn.Module:
    if not (settings.runs_towers and branches):
        return CachedText(fixed.text, fixed.vocabulary.shape, branches, settings.tuning == "heads")
    assert fixed.backbone
    return SoftPrompts(
        fixed.backbone.text,
        fixed.vocabulary,
        runtime,
        branches,
        dropout=settings.prompts.dropout if settings.prompts else 0,
        learn_prefix=settings.tuning != "tokens",
        learn_tokens=settings.tuning != "prefix",
    )
