"""Images sorted into one folder a pair: `red shoe/`, `red_shoe/` or `red/shoe/`."""

import re
from collections.abc import Set
from pathlib import Path

from czsl.data.listing import SPLIT_NAMES, Listing, Row, check_length
from czsl.data.photos import finding
from czsl.data.vocabulary import words
from czsl.errors import CzslError, bullets, counted, warn

LAYOUTS = (
    "a table (such as labels.csv or labels.xlsx), one sub-folder a pair (`red shoe/` or "
    "`red/shoe/`), or the field's layout"
)
UNREAD_TABLES = (".xls", ".ods")
# What labelling tools and people call the folder of the photos that still need a label.
NO_LABEL = re.compile(
    "(no|not|non|un|without|missing|to|to be|needs?) ?"
    "(label|class|categor|sort|tag|annotat|assign|review)"
    "(l?ed|i[sz]ed|ified|y|e|ged|ion)?s?|to ?do"
)
VAGUE = ("unknown", "null", "none", "misc", "other", "others")  # unless they stand for one label


class NoLabels(CzslError):
    """The folders' names are not in this layout."""


def read(folder: Path, known: Set[str] = frozenset()) -> Listing:
    """With `known`, the folders are labels only if they have one of these names."""
    files: dict[tuple[str, ...], list[str]] = {}
    for count, name in enumerate(finding.names(folder), 1):
        check_length(count)
        files.setdefault(tuple(name.split("/")[:-1]), []).append(name)
    if not files:
        raise NoLabels(f"{folder} has no images. It should hold {LAYOUTS}.")
    unlabelled = [
        name for parts in list(files) if _has_no_label(parts) for name in files.pop(parts)
    ]

    # One folder around everything, such as images/, is no attribute.
    start = int(len({parts[:1] for parts in files}) == 1)
    tops = {parts[start] for parts in files if parts[start:]}
    others = sorted(top for top in tops if top.lower() not in SPLIT_NAMES)
    has_splits = len(others) < len(tops)
    if has_splits and others:
        raise NoLabels(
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
    if unclear and known and any(not known.isdisjoint(row.label) for row in rows):
        unclear = []  # those photos are still to be labelled
    if unclear:
        tables = [file.name for file in folder.iterdir() if file.suffix.lower() in UNREAD_TABLES]
        if tables:
            raise NoLabels(
                f"{folder} should hold {LAYOUTS}. "
                f"If {min(tables)} has the labels, save it under one of those names."
            )
        raise NoLabels(
            f"{folder} should hold {LAYOUTS}. A name of several words needs two levels, as in "
            f"`navy blue/shoe/`. These do not tell attribute from object:{bullets(unclear)}"
        )
    if rows and known and all(known.isdisjoint(row.label) for row in rows):
        warn(f"The folders' names, as in {rows[0].image}, are not taken for labels.")
        rows = []
    if not rows:
        raise NoLabels(f"{folder} has no labelled images. `czsl review` helps you to label them.")
    if unlabelled and not known:
        warn(
            f"Left out as unlabelled: {counted(len(unlabelled), 'image')}.{bullets(unlabelled, 3)}"
        )
    # `red shoe/front/` fits the layout too, but its owner means something else.
    if any(all(" " in words(row.names[side]) for row in rows) for side in (0, 1)):
        warn(
            f"{rows[0].image} is read as the attribute {rows[0].attribute!r} "
            f"and the object {rows[0].object!r}."
        )
    finding.note_others(folder)
    return Listing(rows)


def _has_no_label(parts: tuple[str, ...]) -> bool:
    names = [words(part.replace("-", " ")) for part in parts]
    own = [name for name in names if name not in (*SPLIT_NAMES, "images")]
    return any(map(NO_LABEL.fullmatch, names)) or (len(own) == 1 and own[0] in VAGUE)
