"""DFSP, text to image: Decomposed Soft Prompt Guided Fusion Enhancing (Lu et al., 2023)."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.config.schema import Dropout, Share, Weight
from czsl.layers.similarity import cosine, cosine_to_unit
from czsl.layers.transformer import LearnedProjection, TransformerBlock, heads_for
from czsl.methods import (
    Images,
    Labels,
    Method,
    MethodParams,
    PromptStates,
    Scorer,
    Task,
    Text,
    Training,
)

RATES = {"mit-states": 1e-4, "ut-zappos": 5e-4, "cgqa": 5e-5}  # the authors' learning rates


class DFSPParams(MethodParams):
    """Holds the params that DFSP's training reads."""

    fused_share: Share = 0.2  # how much of a final feature is the fused one
    plain_weight: Weight = 0.1  # the weight of the pair loss on the features before fusion
    primitive_weight: Weight = 0.01  # the weight of the attribute loss, and of the object loss
    dropout: Dropout = 0.3
    train: Training = Training()

    @classmethod
    def automatic(cls, values: dict[str, Any], dataset: str) -> dict[str, Any]:
        """Return the learning rate and batch size that replace `auto` on the three benchmarks."""
        return {"lr": RATES[dataset], "batch_size": 256} if dataset in RATES else {}


class DFSP(Method):
    """Decomposes the pairs' prompts into primitives, and fuses those into the image's tokens."""

    Params = DFSPParams
    mode = "prompts"
    branches = ("pairs",)
    features = ("embedding", "patches")
    reads_states = True

    def __init__(self, params: DFSPParams, task: Task) -> None:
        super().__init__(params, task)
        image = task.image_tokens()
        text = task.text_tokens()
        self.sizes = task.vocabulary.shape
        assert text.project
        self.project_image = image.project or LearnedProjection(image.width, task.dim)
        self.project_text = text.project
        self.widen = nn.Linear(text.width, image.width)
        # The LayerNorm that follows would cancel a bias, which is the same across a token.
        self.mix = nn.Linear(sum(self.sizes) * text.length, image.length, bias=False)
        self.dropout = nn.Dropout(params.dropout)
        self.cross = TransformerBlock(image.width, heads_for(image.width), cross=True)
        self.image_block = TransformerBlock(image.width, heads_for(image.width), params.dropout)
        self.text_block = TransformerBlock(text.width, heads_for(text.width), params.dropout)
        self.seen = nn.Buffer(torch.from_numpy(task.vocabulary.seen), persistent=False)

    def blend(self, plain: Tensor, fused: Tensor) -> Tensor:
        """Return (1 - s) `plain` + s `fused`, where s is the param `fused_share`."""
        return torch.lerp(plain, fused, self.params.fused_share)

    def sum_by_primitive(self, values: Tensor, pairs: Tensor) -> Tensor:
        """Sum the pairs' `values` [P, …] for each attribute and each object, to [A+O, …].

        `pairs` [P, 2] has the attribute and object index of each row. The attributes' sums come
        first.
        """
        zeros = values.new_zeros(sum(self.sizes), *values.shape[1:])
        attribute_sums = zeros.index_add(0, pairs[:, 0], values)
        return attribute_sums.index_add(0, self.sizes[0] + pairs[:, 1], values)

    def count_by_primitive(self, pairs: Tensor) -> Tensor:
        """Return how many of `pairs` [P, 2] have each attribute and each object, [A+O].

        The counts are used as divisors for means, so a count of 0 is raised to 1.
        """
        return self.sum_by_primitive(self.mix.weight.new_ones(len(pairs)), pairs).clamp(min=1)

    def read_states(self, chunks: Iterable[PromptStates], pairs: Tensor) -> Text:
        """Compute DFSP's text features from the text tower's outputs for `pairs` [P, 2].

        `chunks` yields the prompts' embeddings and token states, in order. In the result, "pairs"
        [P, d] blends each embedding with a learned transform of its token states. "memory" [S, w]
        is what the images attend to, made from each attribute's and object's mean states over all
        of `pairs`. In training there is also "plain" [P, d], the embeddings before blending.
        """
        plain_chunks = []
        fused = pairs.new_empty(0)  # allocated at the first chunk, which shows its width and type
        state_sums = torch.zeros(())
        start = 0
        for plain, states in chunks:
            rows = slice(start, start + len(plain))
            state_sums = state_sums + self.sum_by_primitive(states, pairs[rows])
            if start == 0:
                fused = plain.new_empty(len(pairs), plain.shape[1])
            fused[rows] = F.normalize(self.blend(plain, self.project_text(self.text_block(states))))
            if self.training:  # only the losses read it
                plain_chunks.append(plain)
            start = rows.stop
        mean_states = state_sums / self.count_by_primitive(pairs)[:, None, None]
        primitives = self.widen(mean_states)  # [A+O, L, w]
        text = {"pairs": fused, "memory": self.dropout(self.mix(primitives.flatten(0, 1).T).T)}
        if plain_chunks:
            text["plain"] = torch.cat(plain_chunks)
        return text

    def logits(self, images: Images, text: Text) -> Tensor:
        """Return the scaled cosines [B, P] between text-informed image features and the pairs.

        An image's tokens attend to `text["memory"]`, and the result is blended with its embedding
        before it is compared with `text["pairs"]`.
        """
        tokens = self.image_block(self.cross(images.tokens[-1], text["memory"]))
        feature = self.blend(images.embedding, self.project_image(tokens)[:, 0])
        return self.scale * cosine_to_unit(feature, text["pairs"])

    def forward(self, images: Images, text: Text, labels: Labels) -> dict[str, Tensor]:
        """Return DFSP's four weighted cross-entropy losses, by name.

        "fused" classifies pairs after the image has attended to the text, and "plain" before. For
        "attribute" and "object", a name's logit is the mean of the plain logits of the training
        pairs that have it.
        """
        plain = self.scale * cosine(images.embedding, text["plain"])
        sums = self.sum_by_primitive(plain.T, self.seen).T  # [B, A+O]
        a, o = (sums / self.count_by_primitive(self.seen)).split(list(self.sizes), 1)
        return {
            "fused": F.cross_entropy(self.logits(images, text), labels.pair),
            "plain": self.params.plain_weight * F.cross_entropy(plain, labels.pair),
            "attribute": self.params.primitive_weight * F.cross_entropy(a, labels.attribute),
            "object": self.params.primitive_weight * F.cross_entropy(o, labels.object),
        }

    def scorer(self, text: Text, pairs: Tensor) -> Scorer:
        """Return a function from a batch of images to DFSP's pair logits [B, P].

        The candidates are the pairs that `text` was computed for, so `pairs` is not read.
        """
        return lambda images: self.logits(images, text)


METHOD = DFSP
