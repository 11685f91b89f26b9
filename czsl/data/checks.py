"""This module checks a listing of labelled images and builds the manifest from it.

It holds every check of the data that needs no model.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from czsl.config.params import Splitting
from czsl.data.listing import ALL_SPLITS, UNUSED, LabelRow, Listing
from czsl.data.manifest import Manifest, ManifestSplit
from czsl.data.photos import inspection
from czsl.data.splits import assignment, duplicate_groups
from czsl.data.splits.components import connected_components
from czsl.data.splits.drawn_splits import EarlierDraw
from czsl.data.tags import UNKNOWN, Tag
from czsl.data.vocabulary import SPLITS, Vocabulary, identity, words
from czsl.errors import CzslError, bullets, pluralize, warn

MAX_PRIMITIVES = 10_000
MAX_PAIRS = 2_000_000
MIN_TAGGED_PHOTOS = 10

SMALL_TRAIN_ADVICE = "train has fewer than two images"
NO_SEEN_ADVICE = "{split} has no seen images: none shows a pair that is in training"
NO_UNSEEN_ADVICE = "{split} has no unseen images: none shows a pair that training lacks"


def build_manifest(
    dataset: str,
    folder: Path,
    listing: Listing,
    params: Splitting,
    official: bool = False,
    memo: dict[str, bytes] | None = None,
    earlier: EarlierDraw | None = None,
) -> Manifest:
    """Check a data set's labelled images, and return them encoded and divided into splits.

    The result, the manifest, has the class names and each split's image paths, hashes and label
    indices. Rows of `listing` with no split are given one, which is that of the `earlier` draw
    where possible. Raise if the data cannot be used, as when one picture is in several splits.

    With `official`, a benchmark's split is kept as published, with its spellings and the images
    that it repeats. `memo` caches the images' hashes between runs, and is updated in place.
    """
    if not listing.rows:
        raise CzslError(
            f"{folder} lists no labelled images. `czsl review` helps you to label some: "
            "at least two products of each pair, for two attributes and two objects."
        )
    _check_vocabulary_size(listing)
    image_hashes = inspection.inspect_images(folder, listing.rows, params.skip_unreadable, memo)
    rows = sorted(row for row in listing.rows if row.image in image_hashes)
    skipped = listing.skipped + len(listing.rows) - len(rows)
    picture_ids = duplicate_groups.assign_picture_ids(
        rows, [image_hashes[row.image] for row in rows], retouched=dataset == "custom"
    )
    if not official:
        is_placeholder = duplicate_groups.find_placeholders(rows, picture_ids)
        rows = list(itertools.compress(rows, ~is_placeholder))
        picture_ids = picture_ids[~is_placeholder]
        skipped += int(is_placeholder.sum())
        if not rows:
            raise CzslError(f"{folder} has no photos but placeholders.")
        unique_rows = _deduplicate_rows(rows)
        rows = list(unique_rows.values())
        picture_ids = picture_ids[list(unique_rows)]

    row_pairs = [(row.attribute, row.object) for row in rows]
    listed_pairs = [pair for pairs in (listing.pairs or {}).values() for pair in pairs]
    all_pairs = row_pairs + listed_pairs
    attributes, attribute_index = _index_names([a for a, _ in all_pairs], merge=not official)
    objects, object_index = _index_names([o for _, o in all_pairs], merge=not official)

    def encode_pairs(name_pairs: Iterable[tuple[str, str]]) -> np.ndarray:
        """Return [P, 2]: the attribute index and the object index of each pair of names."""
        indices = [(attribute_index[a], object_index[o]) for a, o in name_pairs]
        return np.array(indices, dtype=np.int64).reshape(-1, 2)

    labels = encode_pairs(row_pairs)
    split_ids = assignment.assign_splits(rows, picture_ids, image_hashes, params, earlier)

    pixel_hashes = [image_hashes[row.image].pixel_hash for row in rows]
    leaked_pictures = _describe_leaks(rows, split_ids, pixel_hashes)
    if leaked_pictures and not official:
        raise CzslError(
            "The same picture is in more than one split, which would inflate the results. "
            f"Keep each in one:{bullets(leaked_pictures)}"
        )
    leaked_groups = _describe_leaks(rows, split_ids, [row.group for row in rows])
    if leaked_groups and listing.has_inferred_groups:
        warn(
            "The data's own split has photos of what seems to be one product on both sides, which "
            f"flatters the results:{bullets(leaked_groups)}"
        )
    elif leaked_groups:
        raise CzslError(
            f"These groups are in more than one split. Keep each in one:{bullets(leaked_groups)}"
        )

    splits = {}
    split_pairs = {}
    for split_id, name in enumerate(ALL_SPLITS):
        members = np.flatnonzero(split_ids == split_id)
        images = [rows[i].image for i in members]
        if images or name != UNUSED:
            splits[name] = ManifestSplit(
                images=images,
                hashes=[image_hashes[image].file for image in images],
                labels=labels[members],
                groups=[rows[i].group for i in members],
                pictures=picture_ids[members].tolist(),
            )
        if name != UNUSED:
            listed = encode_pairs(listing.pairs[name] if listing.pairs else [])
            split_pairs[name] = np.unique(np.concatenate([labels[members], listed]), axis=0)
    vocabulary = Vocabulary(attributes, objects, split_pairs)
    rows_by_split = [rows[i] for i in np.argsort(split_ids, kind="stable")]
    tags = {}
    for i, column in enumerate(listing.tags):
        try:
            tags[column] = _build_tag(column, [row.tags[i] for row in rows_by_split], len(objects))
        except CzslError as error:
            if column not in listing.optional_tags:
                raise
            warn(f"The column {column!r} of reviewed.csv is not learned. {error}")
    manifest = Manifest(dataset, vocabulary, splits, skipped, len(leaked_pictures), tags=tags)
    manifest = replace(manifest, random_sample=listing.random_sample)
    _check_splits(manifest, needs_unseen=params.unseen > 0)
    _warn_about_leaks(manifest)
    _warn_about_untrained_labels(manifest)
    return manifest


def _warn_about_leaks(manifest: Manifest) -> None:
    """Warn if a picture, or a near-copy of one, is in more than one split."""
    if manifest.repeated:
        warn(
            f"{manifest.repeated:,} pictures are in more than one split. "
            "The official split is kept."
        )
        return
    near_copy_count = manifest.near_copies_across_splits()
    if near_copy_count:
        warn(
            f"The data's own split has near-copies of {pluralize(near_copy_count, 'picture')} on "
            "both sides, which flatters the results. They record this count, and `czsl audit` "
            "lists the photos."
        )


def _warn_about_untrained_labels(manifest: Manifest) -> None:
    """Warn about the attributes and objects that no training image shows.

    Also warn about (attribute, object) pairs that are listed for training but have no image there.
    """
    vocabulary = manifest.vocabulary
    without_images = np.setdiff1d(
        vocabulary.index(vocabulary.seen), vocabulary.index(manifest.splits["train"].labels)
    )
    if len(without_images):
        names = (" ".join(vocabulary.names(pair)) for pair in vocabulary.pairs_at(without_images))
        warn(
            "These pairs are listed for training and so count as seen, but no training image shows "
            f"them:{bullets(names)}"
        )
    untrained = manifest.untrained()
    if untrained:
        warn(f"No training image shows these, so only names describe them: {', '.join(untrained)}")


def _check_vocabulary_size(listing: Listing) -> None:
    """Raise if a data set's labels have too many attributes, objects or combinations of the two.

    The limits are MAX_PRIMITIVES of either, and MAX_PAIRS for attributes times objects.
    """
    attribute_count = len(set(map(identity, {row.attribute for row in listing.rows})))
    object_count = len(set(map(identity, {row.object for row in listing.rows})))
    pair_count = attribute_count * object_count
    if max(attribute_count, object_count) > MAX_PRIMITIVES or pair_count > MAX_PAIRS:
        raise CzslError(
            f"{attribute_count:,} attributes × {object_count:,} objects is past the limit of "
            f"{MAX_PRIMITIVES:,} of either and {MAX_PAIRS:,} pairs. Is a column of identifiers "
            "taken for labels?"
        )


def _deduplicate_rows(rows: list[LabelRow]) -> dict[int, LabelRow]:
    """Drop rows that repeat an image, label and split, and return the rest by index in `rows`.

    A row with no split also repeats one that has a split. If the same labelled image is listed
    under several groups (item ids), as for the sizes of one shoe, those groups get one name, so
    that their photos still stay in one split.
    """
    index_of = {(row.image, row.label, row.split): i for i, row in enumerate(rows)}
    for image, label, split in list(index_of):
        if split:  # the same row without a split is a duplicate too
            index_of.pop((image, label, ""), None)
    if len(index_of) == len(rows):
        return dict(enumerate(rows))
    warn(f"{len(rows) - len(index_of):,} rows repeat another, and count once.")
    groups = [row.group for row in rows]
    labelled_images = [(row.image, row.label) for row in rows]
    component_ids = connected_components(len(rows), groups, labelled_images).tolist()
    # Each component takes the name that sorts last, which is empty only if all are.
    group_names = dict(sorted(zip(component_ids, groups, strict=True)))
    return {i: rows[i]._replace(group=group_names[component_ids[i]]) for i in index_of.values()}


def _index_names(names: list[str], merge: bool) -> tuple[list[str], dict[str, int]]:
    """Return the sorted class names, and the class index of every spelling in `names`.

    With `merge`, spellings such as `Red` and `red` are one class. It is named by the commonest of
    them, with plain characters preferred to the likes of full-width ones.
    """
    counts = Counter(names)
    spellings_by_key = defaultdict(list)
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        if not identity(name):
            raise CzslError(f"The label {name!r} has no word in it. Rename it.")
        spellings_by_key[identity(name) if merge else name].append(name)
    class_names = []
    class_index = {}
    for index, key in enumerate(sorted(spellings_by_key)):
        spellings = spellings_by_key[key]
        class_index.update(dict.fromkeys(spellings, index))
        # Some tokenizers do not read a full-width spelling as a word, so a plain one is preferred.
        preferred = min(spellings, key=lambda name: words(name) != identity(name))
        class_names.append(" ".join(preferred.split()))
    return class_names, class_index


def _build_tag(column: str, cells: list[str], object_count: int) -> Tag:
    """Return the class names and each image's class index for an extra label column, like gender.

    `cells` has each image's label, and an empty one gets the index UNKNOWN. Raise if the column has
    too few labels, fewer than two classes, or too many classes to learn.
    """
    filled = [cell for cell in cells if cell]
    names, class_index = _index_names(filled, merge=True)
    if len(filled) < MIN_TAGGED_PHOTOS or len(names) < 2:
        raise CzslError(
            f"The tag {column!r} has {pluralize(len(names), 'name')} in {len(filled):,} of the "
            f"rows, and needs two names in {MIN_TAGGED_PHOTOS}. "
            f"Label {max(1, MIN_TAGGED_PHOTOS - len(filled))} "
            f"more{', with a second name' if len(names) < 2 else ''}, or take it out of the tags."
        )
    if len(names) > max(2, len(filled) // 2) or len(names) * object_count > MAX_PAIRS:
        raise CzslError(
            f"The tag {column!r} has {len(names):,} names on {len(filled):,} photos, which is too "
            "many to learn. Is it a column of identifiers or descriptions?"
        )
    return Tag(names, np.array([class_index.get(cell, UNKNOWN) for cell in cells]))


def _describe_leaks(
    rows: list[LabelRow], split_ids: np.ndarray, keys: list[str] | list[bytes]
) -> list[str]:
    """Return a line of text for each picture or item that occurs in more than one split.

    `keys` identifies it for each row, by a pixel hash or a group name. A line names two of its
    images and their splits. Empty keys, and rows outside train, val and test, are ignored.
    """
    first_row: dict[object, int] = {}
    lines = {}
    for index, key in enumerate(keys):
        if not key or ALL_SPLITS[split_ids[index]] == UNUSED:
            continue
        first = first_row.setdefault(key, index)
        if split_ids[first] != split_ids[index]:
            images = (f"{rows[i].image} ({SPLITS[split_ids[i]]})" for i in (first, index))
            lines[key] = " and ".join(images)
    return list(lines.values())


def _check_splits(manifest: Manifest, needs_unseen: bool) -> None:
    """Raise unless train has at least two images, and val and test can both be evaluated.

    Each needs an image whose (attribute, object) pair is in training. With `needs_unseen`, each
    also needs an image whose pair is not, unless neither has one.
    """
    if needs_unseen and all(manifest.is_seen(name).all() for name in SPLITS[1:]):
        warn(
            "The data's own split holds out no whole pair, so there are no figures on unseen pairs."
        )
        needs_unseen = False
    problems = []
    if len(manifest.splits["train"].images) < 2:
        problems.append(SMALL_TRAIN_ADVICE)
    for name in SPLITS[1:]:
        is_seen = manifest.is_seen(name)
        if not is_seen.any():
            problems.append(NO_SEEN_ADVICE.format(split=name))
        if is_seen.all() and needs_unseen:
            problems.append(NO_UNSEEN_ADVICE.format(split=name))
    if problems:
        raise CzslError(
            f"The split cannot be evaluated:{bullets(problems)}\n"
            "Mend it, or remove it (the split column or folders) to have one generated. If you "
            "need no figures on unseen pairs, set datasets.custom.split.unseen to 0."
        )
