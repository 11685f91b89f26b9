"""What `czsl evaluate` reads and prints."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from tabulate import tabulate

from czsl.config.params import Columns, Incomplete
from czsl.curation import comparison
from czsl.data.labels import custom
from czsl.data.labels.table import NoHeader
from czsl.data.listing import Listing
from czsl.errors import CzslError, join_words, warn
from czsl.formats.spreadsheets import printable
from czsl.model import saved
from czsl.projects import experiments
from czsl.serving.commands import reporting_unreadable
from czsl.serving.tags import Accept

DIFFERENCE = "images", "first", "this", "difference", "low", "high", "verdict"


def evaluate(
    models: list[Path],
    against: str | None,
    folder: Path,
    columns: Columns,
    split: str | None,
    skip: bool,
    accept: Accept,
    device: str,
    as_json: bool,
) -> None:
    """With `against`, the first model as it was at that revision goes before all others."""
    with tempfile.TemporaryDirectory() as temporary, reporting_unreadable() as (on_error, failures):
        named = {str(model): model for model in models}
        if against:
            experiments.fetch(against, models[0], earlier := Path(temporary, "earlier"))
            named = {against: earlier} | named
        # All are checked first, so that the last cannot fail after the first has run.
        tags = [
            tag for model in named.values() for tag in saved.describe(model)[2].description["tags"]
        ]
        listing = _with_tags(folder, columns, list(dict.fromkeys(tags)), skip)
        if not (rows := [row for row in listing.rows if split in (None, row.split)]):
            raise CzslError(f"{folder} lists no labelled images{f' in {split}' * bool(split)}.")
        results = comparison.compare(
            named, folder, replace(listing, rows=rows), accept, device, on_error
        )
        print(json.dumps(results, indent=2) if as_json else printable(as_text(results)))
        if skip:
            failures.clear()


def _with_tags(folder: Path, columns: Columns, tags: list[str], skip: bool) -> Listing:
    """The models' tags are read too, where the table has them."""
    if not tags or columns.tags:
        return custom.read(folder, columns, skip)
    try:
        listing = custom.read(
            folder, Incomplete.of(columns.model_copy(update={"tags": tags})), skip
        )
    except NoHeader:  # as where the folders are the labels
        listing = custom.read(folder, columns, skip)
    if lacking := [
        tag
        for i, tag in enumerate(tags)
        if not any(any(row.tags[i : i + 1]) for row in listing.rows)
    ]:
        warn(f"{folder} has no labels for {join_words(lacking)}, which cannot be scored.")
    return listing


def as_text(results: list[dict[str, Any]]) -> str:
    verdicts = (_verdicts(results[0]["model"], own) for own in results[1:])
    return "\n\n".join([_figures(results), *verdicts])


def _verdicts(first: str, result: dict[str, Any]) -> str:
    """The whole columns come last, so that they are still on the screen."""
    if not (columns := result["against_first"]):
        return f"{result['model']} cannot be set against {first}: no photo here is new to both."
    lines = [(f"{c}: {name}", own) for c in columns for name, own in columns[c]["labels"].items()]
    cells = [[name, *(own[key] for key in DIFFERENCE)] for name, own in (*lines, *columns.items())]
    titles = "", "Photos", "Before, %", "After, %", "Gain", "95% from", "to", ""
    return (
        f"From {first} to {result['model']}, with each photo answered by models that had not "
        f"learned from its product:\n\n{tabulate(cells, titles, floatfmt='.1f')}"
    )


def _figures(results: list[dict[str, Any]]) -> str:
    """A column for each model."""
    kinds = dict.fromkeys(kind for result in results for kind in result["accuracy"])

    def by_kind(title: str, figures: dict[str, Any] | None, form: str = ".1f") -> dict[str, str]:
        values = ((kind, figures and figures.get(kind)) for kind in kinds)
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
            **by_kind("  {} accepted, %", held["accepted"]),
            **by_kind("  accepted {} right, %", held["precision"]),
            **by_kind("  calibration error of {}", held["calibration_error"], ".3f"),
            "  unfamiliar, %": "" if held["unfamiliar"] is None else f"{held['unfamiliar']:.1f}",
        }

    columns = list(map(column, results))
    lines = [[title, *(str(own.get(title, "")) for own in columns)] for title in columns[0]]
    return tabulate(
        [line for line in lines if any(line[1:])],
        ["", *(result["model"] for result in results)],
        colalign=["left", *["right"] * len(results)],
        disable_numparse=True,
        preserve_whitespace=True,
    )
