"""This module runs `czsl evaluate`: it reads the labels, and prints the models' comparison."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from tabulate import tabulate

from czsl.config.params import Columns, PartialColumns
from czsl.curation import comparison
from czsl.data.labels import custom
from czsl.data.labels.table import NoHeader
from czsl.data.listing import Listing
from czsl.errors import CzslError, join_words, warn
from czsl.formats.spreadsheets import escape_invalid_utf8
from czsl.model import saved
from czsl.projects import experiments
from czsl.serving.answers import Accept
from czsl.serving.commands import reporting_unreadable

# These keys of a difference between two models are the columns of the table of verdicts.
DIFFERENCE_KEYS = "images", "first", "this", "difference", "low", "high", "verdict"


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
    """Score saved models on a folder's labelled photos, and print how they compare with the first.

    With `against`, a git revision, the version of `models[0]` at that revision is added as the
    baseline. `split` keeps only the photos that the folder assigns to that split, such as "test".
    With `skip`, unusable rows and unreadable files are left out, and do not make the command fail.
    """
    with tempfile.TemporaryDirectory() as temporary, reporting_unreadable() as (on_error, failures):
        model_of_title = {str(model): model for model in models}
        if against:
            earlier_model = Path(temporary, "earlier")
            experiments.fetch(against, models[0], earlier_model)
            model_of_title = {against: earlier_model} | model_of_title
        # This also checks every model, so that the last cannot fail after the first has run.
        tags = []
        for model in model_of_title.values():
            tags += saved.describe(model)[2].description["tags"]
        listing = _read_labels(folder, columns, list(dict.fromkeys(tags)), skip)
        rows = [row for row in listing.rows if split is None or row.split == split]
        if not rows:
            in_split = f" in {split}" if split else ""
            raise CzslError(f"{folder} lists no labelled images{in_split}.")
        results = comparison.compare(
            model_of_title, folder, replace(listing, rows=rows), accept, device, on_error
        )
        print(json.dumps(results, indent=2) if as_json else escape_invalid_utf8(as_text(results)))
        if skip:
            failures.clear()


def _read_labels(folder: Path, columns: Columns, tags: list[str], skip: bool) -> Listing:
    """Return a folder's photos with their labels, including the extra label columns `tags`.

    `tags`, such as gender, are read where the folder's table has them, with a warning for any that
    has no labels. If `columns.tags` is set, those are read instead. With `skip`, unusable rows are
    left out.
    """
    if not tags or columns.tags:
        return custom.read(folder, columns, skip)
    try:
        with_tags = PartialColumns.of(columns.model_copy(update={"tags": tags}))
        listing = custom.read(folder, with_tags, skip)
    except NoHeader:  # This happens where the names of the sub-folders are the labels.
        listing = custom.read(folder, columns, skip)
    unlabelled_tags = [
        tag
        for i, tag in enumerate(tags)
        if not any(i < len(row.tags) and row.tags[i] for row in listing.rows)
    ]
    if unlabelled_tags:
        warn(f"{folder} has no labels for {join_words(unlabelled_tags)}, which cannot be scored.")
    return listing


def as_text(results: list[dict[str, Any]]) -> str:
    """Format the results of `comparison.compare`, one dict for each model, as text tables.

    One table has every model's metrics. Then a table for each later model says where it is more or
    less accurate than the first.
    """
    first, *others = results
    verdicts = [_verdict_table(first["model"], result) for result in others]
    return "\n\n".join([_figure_table(results), *verdicts])


def _verdict_table(first_title: str, result: dict[str, Any]) -> str:
    """Return a text table of one model's accuracy gains over the baseline model `first_title`.

    It has a line for each class, such as "attribute: red", and then one for each whole column, such
    as "attribute". A line has both accuracies, the gain, its 95% interval and a verdict. If one
    of the two models was trained on every photo, it returns a sentence that says so instead.
    """
    by_column = result["against_first"]
    if not by_column:
        return (
            f"{result['model']} cannot be set against {first_title}: no photo here is new to both."
        )
    lines = [
        (f"{column}: {name}", difference)
        for column in by_column
        for name, difference in by_column[column]["labels"].items()
    ]
    lines += by_column.items()  # The whole columns come last, so that they stay on the screen.
    cells = [[title, *(difference[key] for key in DIFFERENCE_KEYS)] for title, difference in lines]
    headers = "", "Photos", "Before, %", "After, %", "Gain", "95% from", "to", ""
    return (
        f"From {first_title} to {result['model']}, with each photo answered by models that had not "
        f"learned from its product:\n\n{tabulate(cells, headers, floatfmt='.1f')}"
    )


def _figure_table(results: list[dict[str, Any]]) -> str:
    """Return a text table with a column for each model, and a line for each metric that any has."""
    kinds = list(dict.fromkeys(kind for result in results for kind in result["accuracy"]))
    cells_by_model = [_figure_cells(result, kinds) for result in results]
    lines = []
    for title in cells_by_model[0]:
        values = [str(cells.get(title, "")) for cells in cells_by_model]
        if any(values):
            lines.append([title, *values])
    return tabulate(
        lines,
        ["", *(result["model"] for result in results)],
        colalign=["left", *["right"] * len(results)],
        disable_numparse=True,
        preserve_whitespace=True,
    )


def _figure_cells(result: dict[str, Any], kinds: list[str]) -> dict[str, Any]:
    """Return one model's photo counts and metrics as {line title: cell}, for a text table.

    `kinds` are the kinds of label that get lines of their own: the attribute, the object, the pair
    and extra labels such as gender.
    """

    def for_each_kind(
        title: str, figures: dict[str, Any] | None, number_format: str = ".1f"
    ) -> dict[str, str]:
        """Return {line title: formatted number} of one metric, for each kind of label.

        `figures` has the metric's value by kind, such as "attribute", and the kind fills the {} in
        `title`. A missing value gives "".
        """
        cells = {}
        for kind in kinds:
            value = figures.get(kind) if figures else None
            cells[title.format(kind)] = "" if value is None else format(value, number_format)
        return cells

    def count(key: str) -> int | str:
        """Return the photo count `key` of a model's results, such as "trained_on".

        Return "unknown" if the model does not record which photos it was trained on.
        """
        return "unknown" if result[key] is None else result[key]

    held_out = result["held_out"]
    unfamiliar = held_out["unfamiliar"]
    accuracy_on_all = {}
    if held_out["images"] < result["images"]:  # Otherwise it would repeat the held-out accuracy.
        accuracy_on_all = for_each_kind("  {} right, %", result["accuracy"])
    return {
        "Photos": result["images"],
        "  trained on": count("trained_on"),
        "  validated on": count("validated_on"),
        "  other shots or copies of those": count("related"),
        "  with a label that it lacks": result["unknown_labels"],
        **accuracy_on_all,
        "Held out: of products that no model knows": held_out["images"],
        # The last space keeps these titles apart from those of `accuracy_on_all`.
        **for_each_kind("  {} right, % ", held_out["accuracy"]),
        **for_each_kind("  {} accepted, %", held_out["accepted"]),
        **for_each_kind("  accepted {} right, %", held_out["precision"]),
        **for_each_kind("  calibration error of {}", held_out["calibration_error"], ".3f"),
        "  unfamiliar, %": "" if unfamiliar is None else f"{unfamiliar:.1f}",
    }
