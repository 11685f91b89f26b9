"""What happens on the validation images after each epoch."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from czsl.evaluation.candidates import closed_world, from_grid
from czsl.methods import Images, Method
from czsl.model.dataset import Dataset, in_batches, scores
from czsl.model.model import Model

MOST_FITTED = 4096  # images, evenly spaced: plenty for a method's few weights
MOST_OTHERS = 4096  # pairs beyond the closed world that they are fitted against


@torch.no_grad()
def validate(model: Model, val: Dataset) -> dict[str, Any]:
    """In the closed world, once the method has fitted what it fits on these images."""
    world, val = closed_world(model.vocabulary, "val"), val.encoded(model.eval())
    fit_buffers(model, val, model.vocabulary.grid("train", "val"))
    summaries = world.summarise(scores(model, val.stream(model), model.prototypes(world.pairs)))
    found = world.measure(summaries, val.labels)[0].metrics
    return {"val_auc": found["auc"]} | (
        {"val_accuracy": found["seen"]} if found["auc"] is None else {}
    )


@torch.no_grad()
def fit_buffers(model: Model, held_out: Dataset, closed: np.ndarray) -> None:
    """`closed` [A, O] marks the seen pairs and those of the images.

    Among those alone a wrong object would hardly ever compete, so some others join them.
    """
    if type(model.method).fit_on_validation is not Method.fit_on_validation:
        grid, others = closed.ravel().copy(), np.flatnonzero(~closed)
        grid[np.random.default_rng(0).choice(others, min(MOST_OTHERS, len(others)), False)] = True
        wide = from_grid(model.vocabulary, grid.reshape(closed.shape)).pairs
        pairs, text = torch.from_numpy(wide).to(model.runtime.device), model.prototypes(wide).text
        model.method.fit_on_validation(_sample(model, held_out, wide), text, pairs)


def _sample(model: Model, val: Dataset, pairs: np.ndarray) -> Iterator[tuple[Images, Tensor]]:
    """Images, and the places of their labels in `pairs`."""
    inputs, labels = val.sample(model, MOST_FITTED)
    truth = torch.from_numpy(model.vocabulary.positions_in(labels, pairs)).to(model.runtime.device)
    for batch in in_batches(model, inputs, len(pairs)):
        own, truth = truth[: batch.count], truth[batch.count :]
        yield model.images(batch), own
