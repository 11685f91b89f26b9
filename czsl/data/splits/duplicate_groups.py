"""This module finds the rows that show the same picture, and so must share a split."""

import re
from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from czsl.data.listing import LabelRow
from czsl.data.photos import near_copies, retouched_copies
from czsl.data.photos.inspection import ImageHashes
from czsl.data.splits.components import connected_components
from czsl.errors import bullets, pluralize, warn

# What labelling tools and web sites add to the name of a photo that they have turned or cropped.
AUGMENTATIONS = (
    "aug(mented)?|rot(ated?)?|[hv]?flip(ped)?|mirror(ed)?|crop(ped)?|zoom(ed)?|bright(er|ness)?|"
    "contrast|blur(red)?|nois[ey]|resized?|scaled|thumb(nail)?|edit(ed)?|copy"
)
# The end of a file name. Its first group is what marks an edited copy, if anything does.
NAME_ENDING = re.compile(
    rf"(_[a-z]{{3,4}}\.rf\.[0-9a-f]{{32}}|(-\d+x\d+|[-_ ]+({AUGMENTATIONS})[-_ ]?\d*)+)?\.\w+$",
    re.I,
)
# A picture is a placeholder if it has this many labels, or half as many on this many products.
PLACEHOLDER_LABELS = 6
PLACEHOLDER_PRODUCTS = 8
PLACEHOLDER_ADVICE = "{image}, in {rows:,} rows with {labels:,} labels"


def assign_picture_ids(
    rows: list[LabelRow], image_hashes: list[ImageHashes], retouched: bool = True
) -> np.ndarray:
    """Return [N]: an id shared by the rows that show copies or near-copies of one picture.

    With `retouched`, cropped and retouched copies are sought too, among the rows of each label.
    """
    pixel_hashes = [hashes.pixel_hash for hashes in image_hashes]
    distinct_rows = list({pixel_hash: i for i, pixel_hash in enumerate(pixel_hashes)}.values())
    near_pairs = near_copies.find([image_hashes[i].sketch for i in distinct_rows])
    links = [np.array(distinct_rows)[near_pairs]]
    rows_by_label = defaultdict(list)
    # In the order of the hashes, so that neither the names nor the table's order decide a tie.
    for index in sorted(distinct_rows, key=pixel_hashes.__getitem__) if retouched else ():
        rows_by_label[rows[index].label].append(index)
    for indices in rows_by_label.values():
        copies = retouched_copies.find([image_hashes[i].sketch for i in indices])
        links.append(np.array(indices)[copies])
    keys = pixel_hashes, _original_photo_keys(rows)
    return connected_components(len(rows), *keys, links=np.concatenate(links))


def _original_photo_keys(rows: list[LabelRow]) -> list[Hashable]:
    """Return a key for each row that a photo shares with its edited copies, judged by file name.

    For example, `a.jpg` and `a_rot90.jpg` share a key if they have the same label. A key is
    replaced by None unless one of its files is named as an edited copy, because unrelated photos
    can share a name, as `1.jpg` and `1.png` do.
    """
    keys: list[Hashable] = []
    keys_with_copies = set()
    for row in rows:
        ending = NAME_ENDING.search(row.image)
        name = row.image[: ending.start()] if ending else row.image
        if ending and ".rf." in ending[0]:  # Roboflow spreads the copies over the splits' folders
            name = name.rpartition("/")[2]
        key = (name, *row.label)
        keys.append(key)
        if ending and ending[1]:
            keys_with_copies.add(key)
    return [key if key in keys_with_copies else None for key in keys]


def find_placeholders(rows: list[LabelRow], picture_ids: np.ndarray) -> np.ndarray:
    """Return [N]: whether each row shows a placeholder, and warn about those that do.

    A placeholder is a picture that a shop shows for any product whose photo is missing. It is
    recognised by appearing with many different labels. Rows with equal `picture_ids` show the same
    picture.
    """
    rows_by_picture = defaultdict(list)
    for index in np.flatnonzero(np.bincount(picture_ids)[picture_ids] >= 3):
        rows_by_picture[picture_ids[index]].append(rows[index])
    descriptions = {}
    for picture_id, picture_rows in rows_by_picture.items():
        labels = {row.label for row in picture_rows}
        products = {row.group or row.image for row in picture_rows}
        has_many_products = len(products) >= PLACEHOLDER_PRODUCTS
        if len(labels) >= (PLACEHOLDER_LABELS // 2 if has_many_products else PLACEHOLDER_LABELS):
            descriptions[picture_id] = PLACEHOLDER_ADVICE.format(
                image=min(picture_rows).image, rows=len(picture_rows), labels=len(labels)
            )
    if descriptions:
        warn(
            "Left out as a placeholder for a missing photo: "
            f"{pluralize(len(descriptions), 'picture')}.{bullets(descriptions.values())}"
        )
    return np.isin(picture_ids, list(descriptions))


def has_several_labels(rows: list[LabelRow], picture_ids: np.ndarray) -> np.ndarray:
    """Return [N]: whether each row's picture also appears with another (attribute, object) label.

    Rows with equal `picture_ids` [N] show copies or near-copies of one picture.
    """
    labels = (row.label for row in rows)
    labelled_pictures = set(zip(picture_ids.tolist(), labels, strict=True))
    label_counts = np.bincount([picture_id for picture_id, _ in labelled_pictures])
    return label_counts[picture_ids] > 1
