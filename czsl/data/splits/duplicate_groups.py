"""Which rows show the same picture or the same product, and so must share a split."""

import re
from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from czsl.data.listing import LabelRow
from czsl.data.photos import near_copies
from czsl.data.photos.inspection import Content
from czsl.data.splits.components import joined
from czsl.errors import bullets, pluralize, warn

# What labelling tools and web sites add to the name of a photo that they have turned or cropped.
CHANGES = (
    "aug(mented)?|rot(ated?)?|[hv]?flip(ped)?|mirror(ed)?|crop(ped)?|zoom(ed)?|bright(er|ness)?|"
    "contrast|blur(red)?|nois[ey]|resized?|scaled|thumb(nail)?|edit(ed)?|copy"
)
DERIVED = re.compile(
    rf"(_[a-z]{{3,4}}\.rf\.[0-9a-f]{{32}}|(-\d+x\d+|[-_ ]+({CHANGES})[-_ ]?\d*)+)?\.\w+$", re.I
)
# A picture is a placeholder from so many labels on, or from half as many on so many products.
MANY_LABELS, MANY_PRODUCTS = 6, 8


def pictures(rows: list[LabelRow], contents: list[Content]) -> np.ndarray:
    """[N]: a number shared by the copies and near-copies of one picture."""
    distinct = list({content.pixels: i for i, content in enumerate(contents)}.values())
    links = np.array(distinct)[near_copies.find([contents[i].sketch for i in distinct])]
    return joined(
        len(rows), (content.pixels for content in contents), _originals(rows), links=links
    )


def _originals(rows: list[LabelRow]) -> list[Hashable]:
    """By its name, the photo that each was made from. Unrelated photos share names like `1`."""
    keys: list[Hashable] = []
    derived = set()
    for row in rows:
        end = DERIVED.search(row.image)
        name = row.image[: end.start()] if end else row.image
        if end and ".rf." in end[0]:  # Roboflow spreads the copies over the splits' folders
            name = name.rpartition("/")[2]
        keys.append((name, *row.label))
        if end and end[1]:
            derived.add(keys[-1])
    return [key if key in derived else None for key in keys]


def placeholders(rows: list[LabelRow], pictures: np.ndarray) -> np.ndarray:
    """[N]: whether a row's picture is a placeholder, which a shop shows for any product."""
    members, named = defaultdict(list), {}
    for index in np.flatnonzero(np.bincount(pictures)[pictures] >= 3):
        members[pictures[index]].append(rows[index])
    for picture, own in members.items():
        labels, owners = {row.label for row in own}, {row.group or row.image for row in own}
        if len(labels) >= (MANY_LABELS // 2 if len(owners) >= MANY_PRODUCTS else MANY_LABELS):
            named[picture] = f"{min(own).image}, in {len(own):,} rows with {len(labels):,} labels"
    if named:
        warn(
            f"Left out as a placeholder for a missing photo: {pluralize(len(named), 'picture')}."
            f"{bullets(named.values())}"
        )
    return np.isin(pictures, list(named))


def with_several_labels(rows: list[LabelRow], pictures: np.ndarray) -> np.ndarray:
    """[N]: whether a row's picture has another label too."""
    labelled = {(picture, row.label) for picture, row in zip(pictures.tolist(), rows, strict=True)}
    return np.bincount([picture for picture, _ in labelled])[pictures] > 1
