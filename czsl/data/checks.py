"""From a listing to a manifest: every check that needs no model."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from czsl.config.params import Splitting
from czsl.data.listing import UNUSED, LabelRow, Listing
from czsl.data.manifest import Manifest, ManifestSplit
from czsl.data.photos import inspection
from czsl.data.splits import drawing, duplicate_groups
from czsl.data.splits.components import joined
from czsl.data.splits.drawing import PLACES
from czsl.data.tags import UNKNOWN, Tag
from czsl.data.vocabulary import SPLITS, Vocabulary, identity, words
from czsl.errors import CzslError, bullets, pluralize, warn

MAX_PRIMITIVES = 10_000
MAX_PAIRS = 2_000_000
LEAST_TAGGED = 10  # photos


def build(
    dataset: str,
    folder: Path,
    listing: Listing,
    params: Splitting,
    official: bool = False,
    memo: dict[str, bytes] | None = None,
) -> Manifest:
    """An `official` split is kept as published: its spellings, and images that it repeats."""
    if not listing.rows:
        raise CzslError(
            f"{folder} lists no labelled images. `czsl review` helps you to label some: "
            "at least two products of each pair, for two attributes and two objects."
        )
    _check_size(listing)
    contents = inspection.of_images(folder, listing.rows, params.skip_unreadable, memo)
    rows = sorted(row for row in listing.rows if row.image in contents)
    skipped = listing.skipped + len(listing.rows) - len(rows)
    pictures = duplicate_groups.pictures(rows, [contents[row.image] for row in rows])
    if not official:
        real = ~duplicate_groups.placeholders(rows, pictures)
        rows, pictures = list(itertools.compress(rows, real)), pictures[real]
        skipped += int((~real).sum())
        if not rows:
            raise CzslError(f"{folder} has no photos but placeholders.")
        unique = _without_repeats(rows)
        rows, pictures = list(unique.values()), pictures[list(unique)]
    listed = [pair for pairs in (listing.pairs or {}).values() for pair in pairs]
    pairs = [(row.attribute, row.object) for row in rows] + listed
    attributes, attribute_index = _primitives([a for a, _ in pairs], merge=not official)
    objects, object_index = _primitives([o for _, o in pairs], merge=not official)

    def indices(named: Iterable[tuple[str, str]]) -> np.ndarray:
        found = [(attribute_index[a], object_index[o]) for a, o in named]
        return np.array(found, dtype=np.int64).reshape(-1, 2)

    labels = indices(pairs[: len(rows)])
    if all(row.split for row in rows):
        assigned = np.array([PLACES.index(row.split) for row in rows])
    else:
        assigned = drawing.draw(rows, listing.rows, pictures, contents, params)

    repeated = _divided(rows, assigned, [contents[row.image].pixels for row in rows])
    if repeated and not official:
        raise CzslError(
            "The same picture is in more than one split, which would inflate the results. "
            f"Keep each in one:{bullets(repeated)}"
        )
    if divided := _divided(rows, assigned, [row.group for row in rows]):
        raise CzslError(
            f"These groups are in more than one split. Keep each in one:{bullets(divided)}"
        )

    splits, split_pairs = {}, {}
    for index, name in enumerate(PLACES):
        chosen = np.flatnonzero(assigned == index)
        paths = [rows[i].image for i in chosen]
        hashes, groups = [contents[path].file for path in paths], [rows[i].group for i in chosen]
        if paths or name != UNUSED:
            splits[name] = ManifestSplit(
                paths, hashes, labels[chosen], groups, pictures[chosen].tolist()
            )
        if name != UNUSED:
            also = indices(listing.pairs[name] if listing.pairs else [])
            split_pairs[name] = np.unique(np.concatenate([labels[chosen], also]), axis=0)
    vocabulary = Vocabulary(attributes, objects, split_pairs)
    in_order = [rows[i].tags for i in np.argsort(assigned, kind="stable")]
    tags = {
        name: _tag(name, [own[i] for own in in_order], len(objects))
        for i, name in enumerate(listing.tags)
    }
    manifest = Manifest(dataset, vocabulary, splits, skipped, len(repeated), tags=tags)
    _check_splits(manifest, params.unseen > 0)
    if repeated:
        warn(f"{len(repeated):,} pictures are in more than one split. The official split is kept.")
    elif across := manifest.near_copies_across_splits():
        warn(
            f"The data's own split has near-copies of {pluralize(across, 'picture')} on both "
            "sides, "
            "which flatters the results. They record this count, and `czsl audit` lists the photos."
        )
    empty = np.setdiff1d(
        vocabulary.index(vocabulary.seen), vocabulary.index(splits["train"].labels)
    )
    if len(empty):
        lacking = (" ".join(vocabulary.names(pair)) for pair in vocabulary.pairs_at(empty))
        warn(
            "These pairs are listed for training and so count as seen, but no training image shows "
            f"them:{bullets(lacking)}"
        )
    if untrained := manifest.untrained():
        warn(f"No training image shows these, so only names describe them: {', '.join(untrained)}")
    return manifest


def _check_size(listing: Listing) -> None:
    a = len(set(map(identity, {row.attribute for row in listing.rows})))
    o = len(set(map(identity, {row.object for row in listing.rows})))
    if max(a, o) > MAX_PRIMITIVES or a * o > MAX_PAIRS:
        raise CzslError(
            f"{a:,} attributes × {o:,} objects is past the limit of {MAX_PRIMITIVES:,} of either "
            f"and {MAX_PAIRS:,} pairs. Is a column of identifiers taken for labels?"
        )


def _without_repeats(rows: list[LabelRow]) -> dict[int, LabelRow]:
    """By their places. Groups that share a row, as a product's sizes do, get one name."""
    unique = {(row.image, *row.label, row.split): i for i, row in enumerate(rows)}
    for key in [key for key in unique if key[3]]:  # a row with a split repeats one without
        unique.pop((*key[:3], ""), None)
    if len(unique) == len(rows):
        return dict(enumerate(rows))
    warn(f"{len(rows) - len(unique):,} rows repeat another, and count once.")
    linked = joined(len(rows), (r.group for r in rows), ((r.image, r.label) for r in rows)).tolist()
    names = dict(sorted(zip(linked, (row.group for row in rows), strict=True)))
    return {i: rows[i]._replace(group=names[linked[i]]) for i in unique.values()}


def _primitives(names: list[str], merge: bool) -> tuple[list[str], dict[str, int]]:
    """Sorted names, and each spelling's index. The commonest spelling of a prompt names it."""
    spellings = defaultdict(list)
    for name, _ in sorted(Counter(names).items(), key=lambda item: (-item[1], item[0])):
        if not identity(name):
            raise CzslError(f"The label {name!r} has no word in it. Rename it.")
        spellings[identity(name) if merge else name].append(name)
    ordered = [spellings[key] for key in sorted(spellings)]
    index = {name: i for i, same in enumerate(ordered) for name in same}
    # A full-width spelling is no word to some tokenizers, so a plain one goes first.
    shown = [min(same, key=lambda name: words(name) != identity(name)) for same in ordered]
    return [" ".join(name.split()) for name in shown], index


def _tag(column: str, cells: list[str], objects: int) -> Tag:
    names, index = _primitives(filled := [cell for cell in cells if cell], merge=True)
    if len(filled) < LEAST_TAGGED or len(names) < 2:
        raise CzslError(
            f"The tag {column!r} has {pluralize(len(names), 'name')} in {len(filled):,} of the "
            "rows, "
            f"and needs two names in {LEAST_TAGGED}. Label {max(1, LEAST_TAGGED - len(filled))} "
            f"more{', with a second name' * (len(names) < 2)}, or take it out of the tags."
        )
    if len(names) > max(2, len(filled) // 2) or len(names) * objects > MAX_PAIRS:
        raise CzslError(
            f"The tag {column!r} has {len(names):,} names on {len(filled):,} photos, which is too "
            "many to learn. Is it a column of identifiers or descriptions?"
        )
    return Tag(names, np.array([index.get(cell, UNKNOWN) for cell in cells]))


def _divided(
    rows: list[LabelRow], assigned: np.ndarray, keys: list[str] | list[bytes]
) -> list[str]:
    """A line for each key whose rows are in several splits."""
    first: dict[object, int] = {}
    lines = {}
    for i, key in enumerate(keys):
        if not key or PLACES[assigned[i]] == UNUSED:
            continue
        if assigned[j := first.setdefault(key, i)] != assigned[i]:
            lines[key] = " and ".join(f"{rows[k].image} ({SPLITS[assigned[k]]})" for k in (j, i))
    return list(lines.values())


def _check_splits(manifest: Manifest, needs_unseen: bool) -> None:
    lacks = ["train has fewer than two images"] if len(manifest.splits["train"].images) < 2 else []
    for name in SPLITS[1:]:
        seen = manifest.is_seen(name)
        if not seen.any():
            lacks.append(f"{name} has no seen images: none shows a pair that is in training")
        if seen.all() and needs_unseen:
            lacks.append(f"{name} has no unseen images: none shows a pair that training lacks")
    if lacks:
        raise CzslError(
            f"The split cannot be evaluated:{bullets(lacks)}\n"
            "Mend it, or remove it (the split column or folders) to have one generated. If you "
            "need no figures on unseen pairs, set datasets.custom.split.unseen to 0."
        )
