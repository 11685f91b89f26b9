"""Frozen, unit-length text features of primitives and pairs."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from czsl.backbones.text import PromptBatch, TextTower
from czsl.compute.runtime import Runtime, memory_advice
from czsl.data.vocabulary import PREFIX, Vocabulary, prompt, words
from czsl.errors import CzslError, bullets, warn

TOKENS_OF_AN_IMAGE = 256
MULTILINGUAL = (
    "towers:facebook/dinov2-small+sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
)


def chunks(
    encode: Callable[[slice], Tensor], count: int, runtime: Runtime, tokens: int
) -> Iterator[tuple[slice, Tensor]]:
    """Of `count` prompts, in each of which the tower works on so many `tokens`.

    A chunk is about as much work as a batch of images. It is halved where a GPU has no room for it.
    """
    start, size = 0, max(1, TOKENS_OF_AN_IMAGE * runtime.batch_size // tokens)
    with tqdm(None, "prompts", count, unit="prompt", delay=2, leave=False) as bar:
        while start < count:
            with runtime.autocast(), memory_advice("Lower compute.batch_size."):
                try:
                    features = encode(own := slice(start, start + size)).float()
                except torch.OutOfMemoryError:
                    if (size := min(size, count - start) // 2) == 0:
                        raise
                    continue
            yield own, features
            start += size
            bar.update(len(features))


def in_chunks(
    encode: Callable[[slice], Tensor], count: int, runtime: Runtime, tokens: int
) -> Tensor:
    """Unit-length [count, d] from `encode`, which is given one slice at a time."""
    if torch.is_grad_enabled():  # then all activations are held, however they are divided
        with runtime.autocast():
            features = encode(slice(None))
        return F.normalize(features.float(), dim=1)
    result = torch.empty(0)
    for own, features in chunks(encode, count, runtime, tokens):
        result = result if own.start else features.new_empty(count, features.shape[1])
        result[own] = F.normalize(features, dim=1)  # joining a list would need twice the memory
    return result


class NameTokens:
    """The word pieces of every primitive's name, from which pair prompts are put together."""

    def __init__(self, tower: TextTower, vocabulary: Vocabulary) -> None:
        self.names = vocabulary.attributes + vocabulary.objects
        self.prefix = tower.pieces(PREFIX)
        self.attributes = [tower.pieces(words(name), PREFIX) for name in vocabulary.attributes]
        self.objects = [tower.pieces(words(name), PREFIX) for name in vocabulary.objects]
        sides = (self.attributes, self.objects)
        self._lengths = [torch.tensor([len(name) for name in side]) for side in sides]
        self._padded = [pad_sequence(side, batch_first=True) for side in sides]
        self.longest = prompt(*vocabulary.names([int(n.argmax()) for n in self._lengths]))
        tower.check_length(self.longest)
        # That the tower works on, for one more pair.
        whole = tower.tokenize([self.longest]).shape[1]
        self.tokens = int(self._lengths[1].max()) + 1 if tower.shares_prefixes else whole

    def check_tokens(self) -> None:
        """A learned token starts from its name's pieces, and SigLIP drops all punctuation."""
        for name, pieces in zip(self.names, self.attributes + self.objects, strict=True):
            if not len(pieces):
                raise CzslError(f"The backbone reads no word in the label {name!r}. Rename it.")

    def encode(
        self, encode: Callable[[PromptBatch], Tensor], prefix: Tensor, pairs: Tensor
    ) -> Tensor:
        """[P, d], from one call of `encode` for each combination of the two names' lengths."""
        pairs = pairs.cpu()
        first, second = (self._lengths[side][pairs[:, side]] for side in range(2))
        features, order = [], []
        for m, n in itertools.product(first.unique().tolist(), second.unique().tolist()):
            if len(rows := ((first == m) & (second == n)).nonzero()[:, 0]):
                attributes, attribute_of = pairs[rows, 0].unique(return_inverse=True)
                middles, middle_of = self._padded[0][attributes, :m], attribute_of.to(prefix.device)
                endings = self._padded[1][pairs[rows, 1], :n]
                features.append(encode(PromptBatch(prefix, middles, middle_of, endings)))
                order.append(rows)
        return torch.cat(features).index_select(0, torch.cat(order).argsort().to(prefix.device))


def token_collisions(tower: TextTower, vocabulary: Vocabulary) -> list[list[list[str]]]:
    """For the attributes and for the objects, the groups of names that give the same tokens.

    SigLIP's tokenizer reads A+ and A- alike, and MiniLM's knows few Chinese words.
    """
    sides = []
    for names in (vocabulary.attributes, vocabulary.objects):
        by_tokens = defaultdict(list)
        for name, ids in zip(names, tower.tokenize(list(map(prompt, names))).tolist(), strict=True):
            by_tokens[tuple(ids)].append(name)
        sides.append([same for same in by_tokens.values() if len(same) > 1])
    return sides


def describe_token_collisions(sides: list[list[list[str]]]) -> str:
    groups = (" and ".join(map(repr, same)) for side in sides for same in side)
    return (
        "The backbone reads these labels as the same text, so their prompts cannot tell them "
        f"apart:{bullets(groups)}\nRename them in words that it knows, or use a multilingual "
        f"text tower, as in backbone={MULTILINGUAL}"
    )


def warn_of_token_collisions(sides: list[list[list[str]]]) -> None:
    if any(sides):
        warn(describe_token_collisions(sides))


@torch.no_grad()
def of_texts(tower: TextTower, texts: list[str], runtime: Runtime) -> Tensor:
    tokens = tower.tokenize([max(texts, key=len)]).shape[1]
    return in_chunks(lambda chunk: tower.encode(texts[chunk]), len(texts), runtime, tokens)


@torch.no_grad()
def primitives(tower: TextTower, vocabulary: Vocabulary, runtime: Runtime) -> dict[str, Tensor]:
    """[A+O, d] each: the features of the primitives' `prompts` and of their bare `words`.

    `lengths` [A+O] are those of the latter, before they were scaled to 1.
    """
    names, lengths = vocabulary.attributes + vocabulary.objects, []

    def bare(chunk: slice) -> Tensor:
        features = tower.encode(list(map(words, names[chunk])))
        lengths.append(features.float().norm(dim=1))
        return features

    return {
        "prompts": of_texts(tower, list(map(prompt, names)), runtime),
        "words": in_chunks(
            bare, len(names), runtime, tower.tokenize([max(names, key=len)]).shape[1]
        ),
        "lengths": torch.cat(lengths),
    }


def pair_encoder(
    tower: TextTower, vocabulary: Vocabulary
) -> tuple[Callable[[Tensor], Tensor], int]:
    """From pairs [P, 2] to the features of "a photo of <attribute> <object>"; and its tokens."""
    spelling = NameTokens(tower, vocabulary)

    def encode(pairs: Tensor) -> Tensor:
        if tower.shares_prefixes:
            return spelling.encode(tower.encode_prompts, spelling.prefix, pairs)
        return tower.encode([prompt(*vocabulary.names(pair)) for pair in pairs.tolist()])

    return encode, spelling.tokens


@torch.no_grad()
def pairs(tower: TextTower, vocabulary: Vocabulary, wanted: Tensor, runtime: Runtime) -> Tensor:
    """[P, d]"""
    encode, tokens = pair_encoder(tower, vocabulary)
    return in_chunks(lambda chunk: encode(wanted[chunk]), len(wanted), runtime, tokens)
