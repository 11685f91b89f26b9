"""This module computes what a search needs of each photo, and caches that for each folder.

A folder's index lies in the store. A file is read again only if it has changed.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from czsl.backbones.part_names import OUTPUT
from czsl.backbones.parts import Parts
from czsl.data.photos import finding
from czsl.errors import first_line, warn
from czsl.formats.artifacts import FORMAT_VERSION, fingerprint, stat_signature
from czsl.formats.cache import load, save
from czsl.model import dataset
from czsl.model.classifier import Classifier
from czsl.serving.pictures import OnError, Picture, with_progress
from czsl.serving.predictor import Predictor

# The index keeps this many of each photo's best pairs. For any other pair, the photo is scored
# again if need be.
PAIRS_PER_PHOTO = 256
MIN_PHOTOS_TO_SUGGEST_STORE = 100
NOT_INDEXED = -1  # This stands in place of a row, for a file that has none.


class SearchIndex(NamedTuple):
    """Holds what a search needs of each of N photos. The fields' names are those in the store."""

    embeddings: np.ndarray  # [N, e]: the frozen tower's, of unit length
    columns: np.ndarray  # [N, K]: the indices of the open world's best pairs, filtered ones too
    gaps: np.ndarray  # [N, K]: those pairs' scores, less the best score
    leads: np.ndarray  # [N, T]: the margin of each name of each tag over the tag's best other name

    def rows(self, chosen: Any) -> "SearchIndex":
        """Return a search index of only the photos that `chosen`, indices or a mask, selects."""
        return SearchIndex(*(array[chosen] for array in self))


def _concatenate(indexes: list[SearchIndex]) -> SearchIndex:
    """Return one index with the rows of all the given ones."""
    return SearchIndex(*map(np.concatenate, zip(*indexes, strict=True)))


@torch.no_grad()
def open_world_scores(predictor: Predictor, inputs: Parts) -> Tensor:
    """Return the scores [B, P] of all attribute-object pairs for a batch of images, on the CPU.

    They include the bias that is added to pairs unseen in training when all pairs are candidates
    (the open world). Implausible pairs are not filtered out.
    """
    classifier = predictor.open_world_classifier
    batches = dataset.in_batches(predictor.model, [inputs], len(classifier.world.pairs))
    return torch.cat([classifier.unfiltered(batch).scores for batch in batches]).cpu()


def _tag_margins(classifier: Classifier, parts: Parts) -> Tensor:
    """Return each tag value's score minus the best other value's, for a batch of images, as [B, T].

    A tag is an extra label column, such as gender. `classifier` predicts its T values from the
    image features `parts`.
    """
    scores = classifier(parts).scores.float().cpu()
    names = torch.from_numpy(classifier.choices.pairs[:, 0])
    name_scores = torch.stack([scores[:, names == name].amax(1) for name in names.unique()], 1)
    first, second = name_scores.topk(2).values.split(1, 1)
    return name_scores - torch.where(name_scores == first, second, first)


@torch.no_grad()
def build(
    predictor: Predictor, pictures: Iterable[Picture], on_error: OnError | None
) -> tuple[list[Picture], SearchIndex]:
    """Run the model on the pictures, and return the readable ones and a search index of them.

    The index has a row for each: its embedding, its best attribute-object pairs with their scores,
    and its score margins for extra labels such as gender. An unreadable picture is passed to
    `on_error`, or raises if that is None.
    """
    model = predictor.model
    pair_count = min(PAIRS_PER_PHOTO, len(predictor.open_world_classifier.world.pairs))
    # Embeddings serve to search for any words, which needs towers that share a space.
    width = 0 if model.description.backbone.fitted_map else model.frozen_text.words.shape[1]
    tag_name_count = sum(len(tag.model.vocabulary.attributes) for tag in predictor.tags.values())
    empty = SearchIndex(
        embeddings=np.empty((0, width), np.float16),
        columns=np.empty((0, pair_count), np.int32),
        gaps=np.empty((0, pair_count), np.float32),
        leads=np.empty((0, tag_name_count), np.float32),
    )
    # With adapters, the frozen features take a second pass through the tower.
    needs_second_pass = model.adapters and (width or tag_name_count)

    readable: list[Picture] = []
    indexes = [empty]
    for batch, inputs in predictor.reader.batches(pictures, on_error):
        parts = model.encode(inputs.to(model.runtime.device))
        frozen = model.frozen(inputs if needs_second_pass else parts)
        margins = [_tag_margins(classifier, frozen) for classifier in predictor.tags.values()]
        best_scores, columns = open_world_scores(predictor, parts).topk(pair_count)
        indexes.append(
            SearchIndex(
                embeddings=F.normalize(frozen[OUTPUT][:, :width]).half().cpu().numpy(),
                columns=columns.int().numpy(),
                gaps=(best_scores - best_scores[:, :1]).float().numpy(),
                leads=torch.cat([torch.empty(parts.count, 0), *margins], 1).numpy(),
            )
        )
        readable += batch
    return readable, _concatenate(indexes)


def of_folder(
    predictor: Predictor, folder: Path, on_error: OnError | None
) -> tuple[list[str], SearchIndex]:
    """Return the relative paths of a folder's readable images, and a search index of them.

    The index has a row of embeddings and model scores for each image. It is cached on disk if the
    predictor has a cache folder, and then only new or changed files are read.
    """
    names = list(finding.list_images(folder))
    stamps = np.array([stat_signature(f"{folder}/{name}") for name in names], np.int64).reshape(
        -1, 4
    )
    path = _cache_path(predictor, folder)
    key = _cache_key(predictor)

    # `rows` gives each file's row in the cached index, and then in the new rows that follow it.
    rows = np.full(len(names), NOT_INDEXED)
    indexes = []
    cached_count = 0
    cached = load(path, key) if path else None
    if cached:
        cached_names = os.fsdecode(cached["names"].tobytes()).split("\0")
        cached_count = len(cached_names)
        row_of_name = {name: row for row, name in enumerate(cached_names)}
        rows = np.array([row_of_name.get(name, NOT_INDEXED) for name in names], dtype=int)
        rows[(cached["stamps"][rows] != stamps).any(1)] = NOT_INDEXED
        cached_index = SearchIndex(*(cached[field] for field in SearchIndex._fields))
        if np.array_equal(rows, np.arange(cached_count)):
            return names, cached_index
        indexes.append(cached_index)

    changed = np.flatnonzero(rows == NOT_INDEXED)
    changed_files = [folder / names[i] for i in changed]
    readable, new_index = build(predictor, with_progress(changed_files), on_error)
    indexes.append(new_index)
    position_of_file: dict[Picture, int] = dict(zip(changed_files, changed, strict=True))
    rows[[position_of_file[file] for file in readable]] = cached_count + np.arange(len(readable))

    has_row = rows != NOT_INDEXED
    names = [name for name, is_kept in zip(names, has_row, strict=True) if is_kept]
    index = _concatenate(indexes).rows(rows[has_row])
    if path and names and (readable or len(names) != cached_count):
        _save_index(path, key, names, stamps[has_row], index)
    elif not path and len(names) >= MIN_PHOTOS_TO_SUGGEST_STORE:
        warn("There is no store here. Set CZSL_STORE to a folder, and the next search is quick.")
    return names, index


def _save_index(
    path: Path, key: str, names: list[str], stamps: np.ndarray, index: SearchIndex
) -> None:
    """Write a search index to the cache file `path` under `key`, and only warn if that fails.

    The photos' file `names` and `stamps` (their stat signatures) are saved too, so that a later
    search can tell which files have changed.
    """
    encoded_names = np.frombuffer(os.fsencode("\0".join(names)), np.uint8)
    try:
        save(path, key, {"names": encoded_names, "stamps": stamps, **index._asdict()})
    except OSError as error:
        warn(f"The folder's index cannot be kept in the store: {first_line(error)}")


def _cache_path(predictor: Predictor, folder: Path) -> Path | None:
    """Return the file that caches this model's search index of a folder of photos.

    Return None if the predictor has no cache folder. The file's name depends on the model's path
    and not on its weights, so a retrained model overwrites the old index.
    """
    if not predictor.store:
        return None
    name = fingerprint(str(predictor.folder.resolve()), str(folder.resolve()))
    return predictor.store / "features/searches" / f"{name}.safetensors"


def _cache_key(predictor: Predictor) -> str:
    """Return a hash of the model and settings that a cached search index must match to be reused.

    It does not cover the photos.
    """
    generation = predictor.encoder.store.generation if predictor.encoder else None
    return fingerprint(
        predictor.saved.identity,
        predictor.model.runtime.precision,
        generation,
        PAIRS_PER_PHOTO,
        FORMAT_VERSION,
        SearchIndex._fields,
    )
