"""Every image of a data set, opened once."""

import hashlib
import itertools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from czsl.artifacts import fingerprint
from czsl.datasets.listing import Row
from czsl.errors import CzslError, bullets, warn
from czsl.images import VALUES, OddRange, decode, note_odd_ranges, read_bytes
from czsl.spreadsheets import printable


class Content(NamedTuple):
    file: str  # hash of the bytes, the same on every machine
    pixels: bytes  # hash of the picture, the same for a copy with other metadata
    odd: OddRange | None


def of_images(folder: Path, rows: list[Row], skip: bool) -> dict[str, Content]:
    """Decode every image once, so that none can fail in the middle of a long run."""

    def inspect(image: str) -> Content | str:
        try:
            content = read_bytes(folder / image)
            picture = decode(content, folder / image)
        except CzslError as error:
            return str(error)
        odd = picture.info.get(VALUES)
        shown = content if odd else picture.tobytes()  # where 8 bits may have lost all differences
        pixels = hashlib.sha256(repr(picture.size).encode() + shown).digest()
        return Content(fingerprint(content), pixels, odd)

    def inspect_all(paths: list[str]) -> Iterator[Content | str]:
        chunks = (paths[start : start + 64] for start in range(0, len(paths), 64))
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            yield from itertools.chain.from_iterable(
                pool.map(lambda chunk: [inspect(path) for path in chunk], chunks)
            )

    paths = sorted({row.image for row in rows})
    if misnamed := [shown for path in paths if (shown := printable(path)) != path]:
        raise CzslError(
            f"{len(misnamed):,} of the names in {folder} are not UTF-8, so no table can hold them. "
            f"Rename them, for example with `convmv -r -f latin1 -t utf8`:{bullets(misnamed, 100)}"
        )
    results = tqdm(inspect_all(paths), "checking", len(paths), unit="image", delay=1)
    outcomes = dict(zip(paths, results, strict=True))
    failures = [outcome for outcome in outcomes.values() if isinstance(outcome, str)]
    summary = f"{len(failures):,} of {len(paths):,} images are missing or unreadable"
    if len(failures) == len(paths):
        raise CzslError(
            f"{summary}:{bullets(failures, 5)}\nThe images must be files inside {folder}. "
            "A table names each by its path there, or by its file name."
        )
    if failures and not skip:
        raise CzslError(
            f"{summary}:{bullets(failures)}\nMend them. In your own data, "
            "datasets.custom.split.skip_unreadable=true leaves them out, "
            "as does `czsl check --skip-unreadable`."
        )
    if failures:
        warn(f"{summary}, and are left out:{bullets(failures)}")
    contents = {path: found for path, found in outcomes.items() if isinstance(found, Content)}
    note_odd_ranges({path: found.odd for path, found in contents.items() if found.odd})
    return contents
