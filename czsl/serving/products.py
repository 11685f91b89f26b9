"""One answer for a product, from the evidence of all its shots."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from czsl.serving.pictures import OnError, with_progress
from czsl.serving.predictor import PredictOptions, Predictor
from czsl.serving.tags import Answer
from czsl.trust.trust import Scored


class Product(NamedTuple):
    answer: Answer
    images: list[Path]  # the readable ones
    disputed: list[str]  # the columns on which its shots, each alone, differ


def answers(
    predictor: Predictor, shots: list[list[Path]], question: PredictOptions, on_error: OnError
) -> Iterator[tuple[int, Product]]:
    """By its place in `shots`, for each that has a readable one.

    Scores are averaged, and not added, since shots of one product are far from independent. An
    unfamiliar picture, such as a size chart, counts only if the product has no other.
    """
    owners = iter([(file, index) for index, files in enumerate(shots) for file in files])
    choices, batches = predictor.score(
        with_progress([f for own in shots for f in own]), question, on_error
    )

    def alone() -> Iterator[tuple[int, Answer, list[Scored]]]:
        for files, scored in batches:
            for i, answer in enumerate(predictor.answers(files, choices, scored, 1)):
                owner = next(index for file, index in owners if file == answer.image)
                yield owner, answer, [Scored(*(x[i] for x in column)) for column in scored]

    for owner, found in itertools.groupby(alone(), lambda shot: shot[0]):
        every = [shot[1:] for shot in found]
        said, scored = zip(
            *[shot for shot in every if not shot[0].unfamiliar] or every, strict=True
        )
        means = [
            Scored(*(torch.stack(x).mean(0, keepdim=True) for x in zip(*column, strict=True)))
            for column in zip(*scored, strict=True)
        ]
        [joined] = predictor.answers([None], choices, means, question.top_k)
        differ = (c for c in joined.columns if len({own.columns[c].name for own in said}) > 1)
        images, disputed = [answer.image for answer, _ in every], [c for c in differ if c != "pair"]
        yield owner, Product(joined._replace(unfamiliar=said[0].unfamiliar), images, disputed)
