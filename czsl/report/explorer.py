"""Prepare the data for explorer.js: every pair, every test answer, and as many photos as fit."""

from typing import Any

import numpy as np
import pandas as pd

from czsl.report.model_answers import ModelAnswers
from czsl.report.text import escape_invisible

FEW_PHOTOS = 10  # a percentage of fewer photos than this is marked with †
JSON_BYTES_PER_THUMBNAIL = len('"1234567":"",')  # its key and the punctuation around it


def script_data(answers: ModelAnswers, reported: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON data for the HTML report's interactive browser of test predictions.

    It has the attribute, object and image names, the test labels and each model's predictions. A
    pair is given as its index among all attribute-object pairs. `reported` is a method's report
    input, which counts each pair's training photos and all of its photos.
    """
    vocabulary = answers.vocabulary

    def indistinguishable_from(model: str, world: str) -> list[int]:
        """Return the indices of the models whose accuracy is not significantly unlike `model`'s.

        `world` is the set of candidate pairs: "open" for all, or "closed" for the data set's own.
        """
        leads = (answers.lead(model, other, world) for other in answers.predicted)
        return [index for index, lead in enumerate(leads) if lead.may_be_zero]

    models = []
    for model, by_world in answers.predicted.items():
        alike = {world: indistinguishable_from(model, world) for world in by_world}
        predicted = {world: pairs.tolist() for world, pairs in by_world.items()}
        models.append({"name": escape_invisible(model), "alike": alike, **predicted})
    return {
        "few": FEW_PHOTOS,
        "attributes": list(map(escape_invisible, vocabulary.attributes)),
        "objects": list(map(escape_invisible, vocabulary.objects)),
        "seen": vocabulary.index(vocabulary.seen).tolist(),
        "trainingImages": reported["training_images"],
        "allImages": reported["all_images"],
        "images": list(map(escape_invisible, answers.images)),
        "labels": answers.labels.tolist(),
        "models": models,
    }


def choose_thumbnails(
    answers: ModelAnswers, thumbnails: dict[str, str], max_bytes: int
) -> dict[int, str]:
    """Return the thumbnails that fit into `max_bytes` of JSON, by the index of the test image.

    The photos are grouped by their label and the first model's answer. Every group gets one
    thumbnail before any gets a second. Mistakes go first, and then the larger groups.
    """
    first_model = next(iter(answers.predicted))
    table = pd.DataFrame(
        {
            "thumbnail": map(thumbnails.get, answers.images),
            "label": answers.labels,
            "answer": answers.predicted[first_model]["open"],
            "is_right": answers.is_right(first_model),
        }
    ).dropna()
    groups = table.groupby(["label", "answer"])
    table = table.assign(
        rank_in_group=groups.cumcount(), rarity=-groups.thumbnail.transform("size")
    )
    ordered = table.sort_values(["rank_in_group", "is_right", "rarity"], kind="stable").thumbnail
    total_bytes = np.cumsum([len(thumbnail) + JSON_BYTES_PER_THUMBNAIL for thumbnail in ordered])
    return ordered[total_bytes <= max_bytes].to_dict()
