"""`czsl evaluate`: saved models on the same labelled photos."""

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
from czsl.serving.pictures import OnError, with_progress
from czsl.serving.predictor import PredictOptions, Predictor
from czsl.serving.tags import Accept
from czsl.training.cross_validation import UNJUDGED

BINS = 10


def compare(
    models: dict[str, Path],
    folder: Path,
    listing: Listing,
    accept: Accept,
    device: str,
    on_error: OnError,
) -> list[dict[str, Any]]:
    """Each model's figures in percent, and how each later one differs from the first."""
    rows = list({(row.image, row.label): row for row in listing.rows}.values())
    tables: dict[str, tuple[pd.DataFrame, bool]] = {}
    for title, model in models.items():
        predictor = Predictor.open(model, device, "--device")
        predictor.folder = Path(title)  # for its notes
        files = list(dict.fromkeys(folder / row.image for row in rows))
        asked = (
            accept
            if not isinstance(accept, Mapping)
            else {
                k: p for k, p in accept.items() if k in predictor.columns or k not in listing.tags
            }
        )
        answers = predictor.tag(with_progress(files), PredictOptions(), asked, on_error)
        tagged = {Path(own["image"]): own for own in answers}
        if not (rows := [row for row in rows if folder / row.image in tagged]):
            raise CzslError(f"None of the labelled photos in {folder} can be read.")
        if not tables:
            read = inspection.of_images(folder, rows, skip=False)
            contents = [read[row.image] for row in rows]
            hashes = hashes_to_int64(content.file for content in contents)
            products = components.products(rows, duplicate_groups.pictures(rows, contents))
            truth = _labels(rows, listing.tags)
        table = _answers(predictor, truth, [tagged[folder / row.image] for row in rows])
        _add_what_it_knows(table, predictor, rows, hashes, products)
        _add_fair_answers(table, predictor.saved, truth, hashes)
        tables[title] = table, predictor.model.description.refitted
    fresh = ~np.any([table["photo", "known_product"] for table, _ in tables.values()], 0)
    (first, _), results = next(iter(tables.values())), []
    for title, (table, refitted) in tables.items():
        results.append({"model": title, "refitted": refitted, **_figures(table, fresh)})
        if table is not first:
            results[-1]["against_first"] = _differences(first, table, truth, products)
    return results


def _labels(rows: list[LabelRow], tags: tuple[str, ...]) -> pd.DataFrame:
    """A column for each kind of answer. An unknown tag is NaN."""
    cells = ([r.attribute, r.object, f"{r.attribute} {r.object}", *r.tags] for r in rows)
    return pd.DataFrame(cells, columns=[*KINDS, *tags]).replace("", np.nan)


def _right(truth: pd.Series, said: Iterable[str | None]) -> np.ndarray:
    """1, 0, or NaN where the label or the answer is unknown."""
    both = zip(truth, said, strict=True)
    return np.array(
        [identity(a) == identity(b) if isinstance(a, str) and b else np.nan for a, b in both], float
    )


def _answers(
    predictor: Predictor, truth: pd.DataFrame, answers: list[dict[str, Any]]
) -> pd.DataFrame:
    """A line for each labelled photo, with such columns as ("right", "object")."""
    vocabulary, found = predictor.model.vocabulary, dict[Any, Any]()
    for column in truth.columns.intersection(predictor.columns):
        said = pd.DataFrame([own.get("tags", {}).get(column) or own[column] for own in answers])
        found["right", column] = _right(truth[column], said["name"])
        found |= {
            (key, column): said[key] for key in ("probability", "accepted") if predictor.trust
        }
    sides = zip(KINDS, (vocabulary.attributes, vocabulary.objects), strict=False)
    known = [truth[kind].map(identity).isin(list(map(identity, names))) for kind, names in sides]
    found["photo", "known"] = np.all(known, 0)
    found["photo", "unfamiliar"] = [own["unfamiliar"] for own in answers]
    return pd.DataFrame(found)


def _add_what_it_knows(
    table: pd.DataFrame,
    predictor: Predictor,
    rows: list[LabelRow],
    hashes: np.ndarray,
    products: np.ndarray,
) -> None:
    used = np.zeros(len(rows), bool)
    if photos := predictor.saved.photos:
        named = hashes_to_int64(product_hash(row.group, row.object) for row in rows)
        for split in ("train", "val"):
            table["photo", split] = own = np.isin(hashes, photos[split])
            used |= own | np.isin(named, photos[f"{split}_products"])
    else:
        warn(
            f"{predictor.folder} does not record which photos it was trained on, so they may be "
            "among the held-out ones."
        )
    table["photo", "known_product"] = np.isin(products, products[used])


def _add_fair_answers(
    table: pd.DataFrame, model: TrainedModel, truth: pd.DataFrame, hashes: np.ndarray
) -> None:
    """For a product that a model knows, only the answer of its cross-validation is fair."""
    for column in table["right"]:
        own, said = model.tags.get(column, model), dict[int, str]()
        for file, pair in zip(
            own.photos.get("answered", ()), own.photos.get("answers", ()), strict=True
        ):
            if pair[0] != UNJUDGED:
                names = own.model.vocabulary.names(pair)
                said[file] = " ".join(names) if column == "pair" else names[column == "object"]
        crossed = _right(truth[column], map(said.get, hashes))
        known = table["photo", "known_product"]
        table["fair", column] = np.where(known, crossed, table["right", column])


def _differences(
    first: pd.DataFrame, other: pd.DataFrame, truth: pd.DataFrame, products: np.ndarray
) -> dict[str, Any]:
    """For each column that both have, on the photos for which both have a fair answer."""

    def difference(photos: pd.DataFrame) -> dict[str, Any]:
        before, after = photos["first"].to_numpy(), photos["other"].to_numpy()
        lead = intervals.lead(after, before, photos["trial"].to_numpy())
        values = zip(
            ("first", "this", "difference", "low", "high"),
            (100 * before.mean(), 100 * after.mean(), *lead),
            strict=True,
        )
        return {
            "images": len(photos),
            **{k: round(float(v), 2) for k, v in values},
            "verdict": lead.verdict,
        }

    found = {}
    for column in first["fair"].columns.intersection(other["fair"].columns):
        answers = {
            "first": first["fair", column],
            "other": other["fair", column],
            "trial": products,
        }
        if len(photos := pd.DataFrame(answers | {"name": truth[column]}).dropna()):
            by_name = photos.groupby(photos["name"].map(identity)) if column != "pair" else ()
            labels = {own["name"].mode()[0]: difference(own) for _, own in by_name}
            found[column] = difference(photos) | {"labels": labels}
    return found


def _figures(table: pd.DataFrame, fresh: np.ndarray) -> dict[str, Any]:
    """`fresh` marks the photos that show no product that a model was trained or validated on."""
    counts = dict.fromkeys(("trained_on", "validated_on", "related"))
    photos = table["photo"]
    if "train" in photos:
        train, val = photos["train"], photos["val"]
        sizes = train.sum(), val.sum(), (photos["known_product"] & ~train & ~val).sum()
        counts = dict(zip(counts, map(int, sizes), strict=True))
    held_out = {"images": int(fresh.sum()), **_accuracy(table[fresh]), **_trust(table[fresh])}
    unknown = {"unknown_labels": int((~photos["known"]).sum())}
    return {"images": len(table), **counts, **unknown, **_accuracy(table), "held_out": held_out}


def _percent(values: pd.Series) -> float | None:
    return round(100 * float(values.mean()), 2) if values.count() else None


def _accuracy(table: pd.DataFrame) -> dict[str, Any]:
    return {"accuracy": {column: _percent(right) for column, right in table["right"].items()}}


def _trust(table: pd.DataFrame) -> dict[str, Any]:
    keys = "accepted", "precision", "calibration_error"
    if "accepted" not in table or table.empty:
        return dict.fromkeys((*keys, "unfamiliar"))
    found: dict[str, Any] = {key: {} for key in keys}
    for column in table["right"]:
        own = table.drop(columns="photo", level=0).xs(column, axis=1, level=1).dropna()
        error = round(calibration_error(own.probability, own.right), 4) if len(own) else None
        for key, value in zip(
            keys, (_percent(own.accepted), _percent(own.right[own.accepted]), error), strict=True
        ):
            found[key][column] = value
    return found | {"unfamiliar": _percent(table["photo", "unfamiliar"])}


def calibration_error(probabilities: Any, right: Any) -> float:
    """The expected gap between probability and accuracy, over bins of equal width."""
    bins = np.minimum(np.asarray(probabilities) * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, probabilities - right)).sum() / len(bins))
