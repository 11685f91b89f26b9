"""A split for the rows that have none, in which a product's photos and copies stay together."""

from collections import Counter

import numpy as np

from czsl.config.params import Splitting
from czsl.data.listing import UNUSED, LabelRow
from czsl.data.photos.inspection import Content
from czsl.data.splits import components, duplicate_groups, shortfall, stable_split
from czsl.data.splits.components import joined
from czsl.data.splits.stable_split import FREE, TRAIN, Group
from czsl.data.vocabulary import SPLITS
from czsl.errors import CzslError, bullets, pluralize, warn

PLACES = (*SPLITS, UNUSED)


def draw(
    rows: list[LabelRow],
    as_listed: list[LabelRow],
    pictures: np.ndarray,
    contents: dict[str, Content],
    params: Splitting,
) -> np.ndarray:
    """[N]: each row's index into PLACES. A row that has a split keeps it."""
    product = components.products(rows, pictures)
    for name, count in Counter(row.group for row in rows if row.group).most_common(1):
        if count > max(20, len(rows) // 10):
            warn(
                f"The group {name!r} has {count:,} of the {len(rows):,} photos, which all go to "
                "one split. If it only stands for no group, leave those cells empty."
            )
    given = np.array([PLACES.index(row.split) if row.split else FREE for row in rows])
    free, unsure = given == FREE, duplicate_groups.with_several_labels(rows, pictures)
    if names := sorted({rows[i].image for i in np.flatnonzero(free & unsure)}):
        warn(
            "These pictures have several labels. No one answer could be right for them, so they "
            f"are drawn for training:{bullets(names)}"
        )
    if free.all():
        warn(f"The data has no split of its own, so one is generated from the seed {params.seed}.")
    else:
        warn(f"{free.sum():,} of the {len(rows):,} rows have no split, so theirs is drawn.")

    groups = [Group() for _ in range(product.max() + 1)]
    line = {(row.image, row.label): i for i, row in reversed(list(enumerate(as_listed)))}
    for i in sorted(range(len(rows)), key=lambda i: line[rows[i].image, rows[i].label]):
        if rows[i].split != UNUSED:
            row, group = rows[i], groups[product[i]]
            # A group's name outranks its files, so that a new shot leaves it where it is.
            own = f"name {row.group}" if row.group else contents[row.image].file
            group.key, group.given = max(group.key, own), max(group.given, int(given[i]))
            group.pairs[row.label] += 1
            group.placed[row.label] += not free[i]
            if unsure[i]:
                group.unsure.add(row.label)
    drawn = np.full(len(groups), TRAIN)
    used = [index for index, group in enumerate(groups) if group.pairs]
    own_groups = [groups[index] for index in used]
    try:
        drawn[used], aside = stable_split.generate(own_groups, params)
    except CzslError as error:
        raise CzslError(f"{error}\n{shortfall.advice(rows, own_groups, params)}".strip()) from None
    unused = {(used[index], pair) for index, pair in aside}

    # Where near-copies join groups that the table has parted, each keeps to its own rows' split.
    close = joined(len(rows), (r.group for r in rows), (contents[r.image].pixels for r in rows))
    own_split = np.full(close.max() + 1, FREE)
    np.maximum.at(own_split, close, np.where(given < len(SPLITS), given, FREE))
    found = np.where(own_split[close] == FREE, drawn[product], own_split[close])
    found[[(product[i], row.label) in unused for i, row in enumerate(rows)]] = len(SPLITS)
    if count := int((free & (found == len(SPLITS))).sum()):
        warn(
            f"The split leaves {pluralize(count, 'photo')} unused, for showing an unseen pair of a "
            "product that is trained on. A refitted model learns from those too."
        )
    return np.where(free, found, given)
