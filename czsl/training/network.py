"""A method joined to its sources of image features and text prototypes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from czsl import methods
from czsl.backbones import acceleration, adapters
from czsl.backbones.part_names import PIXELS
from czsl.backbones.prompts import SoftPrompts
from czsl.backbones.record import Record
from czsl.evaluation.candidates import Candidates
from czsl.methods import Images, Labels, Text
from czsl.parts import Parts
from czsl.runtime import Runtime
from czsl.training.aligned import Alignment, FlatAlignment
from czsl.training.cached_text import CachedText, FrozenText
from czsl.training.data import Source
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
        method, params = methods.get(settings.method), settings.method_params(scoring)
        arrays = {name: array.to(runtime.device) for name, array in fixed.alignment.items()}
        self.alignment = (
            Alignment(arrays, fixed.record.parts, "layers" in method.features)
            if fixed.record.parts
            else FlatAlignment(arrays, fixed.text.words.shape[1])
        )
        task = methods.Task(
            fixed.vocabulary,
            fixed.record.logit_scale,
            fixed.text.words,
            self.alignment.widths,
            fixed.inputs,
        )
        self.method, self.patches = method(params, task), "patches" in method.features
        self.text = _text_source(settings, fixed, runtime, self.method.branches)
        # Micro-batches of pixels and the grouping of whole names by length are the host's work.
        self.capturable = not (settings.reads_pixels or settings.tuning == "prefix")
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

    def _encoded(self, inputs: Parts) -> Parts:
        if PIXELS not in inputs:
            return inputs
        assert self.fixed.backbone
        with self.runtime.autocast():
            return self.fixed.backbone.image(inputs[PIXELS], self.patches)

    def images(self, inputs: Parts) -> Images:
        """From the image tower's parts, or from pixels."""
        return self.alignment(self._encoded(inputs))

    def forward(self, inputs: Parts, labels: Tensor) -> dict[str, Tensor]:
        """Named losses, for `labels` [B, 3]: attribute, object and seen pair."""
        return self.method(self.images(inputs), self.text(self.seen), Labels(*labels.unbind(1)))

    @torch.no_grad()
    def prototypes(self, pairs: np.ndarray) -> Text:
        return self.eval().text(torch.from_numpy(pairs).to(self.runtime.device))

    @torch.no_grad()
    def scorer(
        self, pairs: np.ndarray, text: Text | None = None
    ) -> Callable[[Iterable[Parts]], Iterator[Tensor]]:
        """A function from the inputs of any number of images to batches of scores [B, P]."""
        device = self.runtime.device
        text = self.prototypes(pairs) if text is None else text
        score = self.eval().method.scorer(text, torch.from_numpy(pairs).to(device))
        size = min(1024, max(1, (GPU_SCORES if self.runtime.on_gpu else CPU_SCORES) // len(pairs)))

        @torch.no_grad()
        def stream(inputs: Iterable[Parts]) -> Iterator[Tensor]:
            for parts in inputs:
                for batch in self._encoded(parts.to(device)).split(size):
                    yield score(self.alignment(batch))

        return stream

    def world_scores(
        self, everything: Candidates, source: Source
    ) -> Callable[[Candidates, str], Iterator[Tensor]]:
        """Scores of any candidates on any split. The open world's prompts are encoded once."""
        text, index = self.prototypes(everything.pairs), everything.vocabulary.index
        column_of = np.argsort(index(everything.pairs))

        def scores(candidates: Candidates, split: str) -> Iterator[Tensor]:
            own = text
            if "pairs" in text and candidates is not everything:
                own = text | {"pairs": text["pairs"][column_of[index(candidates.pairs)]]}
            return self.scorer(candidates.pairs, own)(source.stream(split))

        return scores


def _text_source(
    settings: TrainingSettings, fixed: Fixed, runtime: Runtime, branches: tuple[str, ...]
) -> nn.Module:
    if not (settings.learns_prompts and branches):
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
