"""This module reads and writes the benchmarks' folder layout, which other CZSL code uses too.

It has a list of pairs for each split, a .t7 file of metadata, and images/. Messages call it "the
field's layout".
"""

import re
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

from tqdm import tqdm

from czsl.data.listing import LabelRow, Listing, check_length
from czsl.data.manifest import Manifest
from czsl.data.photos import finding
from czsl.data.vocabulary import SPLITS
from czsl.errors import CzslError, pluralize, warn
from czsl.formats.artifacts import fingerprint, read_pickled

METADATA_FILE = "metadata_compositional-split-natural.t7"
PAIR_LISTS_FOLDER = "compositional-split-natural"
MAX_NAME_LENGTH = 100  # of a file; Windows allows 260 characters for its whole path
FORBIDDEN_IN_NAMES = re.compile(r'[<>:"|?*\x00-\x1f]')  # on Windows and exFAT


def portable_name(name: str) -> str:
    """Return the name under which a benchmark's file is unpacked, which every system allows.

    That is the file's own name, except for a few of MIT-States' images, which get its hash.
    """
    if len(name) <= MAX_NAME_LENGTH and not FORBIDDEN_IN_NAMES.search(name):
        return name
    suffix = PurePosixPath(name).suffix if finding.has_image_suffix(name) else ""
    return fingerprint(name.replace(" ", "_")) + suffix


def read(folder: Path) -> Listing:
    """Return the labelled images and each split's pairs from a folder laid out as MIT-States is.

    It has images/, a .t7 file of metadata, and a list of (attribute, object) pairs for each split.
    An image's split is the `set` field of its metadata. The pair lists cannot decide it, because
    test also lists training pairs, so training images would end up in test.
    """
    pairs = {
        split: _read_pair_list(folder / PAIR_LISTS_FOLDER / f"{split}_pairs.txt")
        for split in SPLITS
    }
    listed_pairs = set().union(*pairs.values())
    if not (folder / "images").is_dir():
        raise CzslError(f"{folder} has no images/ folder, which the field's layout needs.")
    on_disk = set()
    by_key = defaultdict(list)
    by_file_name = defaultdict(list)
    for path in finding.walk(folder / "images"):
        relative = path.relative_to(folder).as_posix()
        on_disk.add(relative)
        by_key[_lookup_key(relative)].append(relative)
        by_file_name[path.name].append(relative)

    entries = [entry for entry in _read_metadata(folder / METADATA_FILE) if entry["set"] in SPLITS]
    rows = []
    for entry in entries:
        if entry["attr"] == "NA" or (entry["attr"], entry["obj"]) not in listed_pairs:
            continue
        stated_paths = [f"images/{entry[key]}" for key in ("_image", "image") if key in entry]
        lookups = (
            *([path] for path in stated_paths if path in on_disk),
            *(by_key.get(_lookup_key(path)) for path in stated_paths),
            # Some of UT-Zappos' brand folders are spelt otherwise than in its metadata.
            by_file_name.get(PurePosixPath(entry.get("_image", "")).name),
        )
        image, *others = next(filter(None, lookups), stated_paths[:1])
        if others:
            raise CzslError(
                f"{folder} has no {stated_paths[0]}, and both {image} and {others[0]} could be "
                "that image. Move the right one there."
            )
        rows.append(LabelRow(image, entry["attr"], entry["obj"], entry["set"]))
    dropped = len(entries) - len(rows)
    if dropped:
        warn(f"Left out, as marked NA or of a pair in no list: {pluralize(dropped, 'row')}.")
    return Listing(rows, pairs)


def _lookup_key(path: str) -> str:
    """Return what an image's path in the metadata has in common with its path on disk.

    MIT-States' folders have a space for the metadata's underscore.
    """
    folder, _, name = path.replace(" ", "_").rpartition("/")
    return f"{folder}/{portable_name(name)}"


def _read_pair_list(path: Path) -> list[tuple[str, str]]:
    """Read a text file that has an attribute and an object on each line.

    They are separated by a space, unless every line has one plus sign, tab or comma between them.
    """
    if not path.is_file():
        raise CzslError(f"{path} is missing. The field's layout has a pair list for each split.")
    pairs = []
    lines = [line.strip() for line in path.read_text("utf-8-sig", "replace").splitlines()]
    separators = (x for x in "+\t," if all(line.count(x) == 1 for line in lines if line))
    separator = next(separators, None)
    for number, line in enumerate(lines, 1):
        match [name.strip() for name in line.split(separator) if name]:
            case [attribute, obj]:
                pairs.append((attribute, obj))
            case [_, *_]:
                raise CzslError(
                    f"{path}, line {number}: {line!r} should be an attribute and an object."
                )
    return pairs


def _read_metadata(path: Path) -> list[dict[str, Any]]:
    """Return the list of per-image dicts in a benchmark's pickled .t7 metadata file.

    Raise unless each has the keys `image`, `attr`, `obj` and `set` (its split).
    """
    entries = read_pickled(path)
    keys = {"image", "attr", "obj", "set"}
    if not isinstance(entries, list) or not all(
        isinstance(entry, dict)
        and keys <= entry.keys()
        and all(isinstance(entry[key], str | None) for key in keys)
        and isinstance(entry.get("_image", ""), str)
        for entry in entries
    ):
        raise CzslError(
            f"{path} should be a list of dicts with the texts image, attr, obj and set."
        )
    check_length(len(entries))
    return entries


def export(manifest: Manifest, source: Path, target: Path) -> None:
    """Copy a data set from `source` into the new folder `target`, laid out as MIT-States is.

    It gets images/, a .t7 file of metadata, and a text file of (attribute, object) pairs for each
    split. Spaces in labels become underscores, since those files separate names by a space.
    """
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise CzslError(f"{target} exists and is not an empty folder. Choose another.")
    if target.resolve().is_relative_to(source.resolve()):
        raise CzslError(f"{target} is inside the data set's folder. Choose a place outside it.")

    if "NA" in manifest.vocabulary.attributes:
        raise CzslError(
            "The field's layout takes the attribute NA for a missing label, and drops its images "
            "on reading. Rename it in your data, for example to N-A, and run `dvc repro`."
        )

    target.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.absolute().parent, prefix=".") as name:
        partial = Path(name)
        _write_layout(manifest, source, partial)
        target.mkdir(exist_ok=True)
        for entry in ("images", PAIR_LISTS_FOLDER, METADATA_FILE):
            shutil.move(partial / entry, target / entry)


def _write_layout(manifest: Manifest, source: Path, target: Path) -> None:
    """Write the data set that `manifest` lists into `target`, laid out as MIT-States is.

    That is a text file of (attribute, object) pairs for each split, images/ with copies of the
    photos in `source`, and a .t7 file with each image's labels and split.
    """
    import torch

    def names(pair: Any) -> list[str]:
        """Return the names for an (attribute index, object index), with underscores for spaces."""
        return ["_".join(name.split()) for name in manifest.vocabulary.names(pair)]

    (target / PAIR_LISTS_FOLDER).mkdir(parents=True)
    all_under_images = all(
        image.startswith("images/") for split in manifest.splits.values() for image in split.images
    )
    entries = []
    for name in SPLITS:
        split = manifest.splits[name]
        lines = "".join(" ".join(names(pair)) + "\n" for pair in manifest.vocabulary.pairs[name])
        (target / PAIR_LISTS_FOLDER / f"{name}_pairs.txt").write_text(lines, encoding="utf-8")
        for image, label in zip(
            tqdm(split.images, desc=name, unit="image"), split.labels, strict=True
        ):
            relative = image.removeprefix("images/") if all_under_images else image
            copy = target / "images" / relative
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / image, copy)
            attribute, obj = names(label)
            entries.append({"image": relative, "attr": attribute, "obj": obj, "set": name})
    torch.save(entries, target / METADATA_FILE)
