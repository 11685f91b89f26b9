"""This module finds the photos of one product, whatever names the product in the user's data.

That may be any column, a sub-folder or the start of a file's name. It is recognised by its values:
each is shared by a few photos, and those show the same object.
"""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from statistics import mean

from czsl.data.labels.table import NO_GROUP_VALUES
from czsl.data.listing import LabelRow, Listing
from czsl.data.splits.components import connected_components
from czsl.errors import join_words, warn
from czsl.formats.artifacts import fingerprint

MIN_SHARED_VALUES = 5  # Fewer may be shared by chance.
MIN_AGREEMENT = 0.8  # the share of a value's further photos that have its commonest label
MIN_PRODUCTS = 20  # Fewer values that each cover several pairs are kinds, such as styles.
MAX_NAME_LENGTH = 60  # A longer value, such as a description, is replaced by its hash.
LAST_WORD = re.compile(r"[-_. ]+[^-_. /]+\.\w+$")  # of a file's name, as in coat_2.jpg


def join_products(listing: Listing) -> Listing:
    """Return the listing with one group for all photos that something marks as one product."""
    rows = listing.rows
    images = [row.image for row in rows]
    clues = {
        f"the column {title!r}": [values.get(image, "") for image in images]
        for title, values in listing.other_columns.items()
    }
    clues["the folder"] = [image.rpartition("/")[0] for image in images]
    clues["the start of the file's name"] = [
        image[: word.start()] if (word := LAST_WORD.search(image)) else "" for image in images
    ]
    groups = [row.group for row in rows]
    used = []
    for clue, values in clues.items():
        values = _plausible_values(values)
        joined = _joined(groups, values) if _names_products(values, rows) else groups
        is_coarser = _count_products(joined, images) < _count_products(groups, images)
        if is_coarser and _names_products(joined, rows):  # Several clues may chain too much.
            groups = joined
            used.append(clue)
    if not used:
        return listing
    warn(
        f"Photos that share {join_words(used, 'or')} seem to show one product, and so stay in one "
        "split. If they do not, give your table a column `group`."
    )
    grouped = [row._replace(group=group) for row, group in zip(rows, groups, strict=True)]
    return replace(listing, rows=grouped, has_inferred_groups=True)


def _plausible_values(values: list[str]) -> list[str]:
    """Return a column's values as names of groups, without those that stand for no product."""
    names = {}
    for value, count in Counter(values).items():
        name = re.sub(r"^(\d+)\.0+$", r"\1", " ".join(value.split()))
        is_filler = name.lower() in NO_GROUP_VALUES or count > max(20, len(values) // 10)
        names[value] = "" if is_filler else name
        if len(names[value]) > MAX_NAME_LENGTH:
            names[value] = fingerprint(name)
    return [names[value] for value in values]


def _names_products(values: list[str], rows: list[LabelRow]) -> bool:
    """Return whether `values`, one for each row, behave like the names of products."""
    labels_by_value: dict[str, dict[str, tuple[str, str]]] = defaultdict(dict)
    for value, row in zip(values, rows, strict=True):
        if value:
            labels_by_value[value][row.image] = row.label
    shared = [list(labels.values()) for labels in labels_by_value.values() if len(labels) > 1]
    if len(shared) < MIN_SHARED_VALUES:
        return False
    # Values that only repeat the labels or the split, as a folder for each pair does, add nothing.
    cells = {
        (row.label, row.split, value) for value, row in zip(values, rows, strict=True) if value
    }
    if len(cells) < 1.5 * len({cell[:2] for cell in cells}):
        return False
    if mean(map(_agreement, shared)) >= MIN_AGREEMENT:
        return True
    # A product may come in several colours, but so does a style, which has many more photos.
    photo_count = sum(map(len, labels_by_value.values()))
    is_fine = len(labels_by_value) >= max(MIN_PRODUCTS, min(photo_count / 12, 2 * photo_count**0.5))
    objects = ([obj for _, obj in labels] for labels in shared)
    return is_fine and mean(map(_agreement, objects)) >= MIN_AGREEMENT


def _agreement(labels: list[str] | list[tuple[str, str]]) -> float:
    """Return 1 if two or more labels are all the same, and 0 if they all differ."""
    return (max(Counter(labels).values()) - 1) / (len(labels) - 1)


def _joined(groups: list[str], values: list[str]) -> list[str]:
    """Return each row's group, after rows that share one of `values` are put in one group."""
    components = connected_components(len(groups), groups, values).tolist()
    # Each component takes the value that sorts last, or else its own group's name.
    names = {number: name for number, name in sorted(zip(components, values, strict=True)) if name}
    return [names.get(number, group) for number, group in zip(components, groups, strict=True)]


def _count_products(groups: list[str], images: list[str]) -> int:
    """Return the number of groups, where a photo that is in none counts as one."""
    return len(
        {(group, "" if group else image) for group, image in zip(groups, images, strict=True)}
    )
