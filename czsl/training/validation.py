"""What happens on the validation images after each epoch."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from czsl.evaluation.candidates import closed_world
from czsl.methods import Images
from czsl.model.model import Model
from czsl.model.rows import Rows, in_batches, scores

MOST_FITTED = 4096  # images, evenly spaced: plenty for a method's few weights


@torch.no_grad()
def validation_auc(model: Model, val: Rows) -> float:
    """In the closed world, once the method has fitted what it fits on these images."""
    world, val = closed_world(model.vocabulary, "val"), val.encoded(model.eval())
    prototypes = model.prototypes(world.pairs)
    pairs = torch.from_numpy(world.pairs).to(model.runtime.device)
    model.method.fit_on_validation(_sample(model, val, world.pairs), prototypes.text, pairs)
    prototypes = model.prototypes(world.pairs, prototypes)
    summaries = world.summarise(scores(model, val.stream(model), prototypes))
    return world.measure(summaries, val.labels)[0].metrics["auc"]


def _sample(model: Model, val: Rows, pairs: np.ndarray) -> Iterator[tuple[Images, Tensor]]:
    """Images, and the places of their labels in `pairs`."""
    inputs, labels = val.sample(model, MOST_FITTED)
    truth = torch.from_numpy(model.vocabulary.places(labels, pairs)).to(model.runtime.device)
    for batch in in_batches(model, inputs, len(pairs)):
        own, truth = truth[: batch.count], truth[batch.count :]
        yield model.images(batch), own
