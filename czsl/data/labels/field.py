"""The folder layout that other CZSL code uses: pair lists, a .t7 file and images/."""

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
from czsl.formats.artifacts import read_pickled

METADATA = "metadata_compositional-split-natural.t7"
LISTS = "compositional-split-natural"


def read(folder: Path) -> Listing:
    """Rows go to the split in their `set`. Going by pair would put training images in test."""
    pairs = {split: _pairs(folder / LISTS / f"{split}_pairs.txt") for split in SPLITS}
    listed = set().union(*pairs.values())
    on_disk, by_path, by_name = set(), defaultdict(list), defaultdict(list)
    if not (folder / "images").is_dir():
        raise CzslError(f"{folder} has no images/ folder, which the field's layout needs.")
    for path in finding.walk(folder / "images"):
        relative = path.relative_to(folder).as_posix()
        on_disk.add(relative)
        by_path[relative.replace(" ", "_")].append(relative)
        by_name[path.name].append(relative)

    rows, entries = [], _metadata(folder / METADATA)
    for entry in entries:
        if (
            entry["set"] in SPLITS
            and entry["attr"] != "NA"
            and (entry["attr"], entry["obj"]) in listed
        ):
            typed = [f"images/{entry[key]}" for key in ("_image", "image") if key in entry]
            found = (
                *([path] for path in typed if path in on_disk),
                # MIT-States' folders have a space for the metadata's underscore.
                *(by_path.get(path.replace(" ", "_")) for path in typed),
                # Some of UT-Zappos' brand folders are spelt otherwise than in its metadata.
                by_name.get(PurePosixPath(entry.get("_image", "")).name),
            )
            image, *others = next(filter(None, found), typed[:1])
            if others:
                raise CzslError(
                    f"{folder} has no {typed[0]}, and both {image} and {others[0]} could be "
                    "that image. Move the right one there."
                )
            rows.append(LabelRow(image, entry["attr"], entry["obj"], entry["set"]))
    if dropped := sum(entry["set"] in SPLITS for entry in entries) - len(rows):
        warn(f"Left out, as marked NA or of a pair in no list: {pluralize(dropped, 'row')}.")
    return Listing(rows, pairs)


def _pairs(path: Path) -> list[tuple[str, str]]:
    if not path.is_file():
        raise CzslError(f"{path} is missing. The field's layout has a pair list for each split.")
    pairs = []
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        match line.split():
            case [attribute, obj]:
                pairs.append((attribute, obj))
            case [_, *_]:
                raise CzslError(
                    f"{path}, line {number}: {line!r} should be an attribute and an object."
                )
    return pairs


def _metadata(path: Path) -> list[dict[str, Any]]:
    entries = read_pickled(path)
    keys = {"image", "attr", "obj", "set"}
    if not isinstance(entries, list) or not all(
        isinstance(e, dict)
        and keys <= e.keys()
        and all(isinstance(e[key], str | None) for key in keys)
        and isinstance(e.get("_image", ""), str)
        for e in entries
    ):
        raise CzslError(
            f"{path} should be a list of dicts with the texts image, attr, obj and set."
        )
    check_length(len(entries))
    return entries


def export(manifest: Manifest, source: Path, target: Path) -> None:
    """Copy a split into a new folder. Spaces in names become underscores, as the lists need."""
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
        _write(manifest, source, partial := Path(name))
        target.mkdir(exist_ok=True)
        for entry in ("images", LISTS, METADATA):
            shutil.move(partial / entry, target / entry)


def _write(manifest: Manifest, source: Path, target: Path) -> None:
    import torch

    def names(pair: Any) -> list[str]:
        return ["_".join(name.split()) for name in manifest.vocabulary.names(pair)]

    (target / LISTS).mkdir(parents=True)
    nested = all(i.startswith("images/") for s in manifest.splits.values() for i in s.images)
    entries = []
    for name in SPLITS:
        split = manifest.splits[name]
        lines = "".join(" ".join(names(pair)) + "\n" for pair in manifest.vocabulary.pairs[name])
        (target / LISTS / f"{name}_pairs.txt").write_text(lines, encoding="utf-8")
        for image, label in zip(
            tqdm(split.images, desc=name, unit="image"), split.labels, strict=True
        ):
            relative = image.removeprefix("images/") if nested else image
            copy = target / "images" / relative
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / image, copy)
            attribute, obj = names(label)
            entries.append({"image": relative, "attr": attribute, "obj": obj, "set": name})
    torch.save(entries, target / METADATA)
