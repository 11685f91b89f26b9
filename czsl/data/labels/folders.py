"""This module reads labels from folder names: `red shoe/`, `red_shoe/` or `red/shoe/`."""

import re
from collections import Counter
from pathlib import Path

from czsl.data.listing import SPLIT_NAMES, LabelRow, Listing, check_length
from czsl.data.photos import finding
from czsl.data.vocabulary import identity, words
from czsl.errors import CzslError, bullets, pluralize, warn
from czsl.formats.artifacts import stat_signature

LAYOUTS_ADVICE = (
    "a table (such as labels.csv or labels.xlsx), one sub-folder a pair (`red shoe/` or "
    "`red/shoe/`), or the field's layout"
)
UNREAD_SUFFIXES = (".xls", ".ods", ".numbers", ".parquet", ".arrow", ".feather", ".xml", ".json")
# What labelling tools and people call the folder of the photos that still need a label.
UNLABELLED_FOLDER = re.compile(
    r"\b(no|not|not yet|non|un|without|missing|to|to be|for|needs?) ?"
    r"(label|class|categor|sort|tag|annotat|assign|review|check)"
    r"(l?ed|l?ing|i[sz]ed?|ified|ify|y|e|ged|ion)?s?\b|^to ?do$|^(new|untitled) folder"
)
CONDITION = re.compile(r"\bunchecked\b|\b(without|no|missing) (tag|label)s\b")
# A path made only of these words has no label, but in `red/other/`, "other" is the object.
VAGUE_WORDS = frozenset({"unknown", "null", "none", "misc", "other", "others"})
MANY_DECISIONS = 8  # enough to count against the folders' names, even if all give one name

# The attributes and the objects that a person has given in reviewed.csv, one for each decision.
ReviewedNames = tuple[list[str], list[str]]


class NoFolderLabels(CzslError):
    """The folders' names cannot be read as attributes and objects."""


def read(folder: Path, reviewed_names: ReviewedNames | None = None) -> Listing:
    """Return the images under `folder`, labelled by sub-folder names such as `red shoe/`.

    Folders called train, val and test give the split. Raise NoFolderLabels if no labels can be
    read. `reviewed_names` has the attributes and the objects that a person has entered by hand. If
    it is given, folder names are used only where those entries do not speak against them.
    """
    images_by_folder: dict[tuple[str, ...], list[str]] = {}
    for count, image in enumerate(finding.list_images(folder), 1):
        check_length(count)
        images_by_folder.setdefault(tuple(image.split("/")[:-1]), []).append(image)
    if not images_by_folder:
        raise NoFolderLabels(f"{folder} has no images. It should hold {LAYOUTS_ADVICE}.")
    unlabelled = []
    for parts in _unlabelled_folders(list(images_by_folder)):
        unlabelled += images_by_folder.pop(parts)

    rows, unclear = _parse_folder_names(folder, images_by_folder)
    if reviewed_names:
        rows = _keep_plausible_labels(rows, reviewed_names, has_unclear_folders=bool(unclear))
    elif unclear:
        files = [x for x in finding.list_files(folder) if x.lower().endswith(UNREAD_SUFFIXES)]
        if files:
            largest = max(files, key=lambda name: stat_signature(f"{folder}/{name}")[0])
            raise NoFolderLabels(
                f"czsl cannot read labels from {folder / largest}. If it has them, make "
                "labels.csv from it, with a row for each photo and the columns image, attribute "
                f"and object. The folder should hold {LAYOUTS_ADVICE}."
            )
        raise NoFolderLabels(
            f"{folder} should hold {LAYOUTS_ADVICE}. A name of several words needs two levels, as "
            f"in `navy blue/shoe/`. These do not tell attribute from object:{bullets(unclear)}"
        )
    if not rows:
        raise NoFolderLabels(
            f"{folder} has no labelled images. `czsl review` helps you to label them."
        )
    if unlabelled and not reviewed_names:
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
    _warn_about_isolated_pairs(rows)
    finding.warn_about_ignored_files(folder)
    return Listing(rows)


def _parse_folder_names(
    folder: Path, images_by_folder: dict[tuple[str, ...], list[str]]
) -> tuple[list[LabelRow], list[str]]:
    """Read attribute, object and split from sub-folder paths such as `train/red shoe/`.

    Return a labelled row for each image whose folder can be read so, and one example image from
    each folder that cannot. The keys of `images_by_folder` are the components of each sub-folder's
    path. Raise if split folders lie beside other folders.
    """
    # One folder around everything, such as images/, is no attribute.
    has_wrapper = len({parts[:1] for parts in images_by_folder}) == 1
    top_level = 1 if has_wrapper else 0
    top_names = {parts[top_level] for parts in images_by_folder if len(parts) > top_level}
    non_splits = sorted(name for name in top_names if name.lower() not in SPLIT_NAMES)
    has_splits = len(non_splits) < len(top_names)
    if has_splits and non_splits:
        raise NoFolderLabels(
            f"{folder} has folders of splits beside {', '.join(non_splits)}. "
            "Keep only train, val and test there."
        )
    label_level = top_level + 1 if has_splits else top_level
    rows = []
    unclear = []
    for parts, images in images_by_folder.items():
        names = parts[label_level:]
        if len(names) == 1:
            names = tuple(re.split(r"[\s_]+", names[0].strip()))
        # `red shoe/side/` beside `red shoe/` could be a pair or a sub-folder of one.
        parent_has_images = len(parts) > 1 and parts[:-1] in images_by_folder
        if len(names) != 2 or parent_has_images:
            unclear.append(images[0])
        else:
            split = SPLIT_NAMES[parts[top_level].lower()] if has_splits else ""
            rows += [LabelRow(image, names[0].strip(), names[1].strip(), split) for image in images]
    return rows, unclear


def _keep_plausible_labels(
    rows: list[LabelRow], reviewed_names: ReviewedNames, has_unclear_folders: bool
) -> list[LabelRow]:
    """Return rows labelled from folder names, without the labels that hand labelling discredits.

    `reviewed_names` has the attributes and the objects that a person has entered. For each of those
    two columns, the folder names are confirmed if the person has used one of them. They are
    contradicted, and blanked, if the person has used none despite entering several different names
    or MANY_DECISIONS labels. A few entries of one new name are not enough.

    Return no rows if neither column is confirmed, and either one is contradicted or some folders
    could not be read as labels (`has_unclear_folders`).
    """
    confirmed = []
    contradicted = []
    for side, names in enumerate(reviewed_names):
        shares_a_name = not set(map(identity, names)).isdisjoint(row.label[side] for row in rows)
        has_evidence = len(set(names)) > 1 or len(names) >= MANY_DECISIONS
        confirmed.append(shares_a_name)
        contradicted.append(has_evidence and not shares_a_name)
    if not any(confirmed) and (has_unclear_folders or any(contradicted)):
        if rows:
            warn(f"The folders' names, as in {rows[0].image}, are not taken for labels.")
        return []
    drop_attributes, drop_objects = contradicted
    if drop_attributes:
        warn(f"The folders' names, as in {rows[0].image}, are not taken for attributes.")
        return [row._replace(attribute="") for row in rows]
    if drop_objects:
        warn(f"The folders' names, as in {rows[0].image}, are not taken for objects.")
        return [row._replace(object="") for row in rows]
    return rows


def _warn_about_isolated_pairs(rows: list[LabelRow]) -> None:
    """Warn about image folders whose attribute and object both occur in no other pair.

    Their names may not be labels at all. Nothing is said if a third or more of the pairs are so.
    """
    folder_by_pair = {row.label: row.image.rpartition("/")[0] for row in rows}
    attribute_counts = Counter(attribute for attribute, _ in folder_by_pair)
    object_counts = Counter(obj for _, obj in folder_by_pair)
    isolated = [
        folder
        for (attribute, obj), folder in folder_by_pair.items()
        if attribute_counts[attribute] == 1 and object_counts[obj] == 1
    ]
    if 0 < 3 * len(isolated) < len(folder_by_pair):
        warn(
            "These folders are read as pairs, but share no name with any other. If they hold "
            f"unlabelled photos, name them `unlabelled`:{bullets(isolated)}"
        )


def _unlabelled_folders(folders: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Return the folders whose paths say that their photos have no label.

    "new without tags" and "unchecked" can describe a product too. Such a name is a label if it
    stands beside a name that a labelled folder has, as in `unchecked/shirt/` and `red/shirt/`.
    """

    def names(parts: tuple[str, ...]) -> set[tuple[int, str]]:
        """Return the names in the last two levels of a folder's path, each with its depth."""
        labels = [words(part) for part in parts if part.lower() not in (*SPLIT_NAMES, "images")]
        return {(len(parts), x) for x in (labels[0].split() if len(labels) == 1 else labels[-2:])}

    suspects = list(filter(_is_unlabelled_folder, folders))
    known = set().union(*map(names, set(folders).difference(suspects)))
    known -= set.intersection(*map(names, folders))  # such as one folder around everything
    labelled = [x for x in suspects if CONDITION.search(words("/".join(x))) and names(x) & known]
    if labelled:
        warn(
            "These folders' names are read as labels. If their photos have none, name them "
            f"`unlabelled`:{bullets(map('/'.join, labelled), 3)}"
        )
    return [parts for parts in suspects if parts not in labelled]


def _is_unlabelled_folder(parts: tuple[str, ...]) -> bool:
    """Return whether a folder's path says that its photos have no label, as `to sort/` does."""
    names = [words(part.replace("-", " ")) for part in parts]
    if any(map(UNLABELLED_FOLDER.search, names)):
        return True
    label_names = [name for name in names if name not in (*SPLIT_NAMES, "images")]
    return bool(label_names) and set(" ".join(label_names).split()) <= VAGUE_WORDS
