"""From a listing to a manifest: every check that needs no model."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from czsl.datasets import inspection, splitting, stable_split
from czsl.datasets.listing import Listing, Row
from czsl.datasets.manifest import Manifest, Split
from czsl.datasets.stable_split import FREE
from czsl.errors import CzslError, bullets, warn
from czsl.params import Splitting
from czsl.vocabulary import SPLITS, Vocabulary, identity, words

MAX_PRIMITIVES = 10_000
MAX_PAIRS = 2_000_000


def build(
    dataset: str, folder: Path, listing: Listing, params: Splitting, official: bool = False
) -> Manifest:
    """An `official` split is kept as published: its spellings, and images that it repeats."""
    if not listing.rows:
        raise CzslError(f"{folder} lists no labelled images.")
    _check_size(listing)
    contents = inspection.of_images(folder, listing.rows, params.skip_unreadable)
    rows = sorted(row for row in listing.rows if row.image in contents)
    skipped = listing.skipped + len(listing.rows) - len(rows)
    if not official:
        rows = _without_repeats(rows)
    listed = [pair for pairs in (listing.pairs or {}).values() for pair in pairs]
    pairs = [(row.attribute, row.object) for row in rows] + listed
    attributes, attribute_index = _primitives([a for a, _ in pairs], merge=not official)
    objects, object_index = _primitives([o for _, o in pairs], merge=not official)

    def indices(named: Iterable[tuple[str, str]]) -> np.ndarray:
        found = [(attribute_index[a], object_index[o]) for a, o in named]
        return np.array(found, dtype=np.int64).reshape(-1, 2)

    labels = indices(pairs[: len(rows)])
    pictures = [contents[row.image].pixels for row in rows]
    if all(row.split for row in rows):
        assigned = np.array([SPLITS.index(row.split) for row in rows])
    else:
        assigned = _draw(rows, labels, contents, params)

    repeated = _divided(rows, assigned, pictures)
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
    for index, name in enumerate(SPLITS):
        chosen = np.flatnonzero(assigned == index)
        paths = [rows[i].image for i in chosen]
        hashes, groups = [contents[path].file for path in paths], [rows[i].group for i in chosen]
        splits[name] = Split(paths, hashes, labels[chosen], groups if any(groups) else None)
        also = indices(listing.pairs[name] if listing.pairs else [])
        split_pairs[name] = np.unique(np.concatenate([labels[chosen], also]), axis=0)
    vocabulary = Vocabulary(attributes, objects, split_pairs)
    manifest = Manifest(dataset, vocabulary, splits, skipped, len(repeated))
    _check_splits(manifest)
    if repeated:
        warn(f"{len(repeated):,} pictures are in more than one split. The official split is kept.")
    empty = np.setdiff1d(
        vocabulary.index(vocabulary.seen), vocabulary.index(splits["train"].labels)
    )
    if len(empty):
        named = (" ".join(vocabulary.names(pair)) for pair in vocabulary.pairs_at(empty))
        warn(
            "These pairs are listed for training and so count as seen, but no training image shows "
            f"them:{bullets(named, 20)}"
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


def _without_repeats(rows: list[Row]) -> list[Row]:
    unique = {
        (row.image, identity(row.attribute), identity(row.object), row.split): row for row in rows
    }
    for key in [key for key in unique if key[3]]:  # a row with a split repeats one without
        unique.pop((*key[:3], ""), None)
    if len(unique) < len(rows):
        warn(f"{len(rows) - len(unique):,} rows repeat another, and count once.")
    labels = Counter(image for image, *_ in {key[:3] for key in unique})
    if several := sorted(image for image, count in labels.items() if count > 1):
        warn(f"These images have several labels, and count once for each:{bullets(several, 20)}")
    return list(unique.values())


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


def _draw(
    rows: list[Row], labels: np.ndarray, contents: dict[str, inspection.Content], params: Splitting
) -> np.ndarray:
    """[N]: each row's split, as an index into SPLITS. A row that has one keeps it."""
    group_of = linked(rows, [contents[row.image].pixels for row in rows])
    for name, count in Counter(row.group for row in rows if row.group).most_common(1):
        if count > max(20, len(rows) // 10):
            warn(
                f"The group {name!r} has {count:,} of the {len(rows):,} photos, which all go to "
                "one split. If it only stands for no group, leave those cells empty."
            )
    given = np.array([SPLITS.index(row.split) if row.split else FREE for row in rows])
    free = int((given == FREE).sum())
    if free == len(rows):
        warn(f"The data has no split of its own, so one is generated from the seed {params.seed}.")
        if params.rule == "random":
            return splitting.generate(labels, group_of, params)
    else:
        warn(f"{free:,} of the {len(rows):,} rows have no split, so theirs is drawn.")
    groups = [stable_split.Group() for _ in range(group_of.max() + 1)]
    for row, index, split in zip(rows, group_of.tolist(), given.tolist(), strict=True):
        group = groups[index]
        # A group's name outranks its files, so that a new shot leaves it where it is.
        group.key = max(group.key, f"name {row.group}" if row.group else contents[row.image].file)
        group.given = max(group.given, split)
        group.pairs[identity(row.attribute), identity(row.object)] += 1
    return np.where(given == FREE, stable_split.generate(groups, params)[group_of], given)


def linked(rows: list[Row], pictures: list[bytes] | list[str]) -> np.ndarray:
    """[N]: a number shared by rows that have a group or a picture in common."""
    first: dict[object, int] = {}
    links = [
        (i, first.setdefault(key, i))
        for i, row in enumerate(rows)
        for key in (pictures[i], row.group)
        if key
    ]
    graph = coo_array((np.ones(len(links)), tuple(np.array(links).T)), (len(rows), len(rows)))
    return connected_components(graph, directed=False)[1]


def _divided(rows: list[Row], assigned: np.ndarray, keys: list[str] | list[bytes]) -> list[str]:
    """A line for each key whose rows are in several splits."""
    first: dict[object, int] = {}
    lines = {}
    for i, key in enumerate(keys):
        if key and assigned[j := first.setdefault(key, i)] != assigned[i]:
            lines[key] = " and ".join(f"{rows[k].image} ({SPLITS[assigned[k]]})" for k in (j, i))
    return list(lines.values())


def _check_splits(manifest: Manifest) -> None:
    lacks = ["train has fewer than two images"] if len(manifest.splits["train"].images) < 2 else []
    for name in SPLITS[1:]:
        seen = manifest.is_seen(name)
        if not seen.any():
            lacks.append(f"{name} has no seen images: none shows a pair that is in training")
        if seen.all():
            lacks.append(f"{name} has no unseen images: none shows a pair that training lacks")
    if lacks:
        raise CzslError(
            f"The split cannot be evaluated:{bullets(lacks)}\n"
            "Mend it, or remove it (the split column or folders) to have one generated."
        )
