"""This module gives a split to the rows that have none, keeping products and copies together."""

from collections import Counter

import numpy as np

from czsl.config.params import Splitting
from czsl.data.listing import ALL_SPLITS, UNUSED, LabelRow
from czsl.data.photos.inspection import ImageHashes
from czsl.data.splits import components, duplicate_groups, labelling_advice, stable_split
from czsl.data.splits.stable_split import TRAIN, UNASSIGNED, Group
from czsl.errors import CzslError, bullets, pluralize, warn

UNUSED_ID = ALL_SPLITS.index(UNUSED)


def assign_splits(
    rows: list[LabelRow],
    rows_in_table_order: list[LabelRow],
    picture_ids: np.ndarray,
    image_hashes: dict[str, ImageHashes],
    params: Splitting,
) -> np.ndarray:
    """Assign rows without a split to train, val or test, keeping the photos of one item together.

    Return [N]: each row's index into ALL_SPLITS. A row that has a split keeps it, and a photo gets
    "unused" if its item is trained on but its (attribute, object) pair is held out. `picture_ids`
    [N] is shared by near-copies. Where an item has several pairs, the split goes by the one that
    comes first in `rows_in_table_order`.
    """
    product_ids = components.assign_product_ids(rows, picture_ids)
    given = np.array([ALL_SPLITS.index(row.split) if row.split else UNASSIGNED for row in rows])
    is_unassigned = given == UNASSIGNED
    is_ambiguous = duplicate_groups.has_several_labels(rows, picture_ids)
    _warn_before_drawing(rows, is_unassigned, is_ambiguous, params.seed)

    groups = [Group() for _ in range(product_ids.max() + 1)]
    first_line: dict[tuple[str, stable_split.Pair], int] = {}
    for line, row in enumerate(rows_in_table_order):
        first_line.setdefault((row.image, row.label), line)
    for i in sorted(range(len(rows)), key=lambda i: first_line[rows[i].image, rows[i].label]):
        row = rows[i]
        if row.split == UNUSED:
            continue
        group = groups[product_ids[i]]
        # "name …" sorts after any file hash, so a new shot does not move a group that has a name.
        key = f"name {row.group}" if row.group else image_hashes[row.image].file
        group.key = max(group.key, key)
        group.given_split = max(group.given_split, int(given[i]))
        group.pairs[row.label] += 1
        if not is_unassigned[i]:
            group.assigned_pairs[row.label] += 1
        if is_ambiguous[i]:
            group.ambiguous_pairs.add(row.label)

    used_ids = [product_id for product_id, group in enumerate(groups) if group.pairs]
    used_groups = [groups[product_id] for product_id in used_ids]
    try:
        group_splits, set_aside = stable_split.generate(used_groups, params)
    except CzslError as error:
        advice = labelling_advice.suggest_products(rows, used_groups, params)
        raise CzslError(f"{error}\n{advice}".strip()) from None
    product_splits = np.full(len(groups), TRAIN)
    product_splits[used_ids] = group_splits
    unused = {(used_ids[index], pair) for index, pair in set_aside}

    # Near-copies may join groups that the table puts in different splits. Each of those groups
    # then keeps to the split of its own rows.
    inherited = _inherited_splits(rows, given, image_hashes)
    drawn = np.where(inherited == UNASSIGNED, product_splits[product_ids], inherited)
    is_unused = np.array([(product_ids[i], row.label) in unused for i, row in enumerate(rows)])
    drawn[is_unused] = UNUSED_ID
    unused_count = int((is_unassigned & is_unused).sum())
    if unused_count:
        warn(
            f"The split leaves {pluralize(unused_count, 'photo')} unused, for showing an unseen "
            "pair of a product that is trained on. A refitted model learns from those too."
        )
    return np.where(is_unassigned, drawn, given)


def _inherited_splits(
    rows: list[LabelRow], given: np.ndarray, image_hashes: dict[str, ImageHashes]
) -> np.ndarray:
    """Return [N]: the split that each row takes from rows of the same item or identical pixels.

    Rows of the same item share a `group`. `given` [N] has the split indices that the user supplied.
    The result is the highest of them among the linked rows, or UNASSIGNED if none of those is in
    train, val or test.
    """
    component_ids = components.connected_components(
        len(rows), (row.group for row in rows), (image_hashes[row.image].pixel_hash for row in rows)
    )
    component_splits = np.full(component_ids.max() + 1, UNASSIGNED)
    np.maximum.at(component_splits, component_ids, np.where(given == UNUSED_ID, UNASSIGNED, given))
    return component_splits[component_ids]


def _warn_before_drawing(
    rows: list[LabelRow], is_unassigned: np.ndarray, is_ambiguous: np.ndarray, seed: int
) -> None:
    """Tell the user that rows without a train, val or test split will get one at random.

    Also warn if one group (photos that must share a split) is very large, and list the unassigned
    pictures that have conflicting labels (`is_ambiguous`), since they go to train.
    """
    for name, count in Counter(row.group for row in rows if row.group).most_common(1):
        if count > max(20, len(rows) // 10):
            warn(
                f"The group {name!r} has {count:,} of the {len(rows):,} photos, which all go to "
                "one split. If it only stands for no group, leave those cells empty."
            )
    ambiguous_images = sorted({rows[i].image for i in np.flatnonzero(is_unassigned & is_ambiguous)})
    if ambiguous_images:
        warn(
            "These pictures have several labels. No one answer could be right for them, so they "
            f"are drawn for training:{bullets(ambiguous_images)}"
        )
    if is_unassigned.all():
        warn(f"The data has no split of its own, so one is generated from the seed {seed}.")
    else:
        warn(
            f"{is_unassigned.sum():,} of the {len(rows):,} rows have no split, so theirs is drawn."
        )
