"""What happens on the validation images after each epoch."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from czsl.data.vocabulary import Vocabulary
from czsl.evaluation.candidates import closed_world, given
from czsl.methods import Images, Method
from czsl.model.model import Model
from czsl.model.rows import Rows, in_batches, scores

MOST_FITTED = 4096  # images, evenly spaced: plenty for a method's few weights
MOST_OTHERS = 4096  # pairs beyond the closed world that they are fitted against


@torch.no_grad()
def validation_auc(model: Model, val: Rows) -> float:
    """In the closed world, once the method has fitted what it fits on these images."""
    world, val = closed_world(model.vocabulary, "val"), val.encoded(model.eval())
    if type(model.method).fit_on_validation is not Method.fit_on_validation:
        wide = _open_world(model.vocabulary)
        pairs, text = torch.from_numpy(wide).to(model.runtime.device), model.prototypes(wide).text
        model.method.fit_on_validation(_sample(model, val, wide), text, pairs)
    summaries = world.summarise(scores(model, val.stream(model), model.prototypes(world.pairs)))
    return world.measure(summaries, val.labels)[0].metrics["auc"]


def _open_world(vocabulary: Vocabulary) -> np.ndarray:
    """[P, 2]. Among val's few unseen pairs alone, a wrong object would hardly ever compete."""
    grid = vocabulary.grid("train", "val").ravel().copy()
    others = np.flatnonzero(~grid)
    grid[np.random.default_rng(0).choice(others, min(MOST_OTHERS, len(others)), False)] = True
    return given(vocabulary, grid.reshape(vocabulary.shape)).pairs


def _sample(model: Model, val: Rows, pairs: np.ndarray) -> Iterator[tuple[Images, Tensor]]:
    """Images, and the places of their labels in `pairs`."""
    inputs, labels = val.sample(model, MOST_FITTED)
    truth = torch.from_numpy(model.vocabulary.places(labels, pairs)).to(model.runtime.device)
    for batch in in_batches(model, inputs, len(pairs)):
        own, truth = truth[: batch.count], truth[batch.count :]
        yield model.images(batch), own
