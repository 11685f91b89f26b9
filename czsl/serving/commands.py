"""This module runs `czsl predict` and `czsl search`, and prints or writes their results."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from czsl.config.params import UnlabelledColumns
from czsl.data.labels import custom
from czsl.data.photos import finding
from czsl.errors import EXAMPLES, CzslError, bullets, pluralize, warn
from czsl.formats import spreadsheets
from czsl.formats.spreadsheets import escape_invalid_utf8
from czsl.projects import outputs
from czsl.serving import search as searching
from czsl.serving.answers import Accept, Answer, answer_to_json, entry_columns
from czsl.serving.pictures import OnError, Picture, with_progress
from czsl.serving.predictor import PredictOptions, Predictor
from czsl.serving.products import predict_products

JsonEntry = dict[str, Any]  # what `czsl predict --json` prints for one photo or product


class SheetItem(NamedTuple):
    """Describes what one answer, and one row of the sheet, is about: a photo or a product."""

    files: list[Path]  # the one photo, or all photos of the product
    cells: dict[str, str]  # the cells of the user's own table that identify it, by column


def predict(
    opened: Callable[[], Predictor],
    places: list[Path],
    options: PredictOptions,
    accept: Accept | None,
    output: Path | None,
    as_json: bool,
    columns: UnlabelledColumns | None = None,
    by_group: bool = False,
) -> None:
    """Run `czsl predict`: print predicted labels for the image files and folders in `places`.

    `output` is a .csv or .xlsx file to write in place of the printed text. `opened` loads the
    model, and is called only once the other arguments have been checked. With `columns`, `places`
    is one folder whose table lists the photos, and with `by_group` all photos of one item get one
    joint prediction. `accept` is the precision required of labels that are marked as accepted.
    """
    if not columns:
        items = [SheetItem([file], {}) for file in finding.expand_image_paths(places)]
    elif len(places) > 1:
        raise CzslError("--group and --column take one folder, which holds the table.")
    else:
        items = _items_in_table(places[0], columns, by_group)
    if output:
        _check_output(output, places, len(items))

    predictor, options = opened().resolve_options(options)
    shows_accepted = bool(accept or as_json or output)
    thresholds = predictor.thresholds(accept or {}, options) if shows_accepted else {}
    rows: dict[int, dict[str, Any]] = {}

    def entries(on_error: OnError) -> Iterator[JsonEntry]:
        """Yield the JSON dict of predictions for each readable photo, or group of photos.

        If an output file was requested, also add its spreadsheet row to the enclosing `rows`.
        """
        answer_items = _product_entries if by_group else _photo_entries
        for index, answer, entry in answer_items(predictor, items, options, thresholds, on_error):
            if output:
                rows[index] = _sheet_row(answer, entry)
            yield entry

    with reporting_unreadable() as (on_error, failures):
        if as_json:
            print_json_array(entries(on_error))
        else:
            for entry in entries(on_error):
                if not output:
                    text = _entry_as_text(entry, shows_accepted, bool(predictor.source))
                    tqdm.write(escape_invalid_utf8(text))
        if output and rows:  # A sheet of nothing but errors must not replace an earlier one.
            _write_sheet(output, items, rows, failures, by_group, predictor.columns)


def _items_in_table(folder: Path, columns: UnlabelledColumns, by_group: bool) -> list[SheetItem]:
    """Read the table of photos in a folder, and return a `SheetItem` for each thing to predict.

    Each holds the photo files and the table cells that identify them. There is one for each photo
    or, with `by_group`, for each value of the group column (photos of one product). A photo with no
    group stands alone. Raise if the table lists no images.
    """
    listing = custom.read(folder, columns, skip_unlabelled=True)
    items: dict[tuple[str, str], SheetItem] = {}
    for row in listing.rows:
        cells = {}
        if columns.image and not by_group:
            cells[columns.image] = listing.origins[row.image].cell
        if columns.group:
            cells[columns.group] = row.group
        key = (row.group, "") if by_group and row.group else (row.group, row.image)
        item = items.setdefault(key, SheetItem([], cells))
        if folder / row.image not in item.files:
            item.files.append(folder / row.image)
    if not items:
        raise CzslError(f"The table in {folder} lists no images.")
    return list(items.values())


def _check_output(output: Path, places: list[Path], row_count: int) -> None:
    """Raise unless `output` is a .csv or .xlsx file that can be written with `row_count` rows.

    Also raise if it exists and one of the input paths `places` does not, so that earlier results
    are not replaced with incomplete ones.
    """
    outputs.check_file(output, (".csv", ".xlsx"))
    spreadsheets.check_rows(output, row_count)
    if not output.exists():
        return
    missing = [str(place) for place in places if not place.exists()]
    if missing:
        raise CzslError(
            f"{output} is kept, because there is no such file or folder:{bullets(missing)}"
        )


def _photo_entries(
    predictor: Predictor,
    items: list[SheetItem],
    options: PredictOptions,
    thresholds: dict[str, float],
    on_error: OnError,
) -> Iterator[tuple[int, Answer, JsonEntry]]:
    """Run the model on each item's one photo, and yield (index in `items`, prediction, JSON dict).

    The dict marks labels as accepted by the probability `thresholds`. Unreadable photos are passed
    to `on_error` and skipped.
    """
    files = [item.files[0] for item in items]
    # Answers come in the order of the files, so one pass over this skips the unreadable ones.
    remaining = enumerate(files)
    for answer in predictor.predict(with_progress(files), options, on_error):
        index = next(i for i, file in remaining if file == answer.image)
        yield index, answer, answer_to_json(answer, thresholds)


def _product_entries(
    predictor: Predictor,
    items: list[SheetItem],
    options: PredictOptions,
    thresholds: dict[str, float],
    on_error: OnError,
) -> Iterator[tuple[int, Answer, JsonEntry]]:
    """Yield (index in `items`, joint prediction, JSON dict) for each group of photos of one item.

    In place of a single photo's `image`, the dict has `group`, `images`, `agreed` and `disputed`,
    which lists the kinds of label on which the photos disagree. Those are never accepted. A group
    with no readable photo is skipped.
    """
    files_by_product = [item.files for item in items]
    for index, product in predict_products(predictor, files_by_product, options, on_error):
        [group] = items[index].cells.values()
        undisputed = {c: x for c, x in thresholds.items() if c not in product.disputed}
        entry = {
            "group": group,
            "images": [str(image) for image in product.images],
            "agreed": not product.disputed,
            "disputed": product.disputed,
            **answer_to_json(product.answer, undisputed),
        }
        del entry["image"]
        yield index, product.answer, entry


def _entry_as_text(entry: JsonEntry, shows_accepted: bool, is_zero_shot: bool) -> str:
    """Return the lines that `czsl predict` prints for one photo or product without --json."""
    title = entry["image"] if "image" in entry else (entry["group"] or entry["images"][0])
    lines = [title]
    for prediction in entry["predictions"]:
        line = f"{prediction['score']:10.3f}  {prediction['attribute']} {prediction['object']}"
        if not prediction["seen"] and not is_zero_shot:
            line += "  (unseen)"
        if prediction["probability"] is not None:
            line += f"  {prediction['probability']:.1%}"
        lines.append(line)
    for column, label in entry.get("tags", {}).items():
        line = f"  {column}: {label['name']}"
        if label["probability"]:
            line += f"  {label['probability']:.1%}"
        lines.append(line)
    if entry.get("disputed"):
        lines.append(f"  its shots disagree on: {', '.join(entry['disputed'])}")
    if entry["unfamiliar"]:
        lines.append("  unfamiliar: it is unlike the training photos")
    if shows_accepted:
        accepted = [
            f"{column} {label['name']}"
            for column, label in entry_columns(entry).items()
            if label["accepted"]
        ]
        lines.append(f"  accepted: {', '.join(accepted) or 'nothing'}")
    return "\n".join(lines)


def _sheet_row(answer: Answer, entry: JsonEntry) -> dict[str, Any]:
    """Return one prediction as a spreadsheet row: a dict from column title to value, in order.

    Each label gets its name, probability, whether it is accepted and, except for the pair, the
    second-best name. `entry` is the JSON form of `answer`.
    """
    row = {}
    for column, label in entry_columns(entry).items():
        probability = label["probability"]
        row[column] = label["name"]
        row[f"{column}_probability"] = None if probability is None else round(probability, 4)
        row[f"{column}_accepted"] = label["accepted"]
        if column != "pair":
            row[f"{column}_runner_up"] = answer.columns[column].runner_up
    row["seen"] = answer.predictions[0].seen
    row["unfamiliar"] = answer.unfamiliar
    row["error"] = None  # `_write_sheet` fills it in, also for the items that have no answer.
    if "agreed" in entry:
        row["agreed"] = entry["agreed"]
        row["disputed"] = ", ".join(entry["disputed"])
    return row


def _write_sheet(
    output: Path,
    items: list[SheetItem],
    rows: dict[int, dict[str, Any]],
    failures: dict[Picture, str],
    by_group: bool,
    model_columns: list[str],
) -> None:
    """Write predictions to a .csv or .xlsx file, with a row for each photo or group in `items`.

    `rows` holds the predicted cells by the item's index, and `failures` says why a file was not
    read. Then print, for each kind of label in `model_columns`, how many predictions are accepted
    without a person's check.
    """
    import pandas as pd  # It is slow to import, and only a sheet needs it.

    table = pd.DataFrame.from_dict(rows, orient="index").reindex(range(len(items)))
    errors = [[failures[file] for file in item.files if file in failures] for item in items]
    table["error"] = ["; ".join(messages) or None for messages in errors]
    paths = ["; ".join(map(str, item.files)) for item in items]
    table.insert(0, "images" if by_group else "image", paths)
    for user_column in reversed(items[0].cells):
        title = f"your_{user_column}" if user_column in table else user_column
        table.insert(0, title, [item.cells[user_column] for item in items])
    write = spreadsheets.write_csv if output.suffix.lower() == ".csv" else spreadsheets.write_xlsx
    with outputs.writing(output) as partial:
        write(partial, table)

    size = pluralize(len(items), "product" if by_group else "photo")
    accepted_counts = [
        f"{column} {table[f'{column}_accepted'].eq(True).sum():,}" for column in model_columns
    ]
    summary = f"{output} has {size}. Accepted: {', '.join(accepted_counts)}."
    if table.unfamiliar.notna().any():
        summary += f" Unfamiliar: {table.unfamiliar.eq(True).sum():,}."
    warn(summary)


def search(
    opened: Callable[[], Predictor], query: str, folder: Path, top_k: int, as_json: bool
) -> None:
    """Print the `top_k` images in a folder that best show the query, with their scores."""
    if folder.is_dir():
        finding.expand_image_paths([folder])  # This is called only for its notes about the folder.
    among = folder if folder.is_dir() else [folder]
    with reporting_unreadable() as (on_error, _):
        hits = searching.search(opened(), query, among, top_k, on_error)
        if as_json:
            print_json_array({"image": str(image), "score": score} for image, score in hits)
        else:
            for image, score in hits:
                print(escape_invalid_utf8(f"{score:10.3f}  {image!s}"))


@contextmanager
def reporting_unreadable() -> Iterator[tuple[OnError, dict[Picture, str]]]:
    """Collect unreadable image files inside a `with` block, and raise at its end if there were any.

    The context gives a callback `(file, error)`, which prints the first few errors at once, and a
    dict from each reported file to the reason. Raising only at the end lets the readable files be
    processed first.
    """
    failures: dict[Picture, str] = {}

    def report(file: Picture, error: CzslError) -> None:
        """Record in `failures` why a file cannot be read, and warn if it is among the first few."""
        failures[file] = str(error).removeprefix(f"{file!s}: ")
        if len(failures) <= EXAMPLES:
            warn(str(error))

    yield report, failures
    if failures:
        named = "are named" if len(failures) <= EXAMPLES else f"the first {EXAMPLES} are named"
        raise CzslError(f"{len(failures):,} of the files could not be read, and {named} above.")


def print_json_array(items: Iterable[dict[str, Any]]) -> None:
    """Print one JSON array with an item on each line, each as soon as it is ready."""
    started = False
    for item in items:
        print(",\n" if started else "[\n", json.dumps(item), end="", flush=True)
        started = True
    print("\n]" if started else "[]")
