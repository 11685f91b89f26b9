"""This module downloads UT-Zappos, MIT-States and C-GQA, and checks their published counts."""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from czsl.config import paths
from czsl.config.params import BenchmarkDownloads
from czsl.data.labels import benchmark_layout
from czsl.data.listing import Listing
from czsl.data.sources import archives
from czsl.data.sources.archives import Archive
from czsl.data.sources.location import Location
from czsl.data.vocabulary import SPLITS
from czsl.errors import CzslError, bullets, warn


class Counts(NamedTuple):
    """These are the sizes of a benchmark, as papers report them."""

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
class BenchmarkSource:
    """This lists a benchmark's archives, its terms of use and the hashes of its pair lists."""

    archives: dict[str, Archive]  # by the key under which params.yaml lists their URLs
    terms: str
    list_hashes: tuple[str, ...] = ()  # how the SHA-256 of each split's pair list starts


def _splits_archive(inside: str) -> Archive:
    """Return the description of the download that holds Purushwalkam et al.'s benchmark splits.

    `inside` names the folder to unpack from that archive, such as "mit-states".
    """
    return Archive("compositional_split_natural.tar.gz", 2_266_497, inside, ".")


SOURCES = {
    "ut-zappos": BenchmarkSource(
        {
            "images": Archive("ut-zap50k-images.zip", 305_323_328, "ut-zap50k-images", "images"),
            "splits": _splits_archive("ut-zap50k"),
        },
        "UT-Zappos50K (Yu and Grauman; split by Purushwalkam et al.) is for non-commercial use.",
        ("f0d134c668661180", "26370ddbe6a0eb49", "435668fa870685f1"),
    ),
    "mit-states": BenchmarkSource(
        {
            "images": Archive(
                "release_dataset.zip", 807_745_643, "release_dataset/images", "images"
            ),
            "splits": _splits_archive("mit-states"),
        },
        "MIT-States (Isola, Lim and Adelson; split by Purushwalkam et al.) holds images from the "
        "web, whose rights stay with their owners. Check its authors' terms before you use it.",
    ),
    "cgqa": BenchmarkSource(
        {"images": Archive("cgqa.zip", 1_516_318_903, "cgqa", ".", top_marker="images")},
        "C-GQA (Naeem et al.) is made from GQA, whose terms apply. Check them before you use it.",
        ("b389a853f116f73f", "298d9669a2b38902", "b5203bcc4125458c"),
    ),
}
OLDER_CGQA = (453, 870)  # its attributes and objects


def fetch(name: str, downloads: BenchmarkDownloads) -> Location:
    """Return the location of a benchmark data set's folder, downloading it first if need be.

    It is unpacked into czsl's on-disk cache, unless `downloads.folder` names an existing copy. Its
    terms of use are shown the first time.
    """
    source = SOURCES[name]
    store = paths.store()
    store.mkdir(parents=True, exist_ok=True)
    with FileLock(store / f"{name}.lock"):
        terms_file = store / f"{name}-terms.txt"
        if not terms_file.exists():
            warn(source.terms)
            terms_file.write_text(source.terms + "\n", encoding="utf-8")
        location = Location(downloads.folder or name, in_store=not downloads.folder)
        if location.in_store and not (store / name).exists():
            partial = store / f".{name}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            for path, archive in _fetch_archives(name, downloads).items():
                archives.unpack(path, archive, partial)
            if not (partial / benchmark_layout.METADATA_FILE).is_file():
                raise CzslError(
                    f"{path} has no {benchmark_layout.METADATA_FILE}. Replace it with the "
                    "official archive."
                )
            partial.rename(store / name)
    if not (location.folder() / benchmark_layout.METADATA_FILE).is_file():
        raise CzslError(
            f"{location.folder()} has no {benchmark_layout.METADATA_FILE}, so it is not {name} in "
            "the field's "
            "layout. Complete the folder, or use another."
        )
    return location


def _fetch_archives(name: str, downloads: BenchmarkDownloads) -> dict[Path, Archive]:
    """Download a benchmark's archives into czsl's on-disk cache, and return them by file path.

    Each is tried before an error is raised, so that someone with no network learns of all the files
    that they must bring.
    """
    urls = {str(key): mirrors for key, mirrors in downloads.urls.items()}
    fetched = {}
    failures = []
    for key, archive in SOURCES[name].archives.items():
        try:
            param = f"datasets.{name}.source.urls.{key}"
            path = archives.fetch(archive, urls.get(key, []), param)
            fetched[path] = archive
        except CzslError as error:
            failures.append(str(error))
    if failures:
        raise CzslError("\n".join(failures))
    return fetched


def read(name: str, folder: Path) -> Listing:
    """Read a benchmark's labels, and raise unless they have the published counts."""
    listing = benchmark_layout.read(folder)
    counts = count(listing)
    if name == "cgqa" and (counts.attributes, counts.objects) == OLDER_CGQA:
        raise CzslError(
            f"{folder} is the older C-GQA release (453 attributes, 870 objects), whose results "
            "compare with no current table. Remove it and its archive, and get the release with "
            "413 attributes and 674 objects."
        )
    mismatches = [
        f"{key}: {actual}, not {published}"
        for key, actual, published in zip(Counts._fields, counts, COUNTS[name], strict=True)
        if actual != published
    ]
    if mismatches:
        raise CzslError(
            f"{folder} does not have the published counts of {name}:{bullets(mismatches)}\n"
            "Get the official release, or use this folder as datasets.custom.source."
        )
    for split, hash_prefix in zip(SPLITS, SOURCES[name].list_hashes, strict=False):
        path = folder / benchmark_layout.PAIR_LISTS_FOLDER / f"{split}_pairs.txt"
        if not hashlib.sha256(path.read_bytes()).hexdigest().startswith(hash_prefix):
            warn(f"{path} has the expected counts, but differs from the known official file.")
    return listing


def count(listing: Listing) -> Counts:
    """Count a benchmark's attributes, objects, seen and unseen pairs, and images.

    Return the sizes as papers report them. A pair is an (attribute, object), and those of val and
    test are counted as seen if train has them too. Images are counted by split.
    """
    assert listing.pairs is not None
    train, val, test = (set(listing.pairs[split]) for split in SPLITS)
    all_pairs = train | val | test
    return Counts(
        attributes=len({attribute for attribute, _ in all_pairs}),
        objects=len({obj for _, obj in all_pairs}),
        train_pairs=len(train),
        val_pairs=(len(val & train), len(val - train)),
        test_pairs=(len(test & train), len(test - train)),
        images=tuple(sum(row.split == split for row in listing.rows) for split in SPLITS),
    )
