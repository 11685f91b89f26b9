"""UT-Zappos, MIT-States and C-GQA, brought into the field's layout and checked."""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from czsl.config import paths
from czsl.config.params import Downloads
from czsl.data.labels import field
from czsl.data.listing import Listing
from czsl.data.sources import archives
from czsl.data.sources.archives import Archive
from czsl.data.sources.location import Location
from czsl.data.vocabulary import SPLITS
from czsl.errors import CzslError, bullets, warn


class Counts(NamedTuple):
    attributes: int
    objects: int
    train_pairs: int
    val_pairs: tuple[int, int]  # seen and unseen
    test_pairs: tuple[int, int]
    images: tuple[int, ...]  # in train, val and test


COUNTS = {  # as published
    "ut-zappos": Counts(16, 12, 83, (15, 15), (18, 18), (22_998, 3214, 2914)),
    "mit-states": Counts(115, 245, 1262, (300, 300), (400, 400), (30_338, 10_420, 12_995)),
    "cgqa": Counts(413, 674, 5592, (1252, 1040), (888, 923), (26_920, 7280, 5098)),
}


@dataclass(frozen=True)
class Source:
    archives: dict[str, Archive]  # by the key of their URLs
    terms: str
    list_hashes: tuple[str, ...] = ()  # how the SHA-256 of each split's pair list starts


def _splits(inside: str) -> Archive:
    return Archive("compositional_split_natural.tar.gz", 2_266_497, inside, ".")


SOURCES = {
    "ut-zappos": Source(
        {
            "images": Archive("ut-zap50k-images.zip", 305_323_328, "ut-zap50k-images", "images"),
            "splits": _splits("ut-zap50k"),
        },
        "UT-Zappos50K (Yu and Grauman; split by Purushwalkam et al.) is for non-commercial use.",
        ("f0d134c668661180", "26370ddbe6a0eb49", "435668fa870685f1"),
    ),
    "mit-states": Source(
        {
            "images": Archive(
                "release_dataset.zip", 807_745_643, "release_dataset/images", "images"
            ),
            "splits": _splits("mit-states"),
        },
        "MIT-States (Isola, Lim and Adelson; split by Purushwalkam et al.) holds images from the "
        "web, whose rights stay with their owners. Check its authors' terms before you use it.",
    ),
    "cgqa": Source(
        {"images": Archive("cgqa.zip", 1_516_318_903, "cgqa", ".", or_top="images")},
        "C-GQA (Naeem et al.) is made from GQA, whose terms apply. Check them before you use it.",
        ("b389a853f116f73f", "298d9669a2b38902", "b5203bcc4125458c"),
    ),
}
OLDER_CGQA = (453, 870)


def fetch(name: str, downloads: Downloads) -> Location:
    source, store = SOURCES[name], paths.store()
    store.mkdir(parents=True, exist_ok=True)
    with FileLock(store / f"{name}.lock"):
        if not (terms := store / f"{name}-terms.txt").exists():
            warn(source.terms)
            terms.write_text(source.terms + "\n", encoding="utf-8")
        location = Location(downloads.folder or name, in_store=not downloads.folder)
        if location.in_store and not (store / name).exists():
            partial = store / f".{name}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            for path, archive in _archives(name, downloads).items():
                archives.unpack(path, archive, partial)
            if not (partial / field.METADATA).is_file():
                raise CzslError(
                    f"{path} has no {field.METADATA}. Replace it with the official archive."
                )
            partial.rename(store / name)
    if not (location.folder() / field.METADATA).is_file():
        raise CzslError(
            f"{location.folder()} has no {field.METADATA}, so it is not {name} in the field's "
            "layout. Complete the folder, or use another."
        )
    return location


def _archives(name: str, downloads: Downloads) -> dict[Path, Archive]:
    """Each is tried, so that someone with no network learns of all that they must bring."""
    urls, found, failures = {str(key): urls for key, urls in downloads.urls.items()}, {}, []
    for key, archive in SOURCES[name].archives.items():
        try:
            param = f"datasets.{name}.source.urls.{key}"
            found[archives.fetch(archive, urls.get(key, []), param)] = archive
        except CzslError as error:
            failures.append(str(error))
    if failures:
        raise CzslError("\n".join(failures))
    return found


def read(name: str, folder: Path) -> Listing:
    listing = field.read(folder)
    found, expected = count(listing), COUNTS[name]
    if name == "cgqa" and found[:2] == OLDER_CGQA:
        raise CzslError(
            f"{folder} is the older C-GQA release (453 attributes, 870 objects), whose results "
            "compare with no current table. Remove it and its archive, and get the release with "
            "413 attributes and 674 objects."
        )
    figures = zip(Counts._fields, found, expected, strict=True)
    if wrong := [f"{key}: {own}, not {known}" for key, own, known in figures if own != known]:
        raise CzslError(
            f"{folder} does not have the published counts of {name}:{bullets(wrong)}\n"
            "Get the official release, or use this folder as datasets.custom.source."
        )
    for split, known in zip(SPLITS, SOURCES[name].list_hashes, strict=False):
        path = folder / field.LISTS / f"{split}_pairs.txt"
        if not hashlib.sha256(path.read_bytes()).hexdigest().startswith(known):
            warn(f"{path} has the expected counts, but differs from the known official file.")
    return listing


def count(listing: Listing) -> Counts:
    assert listing.pairs is not None
    train, val, test = (set(listing.pairs[split]) for split in SPLITS)
    a, o = (len({pair[side] for pair in train | val | test}) for side in range(2))
    in_val, in_test = ((len(pairs & train), len(pairs - train)) for pairs in (val, test))
    images = tuple(sum(row.split == split for row in listing.rows) for split in SPLITS)
    return Counts(a, o, len(train), in_val, in_test, images)
