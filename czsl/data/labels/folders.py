"""Images sorted into one folder a pair: `red shoe/`, `red_shoe/` or `red/shoe/`."""

import re
from collections import Counter
from pathlib import Path

from czsl.data.listing import SPLIT_NAMES, LabelRow, Listing, check_length
from czsl.data.photos import finding
from czsl.data.vocabulary import identity, words
from czsl.errors import CzslError, bullets, pluralize, warn

LAYOUTS = (
    "a table (such as labels.csv or labels.xlsx), one sub-folder a pair (`red shoe/` or "
    "`red/shoe/`), or the field's layout"
)
UNREAD_TABLES = (".xls", ".ods")
# What labelling tools and people call the folder of the photos that still need a label.
NO_LABEL = re.compile(
    r"\b(no|not|not yet|non|un|without|missing|to|to be|for|needs?) ?"
    r"(label|class|categor|sort|tag|annotat|assign|review|check)"
    r"(l?ed|l?ing|i[sz]ed?|ified|ify|y|e|ged|ion)?s?\b|^to ?do$|^(new|untitled) folder"
)
VAGUE = ("unknown", "null", "none", "misc", "other", "others")  # unless they stand for one label
MANY = 8  # decisions

Known = tuple[list[str], list[str]]  # attributes and objects, once for each decision


class NoLabels(CzslError):
    """The folders' names are not in this layout."""


def read(folder: Path, known: Known | None = None) -> Listing:
    """With `known`, a person is labelling the photos, and the folders need not be labels at all."""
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
            rows += [LabelRow(path, names[0].strip(), names[1].strip(), split) for path in paths]
    if known:
        rows, unclear = _believed(rows, known, bool(unclear)), []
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
    if not rows:
        raise NoLabels(f"{folder} has no labelled images. `czsl review` helps you to label them.")
    if unlabelled and not known:
        warn(
            "Left out as unlabelled: "
            f"{pluralize(len(unlabelled), 'image')}.{bullets(unlabelled, 3)}"
        )
    # `red shoe/front/` fits the layout too, but its owner means something else.
    if any(all(" " in words(row.names[side]) for row in rows) for side in (0, 1)):
        warn(
            f"{rows[0].image} is read as the attribute {rows[0].attribute!r} "
            f"and the object {rows[0].object!r}."
        )
    _note_strangers(rows)
    finding.note_others(folder)
    return Listing(rows)


def _believed(rows: list[LabelRow], known: Known, is_untidy: bool) -> list[LabelRow]:
    """With the sides whose names fit the known ones. A few new names say nothing against them."""
    fits, fails = [], []
    for side, names in enumerate(known):
        fits.append(not {*map(identity, names)}.isdisjoint(row.label[side] for row in rows))
        fails.append(not fits[-1] and (len(set(names)) > 1 or len(names) >= MANY))
    kept = fits if is_untidy or any(fails) else [True, True]
    kept = [not fail for fail in fails] if any(fits) else kept
    if rows and not all(kept):
        what = "labels" if not any(kept) else "objects" if kept[0] else "attributes"
        warn(f"The folders' names, as in {rows[0].image}, are not taken for {what}.")
    return [row.named([row.attribute * kept[0], row.object * kept[1]]) for row in rows if any(kept)]


def _note_strangers(rows: list[LabelRow]) -> None:
    pairs = {row.label: row.image.rpartition("/")[0] for row in rows}
    uses = Counter(name for pair in pairs for name in enumerate(pair))
    alone = [at for pair, at in pairs.items() if all(uses[name] == 1 for name in enumerate(pair))]
    if 0 < 3 * len(alone) < len(pairs):
        warn(
            "These folders are read as pairs, but share no name with any other. If they hold "
            f"unlabelled photos, name them `unlabelled`:{bullets(alone)}"
        )


def _has_no_label(parts: tuple[str, ...]) -> bool:
    names = [words(part.replace("-", " ")) for part in parts]
    own = [name for name in names if name not in (*SPLIT_NAMES, "images")]
    return any(map(NO_LABEL.search, names)) or (
        bool(own) and set(" ".join(own).split()) <= set(VAGUE)
    )
