"""This module gives a split to the rows that have none, keeping products and copies together."""

from collections import Counter
from contextlib import suppress

import numpy as np

from czsl.config.params import Splitting
from czsl.data.listing import ALL_SPLITS, UNUSED, LabelRow
from czsl.data.photos.inspection import ImageHashes
from czsl.data.splits import components, duplicate_groups, labelling_advice, stable_split
from czsl.data.splits.drawn_splits import EarlierDraw
from czsl.data.splits.stable_split import TEST, TRAIN, UNASSIGNED, VAL, Group
from czsl.data.vocabulary import SPLITS
from czsl.errors import CzslError, bullets, pluralize, warn
from czsl.formats.artifacts import fingerprint

UNUSED_ID = ALL_SPLITS.index(UNUSED)


def assign_splits(
    rows: list[LabelRow],
    picture_ids: np.ndarray,
    image_hashes: dict[str, ImageHashes],
    params: Splitting,
    earlier: EarlierDraw | None,
) -> np.ndarray:
    """Assign rows without a split to train, val or test, keeping the photos of one item together.

    Return [N]: each row's index into ALL_SPLITS. A row that has a split keeps it, and so does a
    photo of the `earlier` draw where it can. A photo gets "unused" if its item is trained on but
    its (attribute, object) pair is held out. `picture_ids` [N] is shared by near-copies.
    """
    product_ids = components.assign_product_ids(rows, picture_ids)
    given = np.array([ALL_SPLITS.index(row.split) if row.split else UNASSIGNED for row in rows])
    if UNASSIGNED not in given:
        return _divide_held_out(rows, given, product_ids, image_hashes)
    is_ambiguous = duplicate_groups.has_several_labels(rows, picture_ids)
    _warn_before_drawing(rows, given == UNASSIGNED, is_ambiguous, params.seed)
    if earlier and earlier.splits:
        kept = _with_earlier_splits(rows, given, picture_ids, image_hashes, earlier)
        with suppress(CzslError):
            return _draw(rows, kept, product_ids, is_ambiguous, image_hashes, params)
        warn("Too little is left of the earlier split to evaluate on, so it is drawn anew.")
    return _draw(rows, given, product_ids, is_ambiguous, image_hashes, params)


def _divide_held_out(
    rows: list[LabelRow],
    given: np.ndarray,
    product_ids: np.ndarray,
    image_hashes: dict[str, ImageHashes],
) -> np.ndarray:
    """Return the `given` splits [N], with val or test divided in two if the other is missing.

    A hash of each product decides which of the two it goes to.
    """
    is_held_out = np.isin(given, (VAL, TEST))
    if len(set(given[is_held_out])) != 1:
        return given
    warn("The data has only one of val and test, so those photos are divided between the two.")
    keys: dict[int, str] = {}
    for row, product in zip(rows, product_ids, strict=True):
        keys[product] = max(keys.get(product, ""), _key(row, image_hashes))
    halves = [VAL + int(fingerprint(keys[product]), 16) % 2 for product in product_ids]
    return np.where(is_held_out, halves, given)


def _with_earlier_splits(
    rows: list[LabelRow],
    given: np.ndarray,
    picture_ids: np.ndarray,
    image_hashes: dict[str, ImageHashes],
    earlier: EarlierDraw,
) -> np.ndarray:
    """Return the `given` splits [N], with the earlier split of each photo that can keep it.

    A photo cannot if it was in train and has been relabelled as an unseen pair, if the user has
    given its product a split, or if most of its product was in another split. A new photo moves no
    others: if it is a copy that would join products of two splits, it is unused.
    """
    product_ids = components.assign_product_ids(rows, picture_ids)
    splits = np.array([earlier.splits.get(image_hashes[r.image].file, UNASSIGNED) for r in rows])
    splits[(splits == TRAIN) & np.array([row.label in earlier.unseen for row in rows])] = UNASSIGNED
    splits[np.isin(product_ids, product_ids[given != UNASSIGNED])] = UNASSIGNED
    is_new = splits == UNASSIGNED

    def counts(ids: np.ndarray) -> np.ndarray:
        """Return [N, 3]: how many of the rows with each row's id had each split."""
        by_id = np.zeros((ids.max() + 1, len(SPLITS)), int)
        np.add.at(by_id, (ids[~is_new], splits[~is_new]), 1)
        return by_id[ids]

    old_pictures = np.where(is_new, -1 - np.arange(len(rows)), picture_ids)
    majority = counts(components.assign_product_ids(rows, old_pictures)).argmax(1)
    splits = np.where(is_new, given, majority)  # from here on, `counts` uses these
    is_copy = np.bincount(picture_ids)[picture_ids] > 1
    joins_splits = np.count_nonzero(counts(product_ids), axis=1) > 1
    return np.where(is_new & is_copy & joins_splits, UNUSED_ID, splits)


def _key(row: LabelRow, image_hashes: dict[str, ImageHashes]) -> str:
    """Return the text that is hashed for a row's random draw. A product takes its rows' largest.

    "name …" sorts after any file hash, so a new shot does not move a group that has a name.
    """
    return f"name {row.group}" if row.group else image_hashes[row.image].file


def _draw(
    rows: list[LabelRow],
    given: np.ndarray,
    product_ids: np.ndarray,
    is_ambiguous: np.ndarray,
    image_hashes: dict[str, ImageHashes],
    params: Splitting,
) -> np.ndarray:
    """Return the `given` splits [N], with one drawn for each row that is UNASSIGNED."""
    is_unassigned = given == UNASSIGNED
    groups = [Group() for _ in range(product_ids.max() + 1)]
    # A product with several pairs goes by the first in this order, whatever the table's is.
    order = [fingerprint(row.group, row.label) if row.group else "" for row in rows]
    for i in sorted(range(len(rows)), key=lambda i: (order[i], rows[i].label)):
        row = rows[i]
        if given[i] == UNUSED_ID:
            continue
        group = groups[product_ids[i]]
        group.key = max(group.key, _key(row, image_hashes))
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
