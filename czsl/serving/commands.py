"""What `czsl predict` and `czsl search` print and write."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from czsl.data.photos import finding
from czsl.data.vocabulary import KINDS
from czsl.errors import CzslError, bullets, counted, warn
from czsl.evaluation.metrics import USUAL_PRECISION
from czsl.formats import spreadsheets
from czsl.formats.spreadsheets import printable
from czsl.projects import outputs
from czsl.serving import search as searching
from czsl.serving import tags
from czsl.serving.pictures import OnError, Picture, with_progress
from czsl.serving.predictor import Predictor, Question

Tagged = dict[str, Any]  # as `tags.as_json` gives it
_ANSWERS = [f"{kind}{end}" for kind in KINDS for end in ("", "_probability", "_accepted")]
COLUMNS = ["image", *_ANSWERS, "seen", "unfamiliar", "error"]


def predict(
    model: Path,
    places: list[Path],
    question: Question,
    accept: float | None,
    output: Path | None,
    device: str,
    as_json: bool,
) -> None:
    files = finding.files_at(places)
    if output:
        outputs.check_file(output, (".csv", ".xlsx"))
        spreadsheets.check_rows(output, len(files))
        if output.exists() and (absent := [str(at) for at in places if not at.exists()]):
            raise CzslError(
                f"{output} is kept, because there is no such file or folder:{bullets(absent, 10)}"
            )
    judged = accept is not None or as_json or output is not None
    precision = tags.check_precision(USUAL_PRECISION if accept is None else accept)
    predictor, rows = Predictor.open(model, device, "--device"), dict[str, dict[str, Any]]()

    def recorded(answers: Iterable[Tagged]) -> Iterator[Tagged]:
        for tagged in answers:
            if output:
                rows[tagged["image"]] = _row(tagged)
            yield tagged

    with reporting_unreadable() as (on_error, failures):
        if judged:
            found = recorded(predictor.tag(with_progress(files), question, precision, on_error))
        else:
            answers = predictor.predict(with_progress(files), question, on_error)
            found = (tags.as_json(answer, dict.fromkeys(KINDS)) for answer in answers)
        if as_json:
            print_array(found)
        else:
            for tagged in found:
                if not output:
                    tqdm.write(printable(_lines(tagged, judged)))
        if output and rows:  # a table of nothing but errors replaces none
            rows |= {str(file): {"error": reason} for file, reason in failures.items()}
            _write(output, [{"image": str(file), **rows[str(file)]} for file in files])


def _lines(tagged: Tagged, judged: bool) -> str:
    lines = [tagged["image"]]
    for p in tagged["predictions"]:
        line = f"{p['score']:10.3f}  {p['attribute']} {p['object']}"
        line += "" if p["seen"] else "  (unseen)"
        lines.append(line if p["probability"] is None else f"{line}  {p['probability']:.1%}")
    if tagged["unfamiliar"]:
        lines.append("  unfamiliar: it is unlike the training photos")
    if judged:
        accepted = (f"{k} {tagged[k]['name']}" for k in KINDS if tagged[k]["accepted"])
        lines.append(f"  accepted: {', '.join(accepted) or 'nothing'}")
    return "\n".join(lines)


def _row(tagged: Tagged) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for kind in KINDS:
        name, probability, accepted = tagged[kind].values()
        row |= {kind: name, f"{kind}_probability": probability and round(probability, 4)}
        row[f"{kind}_accepted"] = accepted
    return row | {"seen": tagged["predictions"][0]["seen"], "unfamiliar": tagged["unfamiliar"]}


def _write(output: Path, rows: list[dict[str, Any]]) -> None:
    import pandas as pd  # slow to import

    table = pd.DataFrame(rows, columns=COLUMNS)
    is_csv = output.suffix.lower() == ".csv"
    with outputs.writing(output) as partial:
        (spreadsheets.write_csv if is_csv else spreadsheets.write_xlsx)(partial, table)
    *accepted, unfamiliar = (
        sum(bool(row.get(key)) for row in rows)
        for key in (*(f"{kind}_accepted" for kind in KINDS), "unfamiliar")
    )
    counts = ", ".join(counted(n, kind) for n, kind in zip(accepted, KINDS, strict=True))
    photos = counted(len(rows), "photo")
    warn(f"{output} has {photos}. Accepted: {counts}. Unfamiliar: {unfamiliar:,}.")


def search(model: Path, query: str, folder: Path, top_k: int, device: str, as_json: bool) -> None:
    if folder.is_dir():
        finding.files_at([folder])  # for its notes
    among = folder if folder.is_dir() else [folder]
    with reporting_unreadable() as (on_error, _):
        predictor = Predictor.open(model, device, "--device")
        found = searching.search(predictor, query, among, top_k, on_error)
        if as_json:
            print_array({"image": str(image), "score": score} for image, score in found)
        else:
            for image, score in found:
                print(printable(f"{score:10.3f}  {image!s}"))


@contextmanager
def reporting_unreadable() -> Iterator[tuple[OnError, dict[Picture, str]]]:
    """Name each bad file as it comes, and fail only once the others have had their answer."""
    failures: dict[Picture, str] = {}

    def report(file: Picture, error: CzslError) -> None:
        failures[file] = str(error).removeprefix(f"{file!s}: ")
        warn(str(error))

    yield report, failures
    if failures:
        raise CzslError(f"{len(failures)} of the files could not be read, and are named above.")


def print_array(items: Iterable[dict[str, Any]]) -> None:
    """One JSON array, an item a line, printed as the items come."""
    started = False
    for item in items:
        print(",\n" if started else "[\n", json.dumps(item), end="", flush=True)
        started = True
    print("\n]" if started else "[]")
