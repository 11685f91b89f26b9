"""This module gives one answer for a product, from the evidence of all its photos."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from czsl.model.classifier import CandidateSet
from czsl.serving.answers import Answer
from czsl.serving.pictures import OnError, with_progress
from czsl.serving.predictor import PredictOptions, Predictor
from czsl.trust.uncertainty import Scored


class ProductAnswer(NamedTuple):
    """Holds a model's joint answer for all photos of one product."""

    answer: Answer
    images: list[Path]  # the product's readable photos
    disputed: list[str]  # the columns in which the photos, each taken alone, get different names


class _Shot(NamedTuple):
    """Holds the answer and the scores of one photo of a product."""

    product: int  # the product's index
    answer: Answer
    scored: list[Scored]  # of the pairs and then of each tag, without the batch axis


def predict_products(
    predictor: Predictor,
    files_by_product: list[list[Path]],
    options: PredictOptions,
    on_error: OnError,
) -> Iterator[tuple[int, ProductAnswer]]:
    """Yield (index, prediction) for each product, an item that is shown in one or more photos.

    The index is into `files_by_product`, and the prediction comes from the mean of the photos'
    scores. Unreadable files go to `on_error`, and a product with no readable photo is skipped.
    """
    all_files = [file for files in files_by_product for file in files]
    candidates, batches = predictor.score(with_progress(all_files), options, on_error)

    def shots() -> Iterator[_Shot]:
        """Yield each readable photo's own prediction and scores, with the index of its item."""
        # Answers come in the order of the files, so one pass over this skips the unreadable ones.
        remaining = ((file, i) for i, files in enumerate(files_by_product) for file in files)
        for files, scored in batches:
            for row, answer in enumerate(predictor.answers(files, candidates, scored, top_k=1)):
                product = next(i for file, i in remaining if file == answer.image)
                rows = [Scored(*(tensor[row] for tensor in column)) for column in scored]
                yield _Shot(product, answer, rows)

    for product, its_shots in itertools.groupby(shots(), lambda shot: shot.product):
        yield product, _combine(predictor, candidates, list(its_shots), options.top_k)


def _combine(
    predictor: Predictor, candidates: CandidateSet, shots: list[_Shot], top_k: int
) -> ProductAnswer:
    """Return one prediction for an item, from the mean scores of its photos (`shots`).

    Scores are averaged, and not added, since photos of one item are far from independent. A picture
    unlike the training photos, such as a size chart, counts only if the item has no other. The
    result also lists the kinds of label on which the counted photos disagree.
    """
    counted = [shot for shot in shots if not shot.answer.unfamiliar] or shots
    means = [_mean(column) for column in zip(*(shot.scored for shot in counted), strict=True)]
    [answer] = predictor.answers([None], candidates, means, top_k)
    answer = answer._replace(unfamiliar=counted[0].answer.unfamiliar)
    disputed = [
        column
        for column in answer.columns
        if column != "pair" and len({shot.answer.columns[column].name for shot in counted}) > 1
    ]
    return ProductAnswer(answer, [shot.answer.image for shot in shots], disputed)


def _mean(photos: tuple[Scored, ...]) -> Scored:
    """Return the mean of several photos' scores, as a batch of one."""
    fields = zip(*photos, strict=True)
    return Scored(*(torch.stack(tensors).mean(0, keepdim=True) for tensors in fields))
