"""Images sorted into one folder a pair: `red shoe/`, `red_shoe/` or `red/shoe/`."""

import re
from pathlib import Path

from czsl.data.listing import SPLIT_NAMES, Listing, Row, check_length
from czsl.data.photos import finding
from czsl.data.vocabulary import words
from czsl.errors import CzslError, bullets, warn

LAYOUTS = (
    "a table (labels.csv, labels.tsv or labels.xlsx), one sub-folder a pair (`red shoe/` or "
    "`red/shoe/`), or the field's layout"
)
UNREAD_TABLES = (".xls", ".ods")


def read(folder: Path) -> Listing:
    files: dict[tuple[str, ...], list[str]] = {}
    for count, name in enumerate(finding.names(folder), 1):
        check_length(count)
        files.setdefault(tuple(name.split("/")[:-1]), []).append(name)
    if not files:
        raise CzslError(f"{folder} has no images. It should hold {LAYOUTS}.")

    # One folder around everything, such as images/, is no attribute.
    start = int(len({parts[:1] for parts in files}) == 1)
    tops = {parts[start] for parts in files if parts[start:]}
    others = sorted(top for top in tops if top.lower() not in SPLIT_NAMES)
    has_splits = len(others) < len(tops)
    if has_splits and others:
        raise CzslError(
            f"{folder} has folders of splits beside {', '.join(others)}. "
            "Keep only train, val and test there."
        )
    rows, unclear = [], []
    for parts, paths in files.items():
        names = parts[start + has_splits :]
        if len(names) == 1:
            names = tuple(re.split(r"[\s_]+", names[0].strip()))
        # `red shoe/side/` beside `red shoe/` could be a pair or a sub-folder of one.
        if len(names) != 2 or (parts[:-1] and parts[:-1] in files):
            unclear.append(paths[0])
        else:
            split = SPLIT_NAMES[parts[start].lower()] if has_splits else ""
            rows += [Row(path, names[0].strip(), names[1].strip(), split) for path in paths]
    if unclear:
        tables = [file.name for file in folder.iterdir() if file.suffix.lower() in UNREAD_TABLES]
        if tables:
            raise CzslError(
                f"{folder} should hold {LAYOUTS}. "
                f"If {min(tables)} has the labels, save it under one of those names."
            )
        raise CzslError(
            f"{folder} should hold {LAYOUTS}. A name of several words needs two levels, as in "
            f"`navy blue/shoe/`. These do not tell attribute from object:{bullets(unclear, 50)}"
        )
    # `red shoe/front/` fits the layout too, but its owner means something else.
    if any(all(" " in words(row[side]) for row in rows) for side in (1, 2)):
        warn(
            f"{rows[0].image} is read as the attribute {rows[0].attribute!r} "
            f"and the object {rows[0].object!r}."
        )
    finding.note_others(folder)
    return Listing(rows)
