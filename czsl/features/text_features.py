"""This module encodes the prompts of attributes, objects and pairs with a frozen text tower."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from czsl.backbones.text import PromptBatch, TextTower
from czsl.compute.runtime import Runtime, memory_advice
from czsl.data.vocabulary import PREFIX, Vocabulary, prompt, words
from czsl.errors import CzslError, bullets, warn
from czsl.features.store import PromptCache

TOKENS_OF_AN_IMAGE = 256
# The store notices that a tower has drifted by the features of this prompt.
PROBE = "a photo of crème brûlée, size 7"


class PromptEncoder:
    """A PromptEncoder computes frozen text features, through a cache if it is given one.

    With a cache, no prompt is encoded twice, and the results are on the CPU. Without one, nothing
    is kept between calls, and the results are on the runtime's device.
    """

    def __init__(
        self, tower: TextTower, runtime: Runtime, cache: PromptCache | None = None
    ) -> None:
        """Set up an encoder of prompts, for a text tower already on the runtime's device.

        With a `cache`, no prompt is encoded twice and the results are on the CPU. Without one, they
        are on the device.
        """
        self.tower = tower
        self.runtime = runtime
        self.cache = cache
        self.encoded = 0  # how many prompts the tower has run on

    @cached_property
    def probe(self) -> np.ndarray:
        """Return the text features [d] of a fixed test prompt.

        The on-disk feature cache compares them with those it has saved, to notice if the tower's
        output has changed.
        """
        with torch.no_grad(), self.runtime.autocast():
            return self.tower.encode([PROBE])[0].float().cpu().numpy()

    @property
    def width(self) -> int:
        """Return d, the width of a prompt's features."""
        return len(self.probe)

    @torch.no_grad()
    def pairs(self, vocabulary: Vocabulary, wanted: Tensor) -> Tensor:
        """Return unit-length features [P, d] of "a photo of <attribute> <object>".

        `wanted` [P, 2] holds each pair's attribute and object, as indices into the vocabulary.
        """
        name_tokens = NameTokens(self.tower, vocabulary)

        def prompts_of(pairs: Tensor) -> Iterator[str]:
            """Lazily yield "a photo of <attribute> <object>" for each row of indices [P, 2]."""
            for pair in pairs.tolist():
                yield prompt(*vocabulary.names(pair))

        def encode(rows: np.ndarray) -> Tensor:
            """Return unnormalised text features of the attribute-object pairs `wanted[rows]`."""
            if self.tower.shares_prefixes:
                return name_tokens.encode(
                    self.tower.encode_prompts, name_tokens.prefix, wanted[rows]
                )
            return self.tower.encode(list(prompts_of(wanted[rows])))

        features = self._features(prompts_of(wanted), len(wanted), encode, name_tokens.tokens)
        # In place, since the pairs of an open world can take nearly a gigabyte.
        return F.normalize(features, dim=-1, out=features)

    def primitives(self, vocabulary: Vocabulary) -> dict[str, Tensor]:
        """Return the features of every attribute and then every object, as three tensors.

        `prompts` [A+O, d] are those of "a photo of <name>", and `words` [A+O, d] those of the bare
        names. Both have unit length. `lengths` [A+O] are the norms of `words` before that scaling.
        """
        names = vocabulary.attributes + vocabulary.objects
        prompt_features = self.texts([prompt(name) for name in names])
        word_features = self.texts([words(name) for name in names])
        return {
            "prompts": F.normalize(prompt_features),
            "words": F.normalize(word_features),
            "lengths": word_features.norm(dim=1),
        }

    @torch.no_grad()
    def texts(self, texts: list[str]) -> Tensor:
        """Return the features [N, d] of the texts, not scaled to unit length."""

        def encode(rows: np.ndarray) -> Tensor:
            """Return the features of the texts at these indices."""
            return self.tower.encode([texts[row] for row in rows])

        tokens = self.tower.tokenize([max(texts, key=len)]).shape[1]
        return self._features(texts, len(texts), encode, tokens)

    def _features(
        self, texts: Iterable[str], count: int, encode: Callable[[np.ndarray], Tensor], tokens: int
    ) -> Tensor:
        """Return unnormalised features [count, d] of `texts`, encoding those not yet cached.

        `encode` turns indices into `texts` into features. `tokens` is how many tokens the tower
        processes for one prompt, and sets the batch size. The texts themselves are read only to
        make the cache's keys.
        """
        if self.cache is None:
            all_rows = np.arange(count)
            self.encoded += count
            return _join(
                chunks(lambda chunk: encode(all_rows[chunk]), count, self.runtime, tokens), count
            )

        keys = _prompt_keys(texts)
        # A prompt that occurs twice is looked up and encoded only in its first row.
        distinct_keys, first_rows, key_of_row = np.unique(
            keys, return_index=True, return_inverse=True
        )
        features = np.empty((count, self.width), np.float32)
        is_missing = np.ones(len(distinct_keys), bool)
        for cached_keys, cached_features in self.cache.batches():
            places = np.searchsorted(distinct_keys, cached_keys).clip(max=len(distinct_keys) - 1)
            is_wanted = (distinct_keys[places] == cached_keys) & is_missing[places]
            features[first_rows[places[is_wanted]]] = cached_features[is_wanted]
            is_missing[places[is_wanted]] = False

        missing_rows = np.sort(first_rows[is_missing])
        for chunk, encoded in chunks(
            lambda chunk: encode(missing_rows[chunk]), len(missing_rows), self.runtime, tokens
        ):
            rows = missing_rows[chunk]
            new_features = encoded.cpu().numpy()
            features[rows] = new_features
            self.cache.add(keys[rows], new_features)
            self.encoded += len(rows)
        if len(distinct_keys) < count:
            features = features[first_rows[key_of_row]]
        return torch.from_numpy(features)


def _prompt_keys(texts: Iterable[str]) -> np.ndarray:
    """Return the cache's key for each text: the first 8 bytes of its SHA-256, as an integer."""
    digests = (hashlib.sha256(text.encode(errors="replace")).digest()[:8] for text in texts)
    return np.frombuffer(b"".join(digests), "<i8")


def encode_texts(tower: TextTower, texts: list[str], runtime: Runtime) -> Tensor:
    """Return the unit-length features [N, d] of the texts, on the runtime's device."""
    return F.normalize(PromptEncoder(tower, runtime).texts(texts), dim=1)


def chunks(
    encode: Callable[[slice], Tensor], count: int, runtime: Runtime, tokens: int
) -> Iterator[tuple[slice, Tensor]]:
    """Call `encode` on consecutive slices of `count` prompts, and yield (slice, features) for each.

    `tokens` is how many tokens the text tower processes for one prompt. The slices are sized to be
    about as much work as a batch of images, and are halved whenever the GPU runs out of memory.
    """
    start = 0
    size = max(1, TOKENS_OF_AN_IMAGE * runtime.batch_size // tokens)
    with tqdm(None, "prompts", count, unit="prompt", delay=2, leave=False) as bar:
        while start < count:
            chunk = slice(start, start + size)
            with runtime.autocast(), memory_advice("Lower compute.batch_size."):
                try:
                    features = encode(chunk).float()
                except torch.OutOfMemoryError:
                    size = min(size, count - start) // 2
                    if size == 0:
                        raise
                    continue
            yield chunk, features
            start += size
            bar.update(len(features))


def encode_in_chunks(
    encode: Callable[[slice], Tensor], count: int, runtime: Runtime, tokens: int
) -> Tensor:
    """Return unit-length features [count, d], calling `encode` on one slice of rows at a time.

    `tokens` is how many tokens the text tower processes for one prompt, and sets the slices' size.
    If gradients are on, all rows are encoded at once, since slicing would then save no memory.
    """
    if torch.is_grad_enabled():  # then all activations are held, however they are divided
        with runtime.autocast():
            features = encode(slice(None))
        return F.normalize(features.float(), dim=1)
    features = _join(chunks(encode, count, runtime, tokens), count)
    return F.normalize(features, dim=-1, out=features)


def _join(encoded_chunks: Iterable[tuple[slice, Tensor]], count: int) -> Tensor:
    """Return one tensor [count, d], filled from (slice of rows, features) items as they arrive.

    The first slice must start at row 0. Collecting the features and concatenating them would need
    twice the memory.
    """
    joined = torch.empty(0)
    for chunk, features in encoded_chunks:
        if chunk.start == 0:
            joined = features.new_empty(count, features.shape[1])
        joined[chunk] = features
    return joined


class NameTokens:
    """NameTokens holds each name's token embeddings, from which pair prompts are put together."""

    def __init__(self, tower: TextTower, vocabulary: Vocabulary) -> None:
        """Look up the token embeddings of every attribute's and object's name.

        It raises a CzslError if the longest "a photo of <attribute> <object>" is too long for the
        text tower.
        """
        self.names = vocabulary.attributes + vocabulary.objects
        self.prefix = tower.pieces(PREFIX)
        self.attributes = [tower.pieces(words(name), PREFIX) for name in vocabulary.attributes]
        self.objects = [tower.pieces(words(name), PREFIX) for name in vocabulary.objects]
        sides = (self.attributes, self.objects)
        self._lengths = [torch.tensor([len(name) for name in side]) for side in sides]
        self._padded = [pad_sequence(side, batch_first=True) for side in sides]
        self.longest = prompt(*vocabulary.names([int(n.argmax()) for n in self._lengths]))
        tower.check_length(self.longest)
        # `tokens` is how many tokens the tower works on for each further pair.
        if tower.shares_prefixes:
            self.tokens = int(self._lengths[1].max()) + 1  # the object and the end token
        else:
            self.tokens = tower.tokenize([self.longest]).shape[1]

    def check_tokens(self) -> None:
        """Raise if the tokenizer gives no token for some attribute or object.

        A name's learned embedding is initialised from its tokens, so it needs at least one. A name
        made only of punctuation has none in SigLIP, whose tokenizer drops punctuation.
        """
        for name, pieces in zip(self.names, self.attributes + self.objects, strict=True):
            if not len(pieces):
                raise CzslError(f"The backbone reads no word in the label {name!r}. Rename it.")

    def encode(
        self, encode: Callable[[PromptBatch], Tensor], prefix: Tensor, pairs: Tensor
    ) -> Tensor:
        """Return the features [P, d] of the prompts "<prefix> <attribute> <object>" of `pairs`.

        `pairs` [P, 2] holds attribute and object indices, and `prefix` [L, w] holds token
        embeddings. `encode` turns a batch of embedded prompts into features, and is called once for
        each combination of the two names' lengths in tokens.
        """
        pairs = pairs.cpu()
        attribute_lengths = self._lengths[0][pairs[:, 0]]
        object_lengths = self._lengths[1][pairs[:, 1]]
        features = []
        order = []
        for attribute_length, object_length in itertools.product(
            attribute_lengths.unique().tolist(), object_lengths.unique().tolist()
        ):
            matches = (attribute_lengths == attribute_length) & (object_lengths == object_length)
            rows = matches.nonzero()[:, 0]
            if not len(rows):
                continue
            attributes, attribute_of = pairs[rows, 0].unique(return_inverse=True)
            middles = self._padded[0][attributes, :attribute_length]
            middle_of = attribute_of.to(prefix.device)
            endings = self._padded[1][pairs[rows, 1], :object_length]
            features.append(encode(PromptBatch(prefix, middles, middle_of, endings)))
            order.append(rows)
        return torch.cat(features).index_select(0, torch.cat(order).argsort().to(prefix.device))


def token_collisions(tower: TextTower, vocabulary: Vocabulary) -> list[list[list[str]]]:
    """Return the groups of label names that the tokenizer turns into identical tokens.

    The result is [groups of attributes, groups of objects]. For example, SigLIP's tokenizer reads
    A+ and A- alike, and MiniLM's knows few Chinese words.
    """
    sides = []
    for names in (vocabulary.attributes, vocabulary.objects):
        names_by_tokens = defaultdict(list)
        for name, ids in zip(names, tower.tokenize(list(map(prompt, names))).tolist(), strict=True):
            names_by_tokens[tuple(ids)].append(name)
        sides.append([group for group in names_by_tokens.values() if len(group) > 1])
    return sides


def describe_token_collisions(sides: list[list[list[str]]]) -> str:
    """Return a message that lists the labels that the tokenizer cannot tell apart, with advice.

    `sides` is [groups of attributes, groups of objects], where a group's names give identical
    tokens.
    """
    groups = (" and ".join(map(repr, group)) for side in sides for group in side)
    advice = (
        "The backbone reads these labels as the same text, so their prompts cannot tell them "
        f"apart:{bullets(groups)}\nRename them in words that it knows, or use a multilingual "
        "text tower, as in backbone=towers:facebook/dinov2-small+"
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    )
    return advice


def warn_of_token_collisions(sides: list[list[list[str]]]) -> None:
    """Print a warning that lists the labels that the tokenizer cannot tell apart, if any.

    `sides` is [groups of attributes, groups of objects], where a group's names give identical
    tokens.
    """
    if any(sides):
        warn(describe_token_collisions(sides))
