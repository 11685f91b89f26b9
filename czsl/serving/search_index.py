"""What a search needs of each photo. For a folder it is kept in the store, by the files' dates."""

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
from czsl.formats.artifacts import FORMAT_VERSION, fingerprint, stamp
from czsl.formats.cache import load, save
from czsl.model import dataset
from czsl.model.classifier import Classifier
from czsl.serving.pictures import OnError, Picture, with_progress
from czsl.serving.predictor import Predictor

BEST = 256  # candidates kept for each photo. For any other, the photo is scored again if need be.
WORTH_KEEPING = 100  # photos


class Index(NamedTuple):
    embeddings: np.ndarray  # [N, e], frozen and of unit length
    columns: np.ndarray  # [N, K]: the best candidates of the open world, filtered ones too
    gaps: np.ndarray  # [N, K]: their scores, less the best one
    leads: np.ndarray  # [N, T]: of each name of each tag, over the tag's best other name

    def rows(self, chosen: Any) -> "Index":
        return Index(*(array[chosen] for array in self))


def _joined(parts: list[Index]) -> Index:
    return Index(*map(np.concatenate, zip(*parts, strict=True)))


@torch.no_grad()
def scores(predictor: Predictor, inputs: Parts) -> Tensor:
    """[B, P] in the open world, with its bias and without its filter."""
    answerer = predictor.in_open_world
    batches = dataset.in_batches(predictor.model, [inputs], len(answerer.world.pairs))
    return torch.cat([answerer.unfiltered(batch).scores for batch in batches]).cpu()


def _leads(tag: Classifier, parts: Parts) -> Tensor:
    scores, names = tag(parts).scores.float().cpu(), torch.from_numpy(tag.choices.pairs[:, 0])
    best = torch.stack([scores[:, names == name].amax(1) for name in names.unique()], 1)
    first, second = best.topk(2).values.split(1, 1)
    return best - torch.where(best == first, second, first)


@torch.no_grad()
def build(
    predictor: Predictor, pictures: Iterable[Picture], on_error: OnError | None
) -> tuple[list[Picture], Index]:
    """The readable pictures, and their index."""
    model, kept = predictor.model, min(BEST, len(predictor.in_open_world.world.pairs))
    width = 0 if model.description.backbone.fitted_map else model.frozen_text.words.shape[1]
    readable: list[Picture] = []
    names = sum(len(tag.model.vocabulary.attributes) for tag in predictor.tags.values())
    shapes = (width, np.float16), (kept, np.int32), (kept, np.float32), (names, np.float32)
    found = [Index(*(np.empty((0, count), kind) for count, kind in shapes))]
    for batch, inputs in predictor.reader.batches(pictures, on_error):
        parts = model.encode(inputs.to(model.runtime.device))
        frozen = model.frozen(inputs if model.adapters and (width or names) else parts)
        leads = torch.cat(
            [
                torch.empty(parts.count, 0),
                *(_leads(tag, frozen) for tag in predictor.tags.values()),
            ],
            1,
        )
        best, columns = scores(predictor, parts).topk(kept)
        own = (
            F.normalize(frozen[OUTPUT][:, :width]).half(),
            columns.int(),
            (best - best[:, :1]).float(),
        )
        found.append(Index(*(tensor.cpu().numpy() for tensor in (*own, leads))))
        readable += batch
    return readable, _joined(found)


def of_folder(
    predictor: Predictor, folder: Path, on_error: OnError | None
) -> tuple[list[str], Index]:
    """The readable files' names in the folder, and their index. Only changed files are read."""
    names = list(finding.names(folder))
    stamps = np.array([stamp(f"{folder}/{name}") for name in names], np.int64).reshape(-1, 4)
    path, key = _place(predictor, folder), _key(predictor)
    places, known = np.full(len(names), -1), []
    if path and (kept := load(path, key)):
        earlier = {n: i for i, n in enumerate(os.fsdecode(kept["names"].tobytes()).split("\0"))}
        places = np.array([earlier.get(name, -1) for name in names], dtype=int)
        places[(kept["stamps"][places] != stamps).any(1)] = -1
        known = [Index(*(kept[field] for field in Index._fields))]
        if np.array_equal(places, np.arange(len(earlier))):
            return names, known[0]

    changed = {folder / names[i]: i for i in np.flatnonzero(places < 0)}
    readable, new = build(predictor, with_progress(list(changed)), on_error)
    count = len(known[0].gaps) if known else 0
    places[[changed[Path(file)] for file in readable]] = count + np.arange(len(readable))  # type: ignore[arg-type]
    names, stamps = (
        [name for name, at in zip(names, places, strict=True) if at >= 0],
        stamps[places >= 0],
    )
    index = _joined([*known, new]).rows(places[places >= 0])
    if path and names and (readable or len(names) != count):
        listed = np.frombuffer(os.fsencode("\0".join(names)), np.uint8)
        try:
            save(path, key, {"names": listed, "stamps": stamps, **index._asdict()})
        except OSError as error:
            warn(f"The folder's index cannot be kept in the store: {first_line(error)}")
    elif not path and len(names) >= WORTH_KEEPING:
        warn("There is no store here. Set CZSL_STORE to a folder, and the next search is quick.")
    return names, index


def _place(predictor: Predictor, folder: Path) -> Path | None:
    """By the model's folder, so that training it again replaces its index."""
    name = fingerprint(str(predictor.folder.resolve()), str(folder.resolve()))
    return predictor.store and predictor.store / "features/searches" / f"{name}.safetensors"


def _key(predictor: Predictor) -> str:
    generation = predictor.encoder and predictor.encoder.store.generation
    precision = predictor.model.runtime.precision
    return fingerprint(
        predictor.saved.identity, precision, generation, BEST, FORMAT_VERSION, Index._fields
    )
