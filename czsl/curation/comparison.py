"""This module scores saved models on the same labelled photos, for `czsl evaluate`.

Each model's results are a table with a row for each photo, and columns on two levels:

    ("right", column)        1 or 0 for the model's answer; NaN where the label is unknown
    ("fair", column)         the same, but from a model that never learned from the photo's product
    ("probability", column)  the answer's probability, if the model is calibrated
    ("accepted", column)     whether the answer is accepted, if the model is calibrated
    ("photo", fact)          in_vocabulary, unfamiliar, train, val and known_product

Here `column` is "attribute", "object", "pair" or a tag.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from czsl.data.listing import LabelRow, Listing, product_hash
from czsl.data.photos import inspection
from czsl.data.splits import components, duplicate_groups
from czsl.data.vocabulary import KINDS, identity
from czsl.errors import CzslError, warn
from czsl.evaluation import intervals
from czsl.formats.artifacts import hashes_to_int64
from czsl.model.saved import TrainedModel
from czsl.serving.answers import Accept, entry_columns
from czsl.serving.pictures import OnError, with_progress
from czsl.serving.predictor import PredictOptions, Predictor
from czsl.training.cross_validation import NO_FOLD

CALIBRATION_BINS = 10


def compare(
    models: dict[str, Path],
    folder: Path,
    listing: Listing,
    accept: Accept,
    device: str,
    on_error: OnError,
) -> list[dict[str, Any]]:
    """Evaluate models on the same labelled photos, and return a dict of metrics for each model.

    `models` maps a title to a model's folder, and `listing` has the labels of the photos in
    `folder`. Each model after the first also gets its accuracy differences from the first. The
    result is what `czsl evaluate --json` prints, with shares in percent.
    """
    rows = list({(row.image, row.label): row for row in listing.rows}.values())
    tables: dict[str, pd.DataFrame] = {}
    refitted: dict[str, bool] = {}
    for title, model in models.items():
        predictor = Predictor.open(model, device, "--device")
        predictor.folder = Path(title)  # Its notes then call the model by its title.
        files = list(dict.fromkeys(folder / row.image for row in rows))
        model_accept = _without_missing_tags(accept, predictor, listing.tags)
        entries = predictor.tag(with_progress(files), PredictOptions(), model_accept, on_error)
        entry_of_file = {Path(entry["image"]): entry for entry in entries}
        rows = [row for row in rows if folder / row.image in entry_of_file]
        if not rows:
            raise CzslError(f"None of the labelled photos in {folder} can be read.")
        if not tables:  # Only now is it known which photos can be read.
            hashes, products = _hashes_and_products(folder, rows)
            truth = _label_table(rows, listing.tags)
        table = _result_table(predictor, truth, [entry_of_file[folder / row.image] for row in rows])
        _mark_known_photos(table, predictor, rows, hashes, products)
        _add_fair_answers(table, predictor.saved, truth, hashes)
        tables[title] = table
        refitted[title] = predictor.model.description.refitted

    is_held_out = ~np.any([table["photo", "known_product"] for table in tables.values()], 0)
    first_table = next(iter(tables.values()))
    results = []
    for title, table in tables.items():
        result = {"model": title, "refitted": refitted[title], **_figures(table, is_held_out)}
        if table is not first_table:
            result["against_first"] = _differences(first_table, table, truth, products)
        results.append(result)
    return results


def _without_missing_tags(accept: Accept, predictor: Predictor, tags: tuple[str, ...]) -> Accept:
    """Return the target precisions `accept`, without those for `tags` that the model lacks.

    Tags are extra label columns, such as gender. A single number for all columns is returned as is.
    """
    if not isinstance(accept, Mapping):
        return accept
    missing = {tag.lower() for tag in tags} - {column.lower() for column in predictor.columns}
    return {column: x for column, x in accept.items() if column.lower() not in missing}


def _hashes_and_products(folder: Path, rows: list[LabelRow]) -> tuple[np.ndarray, np.ndarray]:
    """Return each photo's file hash [N], and an id [N] that photos of the same item share.

    Near-duplicate photos count as showing the same item.
    """
    content_of_image = inspection.inspect_images(folder, rows, skip=False)
    contents = [content_of_image[row.image] for row in rows]
    hashes = hashes_to_int64(content.file for content in contents)
    products = components.assign_product_ids(
        rows, duplicate_groups.assign_picture_ids(rows, contents)
    )
    return hashes, products


def _label_table(rows: list[LabelRow], tags: tuple[str, ...]) -> pd.DataFrame:
    """Return a table of each photo's true attribute, object, pair and extra labels.

    `tags` are the titles of the extra label columns, such as gender. A missing label is NaN.
    """
    cells = [
        [row.attribute, row.object, f"{row.attribute} {row.object}", *row.tags] for row in rows
    ]
    return pd.DataFrame(cells, columns=[*KINDS, *tags]).replace("", np.nan)


def _is_right(labels: pd.Series, answers: Iterable[str | None]) -> np.ndarray:
    """Return 1 where a predicted name equals its label, 0 where not, NaN if either is missing."""
    right = [
        identity(label) == identity(answer) if isinstance(label, str) and answer else np.nan
        for label, answer in zip(labels, answers, strict=True)
    ]
    return np.array(right, float)


def _result_table(
    predictor: Predictor, truth: pd.DataFrame, entries: list[dict[str, Any]]
) -> pd.DataFrame:
    """Return a table with a row for each photo, which scores its prediction against `truth`.

    `entries` are the predictions as JSON dicts. Each kind of label gets a column ("right", kind)
    and, for a calibrated model, ("probability", kind) and ("accepted", kind). Two "photo" columns
    say whether the model knows the true attribute and object, and whether the photo is out of
    distribution.
    """
    table: dict[tuple[str, str], Any] = {}
    labels_by_photo = [entry_columns(entry) for entry in entries]
    for column in truth.columns.intersection(predictor.columns):
        predicted = pd.DataFrame([labels[column] for labels in labels_by_photo])
        table["right", column] = _is_right(truth[column], predicted["name"])
        if predictor.calibration:
            table["probability", column] = predicted["probability"]
            table["accepted", column] = predicted["accepted"]
    vocabulary = predictor.model.vocabulary
    has_attribute = truth["attribute"].map(identity).isin(set(map(identity, vocabulary.attributes)))
    has_object = truth["object"].map(identity).isin(set(map(identity, vocabulary.objects)))
    table["photo", "in_vocabulary"] = has_attribute & has_object
    table["photo", "unfamiliar"] = [entry["unfamiliar"] for entry in entries]
    return pd.DataFrame(table)


def _mark_known_photos(
    table: pd.DataFrame,
    predictor: Predictor,
    rows: list[LabelRow],
    hashes: np.ndarray,
    products: np.ndarray,
) -> None:
    """Add columns to `table` that mark the photos which the model was trained or validated on.

    ("photo", "train") and ("photo", "val") match by the file `hashes`. ("photo", "known_product")
    marks every photo of an item that was used, where `products` gives each photo's item id. If the
    model does not record its photos, warn, and add only the last column, all False.
    """
    was_used = np.zeros(len(rows), bool)
    recorded = predictor.saved.photos
    if recorded:
        product_hashes = hashes_to_int64(product_hash(row.group, row.object) for row in rows)
        for split in ("train", "val"):
            in_split = np.isin(hashes, recorded[split])
            table["photo", split] = in_split
            was_used |= in_split | np.isin(product_hashes, recorded[f"{split}_products"])
    else:
        warn(
            f"{predictor.folder} does not record which photos it was trained on, so they may be "
            "among the held-out ones."
        )
    table["photo", "known_product"] = np.isin(products, products[was_used])


def _add_fair_answers(
    table: pd.DataFrame, model: TrainedModel, truth: pd.DataFrame, hashes: np.ndarray
) -> None:
    """Add ("fair", kind of label) columns to `table`: 1 or 0 for predictions free of leakage.

    For a photo of an item that the model was trained or validated on, score the out-of-fold
    prediction that the model saved for its file hash, or give NaN if there is none. For any other
    photo, copy the "right" column, which scores the model's own prediction.
    """
    is_known = table["photo", "known_product"]
    for column in table["right"]:
        name_of_hash = _cross_validated_names(model.tags.get(column, model), column)
        cross_validated = _is_right(truth[column], map(name_of_hash.get, hashes))
        table["fair", column] = np.where(is_known, cross_validated, table["right", column])


def _cross_validated_names(model: TrainedModel, column: str) -> dict[int, str]:
    """Return {photo's file hash: name predicted out of fold} for one label column.

    Only a model that was refitted on all labelled photos has saved such predictions. For any other,
    the dict is empty.
    """
    hashes = model.photos.get("answered", ())
    pairs = model.photos.get("answers", ())
    names = {}
    for file_hash, pair in zip(hashes, pairs, strict=True):
        if pair[0] == NO_FOLD:
            continue
        attribute, obj = model.model.vocabulary.names(pair)
        if column == "pair":
            names[file_hash] = f"{attribute} {obj}"
        elif column == "object":
            names[file_hash] = obj
        else:  # A tag's model has the tag's names in the place of attributes.
            names[file_hash] = attribute
    return names


def _differences(
    first: pd.DataFrame, other: pd.DataFrame, truth: pd.DataFrame, products: np.ndarray
) -> dict[str, Any]:
    """Return how two models' accuracies differ, for each shared label column and each label value.

    `first` and `other` are their per-photo results. Only photos that both predicted without having
    learned from the same item count (the "fair" columns). `products` gives each photo's item id,
    for the confidence intervals. The column "pair" is not broken down by value.
    """
    differences = {}
    for column in first["fair"].columns.intersection(other["fair"].columns):
        photos = pd.DataFrame(
            {
                "first": first["fair", column],
                "other": other["fair", column],
                "product": products,
                "name": truth[column],
            }
        ).dropna()
        if photos.empty:
            continue
        by_name = {}
        if column != "pair":
            for _, photos_of_name in photos.groupby(photos["name"].map(identity)):
                usual_spelling = photos_of_name["name"].mode()[0]
                by_name[usual_spelling] = _paired_difference(photos_of_name)
        differences[column] = _paired_difference(photos) | {"labels": by_name}
    return differences


def _paired_difference(photos: pd.DataFrame) -> dict[str, Any]:
    """Return two models' accuracies on the same photos, their difference's interval and a verdict.

    The columns "first" and "other" of `photos` say whether each model is right, and "product"
    groups photos of one item. The difference is other minus first, in percentage points, and the
    verdict says whether the interval shows the other model to be better or worse.
    """
    first_right = photos["first"].to_numpy()
    other_right = photos["other"].to_numpy()
    interval = intervals.accuracy_difference(other_right, first_right, photos["product"].to_numpy())
    difference, low, high = interval
    percentages = {
        "first": 100 * first_right.mean(),
        "this": 100 * other_right.mean(),
        "difference": difference,
        "low": low,
        "high": high,
    }
    rounded = {key: round(float(value), 2) for key, value in percentages.items()}
    return {"images": len(photos), **rounded, "verdict": interval.verdict}


def _figures(table: pd.DataFrame, is_held_out: np.ndarray) -> dict[str, Any]:
    """Summarise one model's per-photo results `table` as a dict of photo counts and metrics.

    It has accuracies on all photos, and under "held_out" the accuracies and calibration metrics on
    the photos that `is_held_out` [N] marks: those of items that no compared model was trained or
    validated on.
    """
    photos = table["photo"]
    counts: dict[str, int | None] = {"trained_on": None, "validated_on": None, "related": None}
    if "train" in photos:
        is_related = photos["known_product"] & ~photos["train"] & ~photos["val"]
        counts["trained_on"] = int(photos["train"].sum())
        counts["validated_on"] = int(photos["val"].sum())
        counts["related"] = int(is_related.sum())
    held_out = table[is_held_out]
    return {
        "images": len(table),
        **counts,
        "unknown_labels": int((~photos["in_vocabulary"]).sum()),
        "accuracy": _accuracies(table),
        "held_out": {
            "images": len(held_out),
            "accuracy": _accuracies(held_out),
            **_calibration_figures(held_out),
        },
    }


def _mean_in_percent(values: pd.Series) -> float | None:
    """Return the mean of the values that are not NaN in percent, or None if there are none."""
    return round(100 * float(values.mean()), 2) if values.count() else None


def _accuracies(table: pd.DataFrame) -> dict[str, float | None]:
    """Return the accuracy in percent for each kind of label, from a table of per-photo results.

    It is the mean of each "right" column of `table`, or None if no photo can be scored.
    """
    return {column: _mean_in_percent(right) for column, right in table["right"].items()}


def _calibration_figures(table: pd.DataFrame) -> dict[str, Any]:
    """Return metrics of a model's confidence, from its `table` of per-photo results.

    For each kind of label, they are the percentage of predictions accepted without a person's
    check, the precision of those, and the expected calibration error. "unfamiliar" is the
    percentage of photos flagged as out of distribution. All four are None if the model is not
    calibrated, or if there are no photos.
    """
    if "accepted" not in table or table.empty:
        return dict.fromkeys(("accepted", "precision", "calibration_error", "unfamiliar"))
    figures: dict[str, Any] = {"accepted": {}, "precision": {}, "calibration_error": {}}
    for column in table["right"]:
        answers = table.drop(columns="photo", level=0).xs(column, axis=1, level=1).dropna()
        error = None
        if len(answers):
            error = round(calibration_error(answers.probability, answers.right), 4)
        figures["accepted"][column] = _mean_in_percent(answers.accepted)
        figures["precision"][column] = _mean_in_percent(answers.right[answers.accepted])
        figures["calibration_error"][column] = error
    figures["unfamiliar"] = _mean_in_percent(table["photo", "unfamiliar"])
    return figures


def calibration_error(probabilities: Any, right: Any) -> float:
    """Return the expected calibration error, over bins of equal width.

    That is the mean gap between the answers' probability and their accuracy in each bin.
    """
    scaled = np.asarray(probabilities) * CALIBRATION_BINS
    bins = np.minimum(scaled, CALIBRATION_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, probabilities - right)).sum() / len(bins))
