"""What `czsl predict` and `czsl search` print."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from czsl import images
from czsl.errors import CzslError, warn
from czsl.prediction.pictures import OnError
from czsl.prediction.predictor import Predictor


def predict(
    model: Path,
    places: list[Path],
    top_k: int,
    pairs: list[str] | None,
    new: tuple[list[str], list[str]],
    device: str,
    as_json: bool,
) -> None:
    """`new` has the attributes and the objects to add."""
    files = _files(places)
    with _reporting_unreadable() as on_error:
        found = Predictor.open(model, device, "--device").predict(
            files, top_k, pairs, on_error, *new
        )
        if as_json:
            _print_array(
                {"image": str(i), "predictions": [p._asdict() for p in best]} for i, best in found
            )
        else:
            for image, best in found:
                lines = (
                    f"\n{p.score:10.3f}  {p.attribute} {p.object}{'' if p.seen else '  (unseen)'}"
                    for p in best
                )
                tqdm.write(f"{image}{''.join(lines)}")


def search(model: Path, pair: str, folder: Path, top_k: int, device: str, as_json: bool) -> None:
    files = _files([folder])
    with _reporting_unreadable() as on_error:
        found = Predictor.open(model, device, "--device").search(pair, files, top_k, on_error)
        if as_json:
            _print_array({"image": str(image), "score": score} for image, score in found)
        else:
            for image, score in found:
                print(f"{score:10.3f}  {image}")


def _files(places: list[Path]) -> Iterator[Path]:
    files = [
        file for place in places for file in (images.walk(place) if place.is_dir() else [place])
    ]
    if not files:
        raise CzslError(f"There are no images in {', '.join(map(str, places))}.")

    def with_progress() -> Iterator[Path]:
        yield from tqdm(files, unit="image", delay=3, leave=False)

    return with_progress()


@contextmanager
def _reporting_unreadable() -> Iterator[OnError]:
    """Name each bad file as it comes, and fail only once the others have had their answer."""
    failures = []

    def report(error: CzslError) -> None:
        failures.append(error)
        warn(str(error))

    yield report
    if failures:
        raise CzslError(f"{len(failures)} of the files could not be read, and are named above.")


def _print_array(items: Iterable[dict[str, Any]]) -> None:
    """One JSON array, an item a line, printed as the items come."""
    started = False
    for item in items:
        print(",\n" if started else "[\n", json.dumps(item), end="", flush=True)
        started = True
    print("\n]" if started else "[]")
