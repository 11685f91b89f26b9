"""What `czsl predict` and `czsl search` print and write."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from czsl.config.params import Unlabelled
from czsl.data.labels import custom
from czsl.data.photos import finding
from czsl.data.vocabulary import KINDS
from czsl.errors import EXAMPLES, CzslError, bullets, pluralize, warn
from czsl.formats import spreadsheets
from czsl.formats.spreadsheets import printable
from czsl.projects import outputs
from czsl.serving import products, tags
from czsl.serving import search as searching
from czsl.serving.pictures import OnError, Picture, with_progress
from czsl.serving.predictor import PredictOptions, Predictor
from czsl.serving.tags import Answer

Tagged = dict[str, Any]  # as `tags.as_json` gives it


class Item(NamedTuple):
    """What a row of the sheet is about: one photo, or the shots of one product."""

    files: list[Path]
    cells: dict[str, str]  # the user's own, from their table


def listed_items(folder: Path, columns: Unlabelled, by_group: bool) -> list[Item]:
    """From a folder's table. A photo with no group is a product of its own."""
    listing, items = (
        custom.read(folder, columns, skip_unlabelled=True),
        dict[tuple[str, str], Item](),
    )
    for row in listing.rows:
        cells = {columns.group: row.group} if columns.group else {}
        if columns.image and not by_group:
            cells = {columns.image: listing.origins[row.image].cell} | cells
        item = items.setdefault(
            (row.group, "" if by_group and row.group else row.image), Item([], cells)
        )
        if folder / row.image not in item.files:
            item.files.append(folder / row.image)
    if not items:
        raise CzslError(f"The table in {folder} lists no images.")
    return list(items.values())


def predict(
    opened: Callable[[], Predictor],
    places: list[Path],
    question: PredictOptions,
    accept: tags.Accept | None,
    output: Path | None,
    as_json: bool,
    columns: Unlabelled | None = None,
    by_group: bool = False,
) -> None:
    """With `columns`, the one place is a folder whose table lists the photos."""
    if columns and len(places) > 1:
        raise CzslError("--group and --column take one folder, which holds the table.")
    items = (
        listed_items(places[0], columns, by_group)
        if columns
        else [Item([file], {}) for file in finding.files_at(places)]
    )
    if output:
        outputs.check_file(output, (".csv", ".xlsx"))
        spreadsheets.check_rows(output, len(items))
        if output.exists() and (absent := [str(at) for at in places if not at.exists()]):
            raise CzslError(
                f"{output} is kept, because there is no such file or folder:{bullets(absent)}"
            )
    (predictor, question), rows = opened().asked(question), dict[int, dict[str, Any]]()
    judged = bool(accept or as_json or output)
    least = predictor.thresholds(accept or {}, question) if judged else {}

    def entries(on_error: OnError) -> Iterator[Tagged]:
        for index, answer, about in _answers(predictor, items, question, by_group, on_error):
            tagged = tags.as_json(answer, least)
            if by_group:
                del tagged["image"]
            if output:
                rows[index] = _row(answer, tagged) | _agreement(about)
            yield about | tagged

    with reporting_unreadable() as (on_error, failures):
        if as_json:
            print_array(entries(on_error))
        else:
            for tagged in entries(on_error):
                if not output:
                    tqdm.write(printable(_lines(tagged, judged, bool(predictor.source))))
        if output and rows:  # a table of nothing but errors replaces none
            errors = ["; ".join(failures[f] for f in item.files if f in failures) for item in items]
            _write(
                output, items, rows, errors, "images" if by_group else "image", predictor.columns
            )


def _answers(
    predictor: Predictor,
    items: list[Item],
    question: PredictOptions,
    by_group: bool,
    on_error: OnError,
) -> Iterator[tuple[int, Answer, dict[str, Any]]]:
    """With the item's index, and the keys that a product's entry has in place of `image`."""
    if not by_group:
        numbered = enumerate(files := [item.files[0] for item in items])
        for answer in predictor.predict(with_progress(files), question, on_error):
            yield next(index for index, file in numbered if file == answer.image), answer, {}
        return
    for index, found in products.answers(predictor, [i.files for i in items], question, on_error):
        [group], images = items[index].cells.values(), list(map(str, found.images))
        agreement = {"agreed": not found.disputed, "disputed": found.disputed}
        yield index, found.answer, {"group": group, "images": images, **agreement}


def _columns(tagged: Tagged) -> dict[str, dict[str, Any]]:
    return {kind: tagged[kind] for kind in KINDS} | tagged.get("tags", {})


def _lines(tagged: Tagged, judged: bool, untrained: bool) -> str:
    lines = [tagged["image"] if "image" in tagged else tagged["group"] or tagged["images"][0]]
    for p in tagged["predictions"]:
        line = f"{p['score']:10.3f}  {p['attribute']} {p['object']}"
        line += "" if p["seen"] or untrained else "  (unseen)"
        lines.append(line if p["probability"] is None else f"{line}  {p['probability']:.1%}")
    for column, own in tagged.get("tags", {}).items():
        lines.append(
            f"  {column}: {own['name']}"
            + (f"  {own['probability']:.1%}" if own["probability"] else "")
        )
    if tagged.get("disputed"):
        lines.append(f"  its shots disagree on: {', '.join(tagged['disputed'])}")
    if tagged["unfamiliar"]:
        lines.append("  unfamiliar: it is unlike the training photos")
    if judged:
        accepted = (f"{c} {own['name']}" for c, own in _columns(tagged).items() if own["accepted"])
        lines.append(f"  accepted: {', '.join(accepted) or 'nothing'}")
    return "\n".join(lines)


def _row(answer: Answer, tagged: Tagged) -> dict[str, Any]:
    """Its first columns have the places that they have always had."""
    cells = []
    for column, own in _columns(tagged).items():
        name, probability, accepted = own.values()
        cells += [(column, name), (f"{column}_probability", probability and round(probability, 4))]
        cells.append((f"{column}_accepted", accepted))
    cells[9:9] = (
        ("seen", answer.predictions[0].seen),
        ("unfamiliar", answer.unfamiliar),
        ("error", None),
    )
    others = {f"{c}_runner_up": said.runner_up for c, said in answer.columns.items() if c != "pair"}
    return dict(cells) | others


def _agreement(about: dict[str, Any]) -> dict[str, Any]:
    return about and {"agreed": about["agreed"], "disputed": ", ".join(about["disputed"])}


def _write(
    output: Path,
    items: list[Item],
    rows: dict[int, dict[str, Any]],
    errors: list[str],
    first: str,
    columns: list[str],
) -> None:
    import pandas as pd  # slow to import

    table = pd.DataFrame.from_dict(rows, orient="index").reindex(range(len(items)))
    table["error"] = [error or None for error in errors]
    table.insert(0, first, ["; ".join(map(str, item.files)) for item in items])
    for name in reversed(items[0].cells):
        title = f"your_{name}" if name in table else name
        table.insert(0, title, [item.cells[name] for item in items])
    with outputs.writing(output) as partial:
        is_csv = output.suffix.lower() == ".csv"
        (spreadsheets.write_csv if is_csv else spreadsheets.write_xlsx)(partial, table)
    counts = ", ".join(
        f"{column} {table[f'{column}_accepted'].eq(True).sum():,}" for column in columns
    )
    size = pluralize(len(items), "photo" if first == "image" else "product")
    odd = f" Unfamiliar: {table.unfamiliar.eq(True).sum():,}." * int(table.unfamiliar.notna().any())
    warn(f"{output} has {size}. Accepted: {counts}.{odd}")


def search(
    opened: Callable[[], Predictor], query: str, folder: Path, top_k: int, as_json: bool
) -> None:
    if folder.is_dir():
        finding.files_at([folder])  # for its notes
    among = folder if folder.is_dir() else [folder]
    with reporting_unreadable() as (on_error, _):
        found = searching.search(opened(), query, among, top_k, on_error)
        if as_json:
            print_array({"image": str(image), "score": score} for image, score in found)
        else:
            for image, score in found:
                print(printable(f"{score:10.3f}  {image!s}"))


@contextmanager
def reporting_unreadable() -> Iterator[tuple[OnError, dict[Picture, str]]]:
    """Name bad files as they come, and fail only once the others have had their answer."""
    failures: dict[Picture, str] = {}

    def report(file: Picture, error: CzslError) -> None:
        failures[file] = str(error).removeprefix(f"{file!s}: ")
        if len(failures) <= EXAMPLES:
            warn(str(error))

    yield report, failures
    if failures:
        named = "are named" if len(failures) <= EXAMPLES else f"the first {EXAMPLES} are named"
        raise CzslError(f"{len(failures):,} of the files could not be read, and {named} above.")


def print_array(items: Iterable[dict[str, Any]]) -> None:
    """One JSON array, an item a line, printed as the items come."""
    started = False
    for item in items:
        print(",\n" if started else "[\n", json.dumps(item), end="", flush=True)
        started = True
    print("\n]" if started else "[]")
