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

MAX_IMAGES = 4096  # evenly spaced: plenty for a method's few weights
MAX_OTHER_PAIRS = 4096  # beyond the closed world, that those weights are fitted against


@torch.no_grad()
def validate(model: Model, val: Dataset) -> dict[str, Any]:
    """Return the model's `val_auc` on `val`, where the pairs of train and val compete.

    First the method refits any values that it learns from validation images, such as fusion's
    expert weights. If every pair in val also occurs in training, `val_auc` is None and
    `val_accuracy` is returned too.
    """
    world = closed_world(model.vocabulary, "val")
    val = val.encoded(model.eval())
    fit_buffers(model, val, model.vocabulary.grid("train", "val"))
    summaries = world.summarise(scores(model, val.stream(model), model.prototypes(world.pairs)))
    metrics = world.measure(summaries, val.labels)[0].metrics
    if metrics["auc"] is None:
        return {"val_auc": None, "val_accuracy": metrics["seen"]}
    return {"val_auc": metrics["auc"]}


@torch.no_grad()
def fit_buffers(model: Model, held_out: Dataset, closed: np.ndarray) -> None:
    """Let the method fit its non-gradient weights on the `held_out` images, in place.

    This calls the method's `fit_on_validation`, if it has one; fusion uses it to weight its
    experts. The candidates for the fit are the pairs marked in the mask `closed` [A, O] (those of
    the training and held-out images) plus up to `MAX_OTHER_PAIRS` random others. Without the
    others, the fit would rarely have to tell the true pair from one with a wrong object.
    """
    if type(model.method).fit_on_validation is Method.fit_on_validation:
        return
    grid = closed.ravel().copy()
    others = np.flatnonzero(~closed)
    grid[np.random.default_rng(0).choice(others, min(MAX_OTHER_PAIRS, len(others)), False)] = True
    pairs = from_grid(model.vocabulary, grid.reshape(closed.shape)).pairs
    model.method.fit_on_validation(
        _labelled_batches(model, held_out, pairs),
        model.prototypes(pairs).text,
        torch.from_numpy(pairs).to(model.runtime.device),
    )


def _labelled_batches(
    model: Model, held_out: Dataset, pairs: np.ndarray
) -> Iterator[tuple[Images, Tensor]]:
    """Yield batches of up to `MAX_IMAGES` held-out images in all, with their targets [B].

    An image's target is the row of `pairs` [P, 2] that has its true attribute and object.
    """
    inputs, labels = held_out.sample(model, MAX_IMAGES)
    positions = model.vocabulary.positions_in(labels, pairs)
    targets = torch.from_numpy(positions).to(model.runtime.device)
    for batch in in_batches(model, inputs, len(pairs)):
        yield model.images(batch), targets[: batch.count]
        targets = targets[batch.count :]
