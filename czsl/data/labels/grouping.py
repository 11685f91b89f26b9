"""This module finds the photos of one product, whatever names the product in the user's data.

That may be any column, a sub-folder or the start of a file's name. It is recognised by its values:
each is shared by a few photos, and those show the same object.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from statistics import mean, mode

from czsl.data.labels.table import NO_GROUP_VALUES
from czsl.data.listing import LabelRow, Listing
from czsl.data.splits.components import connected_components
from czsl.errors import join_words, warn
from czsl.formats.artifacts import fingerprint

MIN_SHARED_VALUES = 5  # Fewer may be shared by chance.
MIN_AGREEMENT = 0.8  # of the labels of a value's photos, from 0 for chance to 1
MIN_PRODUCTS = 20  # Fewer values that each cover several pairs are kinds, such as styles.
MAX_NAME_LENGTH = 60  # A longer value, such as a description, is replaced by its hash.
# Where the values fit a product as well as a style, such a word in the column's title decides.
PRODUCT_WORD = re.compile(r"product|item|article|title|handle|sku|model|^name$", re.I)
KIND_WORD = re.compile(r"type|categor|class|kind|line|family", re.I)
NAME_WORD = re.compile(r"[^\W_]*\d|[^\W\d_]+", re.I)  # so 1000a has two
COUNTER = re.compile(r"[-_. ]+\(?\d{1,2}\)?$")  # as in coat_2 and coat (2)


def join_products(listing: Listing) -> Listing:
    """Return the listing with one group for all photos that something marks as one product."""
    rows = listing.rows
    images = [row.image for row in rows]
    clues = [
        (f"the column {title!r}", [values.get(image, "") for image in images], _is_product(title))
        for title, values in listing.other_columns.items()
    ]
    groups = [row.group for row in rows]
    used: dict[str, None] = {}
    for clue, values, is_named in itertools.chain(clues, _path_clues(images)):
        values = _plausible_values(values)
        if not _names_products(values, rows, is_named):
            continue
        joined = _joined(groups, values)
        is_coarser = _count_products(joined, images) < _count_products(groups, images)
        if is_coarser and _names_products(joined, rows, is_named):  # Clues may chain too much.
            groups = joined
            used[clue] = None
    if not used:
        return listing
    warn(
        f"Photos that share {join_words(used, 'or')} seem to show one product, and so stay in one "
        "split. If they do not, give every row a `group`."
    )
    grouped = [row._replace(group=group) for row, group in zip(rows, groups, strict=True)]
    return replace(listing, rows=grouped, has_inferred_groups=True)


def _is_product(title: str) -> bool:
    """Return whether a column's title says that it names products."""
    return bool(PRODUCT_WORD.search(title) and not KIND_WORD.search(title))


def _path_clues(images: list[str]) -> Iterator[tuple[str, list[str], bool]]:
    """Yield each part of the photos' paths that may name their products, with words for it."""
    folders = [image.split("/")[:-1] for image in images]
    for depth in range(1, max(map(len, folders), default=0) + 1):
        yield "a folder", ["/".join(parts[:depth]) for parts in folders], False
    stems = [image.rpartition("/")[2].rpartition(".")[0] for image in images]
    words = [NAME_WORD.findall(stem) for stem in stems]
    starts = [[COUNTER.sub("", stem) for stem in stems]]
    starts += [["_".join(each[:count]) for each in words] for count in (1, 2, 3)]
    for names in starts:
        in_folder = ["/".join([*parts, name]) for parts, name in zip(folders, names, strict=True)]
        yield "the start of the file's name", in_folder, False
    # Two batches may both be numbered from 1, so a name counts across folders only if most recur.
    if len(set(stems)) <= len(set(images)) / 2:
        yield "a file name", stems, False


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


def _names_products(values: list[str], rows: list[LabelRow], is_named: bool) -> bool:
    """Return whether `values`, one for each row, behave like the names of products.

    With `is_named`, their title says that they are, and less evidence is needed.
    """
    rows_by_value: dict[str, dict[str, LabelRow]] = defaultdict(dict)
    for value, row in zip(values, rows, strict=True):
        if value:
            rows_by_value[value][row.image] = row
    photos = [list(its_rows.values()) for its_rows in rows_by_value.values()]
    if sum(len(each) > 1 for each in photos) < MIN_SHARED_VALUES:
        return False
    if _agree([[row.label for row in each] for each in photos]):
        # Values that only repeat the labels, as a folder for each pair does, add nothing.
        cells = {mode((row.label, row.split) for row in each) for each in photos}
        return len(photos) > (1 if is_named else 1.5) * len(cells)
    # A product may come in several colours, but so does a style, which has many more photos.
    objects = [[row.label[1] for row in each] for each in photos]
    object_count = len({obj for each in objects for obj in each})
    if is_named:
        return len(photos) > 2 * object_count and (object_count == 1 or _agree(objects))
    photo_count = sum(map(len, photos))
    least = max(MIN_PRODUCTS, 2 * object_count, min(photo_count / 12, 2 * photo_count**0.5))
    return len(photos) >= least and _agree(objects)


def _agree(labels_by_value: Sequence[Sequence[Hashable]]) -> bool:
    """Return whether the photos of a value mostly have one label, and not just by chance."""
    counts = Counter(label for labels in labels_by_value for label in labels)
    chance = max(counts.values()) / counts.total()
    agreement = mean(
        (max(Counter(labels).values()) - 1) / (len(labels) - 1)
        for labels in labels_by_value
        if len(labels) > 1
    )
    return chance < 1 and agreement - chance >= MIN_AGREEMENT * (1 - chance)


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
