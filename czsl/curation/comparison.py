"""`czsl evaluate`: saved models on the same labelled photos."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tabulate import tabulate

from czsl.data.listing import Row, product_hash
from czsl.data.photos import inspection
from czsl.data.splits import joining, kinship
from czsl.data.vocabulary import KINDS, identity
from czsl.errors import CzslError, warn
from czsl.formats.artifacts import as_numbers
from czsl.model import saved
from czsl.model.description import Description
from czsl.serving.pictures import OnError, with_progress
from czsl.serving.predictor import Predictor, Question

BINS = 10


def compare(
    models: list[Path], folder: Path, rows: list[Row], accept: float, device: str, on_error: OnError
) -> list[dict[str, Any]]:
    """Each model's figures, in percent."""
    for model in models:
        saved.describe(model)  # so that the last cannot fail after the first has run
    rows = list({(row.image, row.label): row for row in rows}.values())
    tables: list[tuple[pd.DataFrame, Description]] = []
    for model in models:
        predictor = Predictor.open(model, device, "--device")
        files = list(dict.fromkeys(folder / row.image for row in rows))
        tagged = {
            Path(own["image"]): own
            for own in predictor.tag(with_progress(files), Question(), accept, on_error)
        }
        if not (rows := [row for row in rows if folder / row.image in tagged]):
            raise CzslError(f"None of the labelled photos in {folder} can be read.")
        if not tables:
            read = inspection.of_images(folder, rows, skip=False)
            contents = [read[row.image] for row in rows]
            hashes = as_numbers(content.file for content in contents)
            products = joining.products(rows, kinship.pictures(rows, contents))
        answers = [tagged[folder / row.image] for row in rows]
        tables.append(
            (_table(predictor, rows, answers, hashes, products), predictor.model.description)
        )
    used = pd.concat([table.filter(["known_product"]) for table, _ in tables], axis=1)
    fresh = ~used.to_numpy(bool).any(1)
    return [
        {"model": str(model), "refitted": description.refitted, **_figures(table, fresh)}
        for model, (table, description) in zip(models, tables, strict=True)
    ]


def _table(
    predictor: Predictor,
    rows: list[Row],
    answers: list[dict[str, Any]],
    hashes: np.ndarray,
    products: np.ndarray,
) -> pd.DataFrame:
    """A line for each labelled photo."""
    model, table = predictor.model, pd.DataFrame({"known": [True] * len(rows)})
    sides = {"attribute": model.vocabulary.attributes, "object": model.vocabulary.objects}
    for kind, names in sides.items():
        truth = pd.Series([identity(getattr(row, kind)) for row in rows])
        table[kind] = truth == [identity(answer[kind]["name"]) for answer in answers]
        table["known"] &= truth.isin(list(map(identity, names)))
    table["pair"] = table["attribute"] & table["object"]
    if photos := predictor.saved.photos:
        named = as_numbers(product_hash(row.group, row.object) for row in rows)
        used = np.zeros(len(rows), bool)
        for split in ("train", "val"):
            table[split] = np.isin(hashes, photos[split])
            used |= table[split].to_numpy() | np.isin(named, photos[f"{split}_products"])
        table["known_product"] = np.isin(products, products[used])
    else:
        warn(
            f"{predictor.folder} is too old to record which photos it was trained on, so they may "
            "be among the held-out ones."
        )
    if predictor.trust:
        table["unfamiliar"] = [answer["unfamiliar"] for answer in answers]
        for kind in KINDS:
            for key in ("probability", "accepted"):
                table[f"{kind}_{key}"] = [answer[kind][key] for answer in answers]
    return table


def _figures(table: pd.DataFrame, fresh: np.ndarray) -> dict[str, Any]:
    """`fresh` marks the photos that show no product that a model was trained or validated on."""
    counts = {
        "images": len(table),
        "trained_on": int(table["train"].sum()) if "train" in table else None,
        "validated_on": int(table["val"].sum()) if "val" in table else None,
        "related": int(table.eval("known_product & ~train & ~val").sum())
        if "val" in table
        else None,
        "unknown_labels": int((~table["known"]).sum()),
    }
    held_out = {"images": int(fresh.sum()), **_accuracy(table[fresh]), **_trust(table[fresh])}
    return counts | _accuracy(table) | {"held_out": held_out}


def _percent(values: pd.Series) -> float | None:
    return round(100 * float(values.mean()), 2) if len(values) else None


def _accuracy(table: pd.DataFrame) -> dict[str, Any]:
    return {"accuracy": {kind: _percent(table[kind]) for kind in KINDS}}


def _trust(table: pd.DataFrame) -> dict[str, Any]:
    if "unfamiliar" not in table or table.empty:
        return dict.fromkeys(("accepted", "precision", "calibration_error", "unfamiliar"))
    return {
        "accepted": {kind: _percent(table[f"{kind}_accepted"]) for kind in KINDS},
        "precision": {kind: _percent(table[kind][table[f"{kind}_accepted"]]) for kind in KINDS},
        "calibration_error": {
            kind: round(calibration_error(table[f"{kind}_probability"], table[kind]), 4)
            for kind in KINDS
        },
        "unfamiliar": _percent(table["unfamiliar"]),
    }


def calibration_error(probabilities: Any, right: Any) -> float:
    """The expected gap between probability and accuracy, over bins of equal width."""
    bins = np.minimum(np.asarray(probabilities) * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, probabilities - right)).sum() / len(bins))


def as_text(results: list[dict[str, Any]], accept: float) -> str:
    """A column for each model."""

    def by_kind(title: str, figures: dict[str, Any] | None, form: str = ".1f") -> dict[str, str]:
        values = ((kind, figures and figures[kind]) for kind in KINDS)
        return {title.format(kind): "" if v is None else format(v, form) for kind, v in values}

    def column(result: dict[str, Any]) -> dict[str, Any]:
        held, unknown = result["held_out"], "unknown"
        every = by_kind("  {} right, %", result["accuracy"])
        return {
            "Photos": result["images"],
            "  trained on": unknown if result["trained_on"] is None else result["trained_on"],
            "  validated on": unknown if result["trained_on"] is None else result["validated_on"],
            "  other shots or copies of those": unknown
            if result["related"] is None
            else result["related"],
            "  with a label that it lacks": result["unknown_labels"],
            **(every if held["images"] < result["images"] else {}),
            "Held out: of products that no model knows": held["images"],
            **by_kind("  {} right, % ", held["accuracy"]),
            **by_kind(f"  {{}}s accepted at {accept:g}, %", held["accepted"]),
            **by_kind("  accepted {}s right, %", held["precision"]),
            **by_kind("  calibration error of {}s", held["calibration_error"], ".3f"),
            "  unfamiliar, %": "" if held["unfamiliar"] is None else f"{held['unfamiliar']:.1f}",
        }

    columns = list(map(column, results))
    lines = [[title, *(str(own[title]) for own in columns)] for title in columns[0]]
    return tabulate(
        [line for line in lines if any(line[1:])],
        ["", *(result["model"] for result in results)],
        colalign=["left", *["right"] * len(results)],
        disable_numparse=True,
        preserve_whitespace=True,
    )
