"""A frozen text tower together with its part of the store, so that no prompt is encoded twice.

<root>/<tower>/<generation>/<a batch of prompts>.prompts
"""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.loading import Backbone
from czsl.compute.runtime import Runtime
from czsl.data.vocabulary import Vocabulary, prompt, words
from czsl.features import text_features
from czsl.features.store import TOLERANCE, Store
from czsl.formats import cache
from czsl.formats.artifacts import fingerprint

PROBE = "a photo of crème brûlée, size 7"


class PromptStore:
    """Its results are on the CPU. Without a `store`, it remembers prompts while it lives."""

    def __init__(self, backbone: Backbone, runtime: Runtime, store: Path | None) -> None:
        self.tower, self.runtime, self.encoded = backbone.text.to(runtime.device), runtime, 0
        with torch.no_grad(), runtime.autocast():
            probe = self.tower.encode([PROBE])[0].float().cpu().numpy()
        self.width, self._store, self._held = len(probe), None, list[cache.Arrays]()
        if store:
            folder = store / "features" / f"{backbone.record.weights}-text-{runtime.precision}"
            self._store = Store(folder, {"output": probe}, TOLERANCE[runtime.precision])

    def pairs(self, vocabulary: Vocabulary, wanted: Tensor) -> Tensor:
        """[P, d], of unit length."""
        texts = (prompt(*vocabulary.names(pair)) for pair in wanted.tolist())
        encode, tokens = text_features.pair_encoder(self.tower, vocabulary)
        found = self._features(_keys(texts), lambda rows: encode(wanted[rows]), tokens)
        return F.normalize(found, dim=1, out=found)

    def primitives(self, vocabulary: Vocabulary) -> dict[str, Tensor]:
        """As `text_features.primitives`."""
        names = vocabulary.attributes + vocabulary.objects
        prompts, bare = (self._texts(list(map(form, names))) for form in (prompt, words))
        return {
            "prompts": F.normalize(prompts),
            "words": F.normalize(bare),
            "lengths": bare.norm(dim=1),
        }

    def _texts(self, texts: list[str]) -> Tensor:
        tokens = self.tower.tokenize([max(texts, key=len)]).shape[1]
        return self._features(
            _keys(texts), lambda rows: self.tower.encode([texts[i] for i in rows]), tokens
        )

    @torch.no_grad()
    def _features(
        self, keys: np.ndarray, encode: Callable[[np.ndarray], Tensor], tokens: int
    ) -> Tensor:
        distinct, first, places = np.unique(keys, return_index=True, return_inverse=True)
        found, lacking = np.empty((len(keys), self.width), np.float32), np.ones(len(distinct), bool)
        for batch in self._store.batches() if self._store else self._held:
            at = np.searchsorted(distinct, batch["keys"]).clip(max=len(distinct) - 1)
            hit = (distinct[at] == batch["keys"]) & lacking[at]
            found[first[at[hit]]], lacking[at[hit]] = batch["features"][hit], False
        rows = np.sort(first[lacking])
        for chunk, features in text_features.chunks(
            lambda own: encode(rows[own]), len(rows), self.runtime, tokens
        ):
            batch = {"keys": keys[rows[chunk]], "features": features.cpu().numpy()}
            found[rows[chunk]], self.encoded = batch["features"], self.encoded + len(features)
            if self._store:
                self._store.put_batch(fingerprint(batch["keys"].tobytes()), batch)
            else:
                self._held.append(batch)
        return torch.from_numpy(found if len(distinct) == len(keys) else found[first[places]])


def _keys(texts: Iterable[str]) -> np.ndarray:
    digests = (hashlib.sha256(text.encode(errors="replace")).digest()[:8] for text in texts)
    return np.frombuffer(b"".join(digests), "<i8")
