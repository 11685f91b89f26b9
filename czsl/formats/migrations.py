"""Converts the content of files in earlier formats to the current one. No file on disk changes.

Each function takes a file's format version and its content. Where a stored file depends on how an
earlier release behaved, that behaviour becomes an ordinary setting. params.yaml is the exception:
`czsl upgrade` rewrites it, with czsl/formats/params_file.py.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from czsl.formats.artifacts import fingerprint, read_arrays

Content = dict[str, Any]
Arrays = dict[str, np.ndarray]
CUTS = 9  # format 1's methods treated an image's features as this many parts of equal width
FIXED_RATIO = {"words": 1, "layers": 1, "gaussian": 2}  # of the weights of fusion's experts


def backbone(version: int, record: Content) -> Content:
    """Convert a pretrained model's stored description from format `version` to the current one."""
    if version >= 3:
        return record
    # Format 1 took the first token of any separate tower for a class token. In format 2, a record
    # with "version": 1 marks a model that was trained on format 1's features.
    has_format_1_features = record.pop("version", 1) == 1
    reads_first_token = has_format_1_features and record["name"].startswith("towers:")
    unrecorded = dict.fromkeys(("precision", "parts", "image_tower"))
    return unrecorded | record | {"crop": True, "first_token": reads_first_token}


def description(version: int, content: Content) -> Content:
    """Convert the keys common to model.json and results.json to the current file format.

    `version` is the format that `content` is in. The keys are the training settings, the backbone,
    the precision and `refitted`.
    """
    if version >= 3:
        return content
    settings = {"photos_per_pair": None, **content["settings"], "version": 1}
    settings.pop("code", None)  # a hash of the code, which the method's version has replaced
    settings.pop("processes", None)  # training no longer depends on their number
    # Format 1 recorded no precision, and its models ran in bfloat16 on GPUs alone.
    precision = content.get("precision") or "bfloat16 on a GPU"
    changes = {"backbone": backbone(version, content["backbone"]), "settings": settings}
    return {"refitted": False} | content | changes | {"precision": precision}


def model(version: int, content: Content, fixed: Arrays) -> tuple[Content, Arrays]:
    """Convert a saved model's model.json and untrained arrays from format `version` to today's."""
    if version >= 3:
        return content, fixed
    content = description(version, content) | {"figures": {}, "tags": {}}
    if "alignment/mean" in fixed:
        fixed = _split_alignment(fixed)
        content["backbone"]["parts"] = {
            name.removeprefix("alignment/mean/"): len(array)
            for name, array in fixed.items()
            if name.startswith("alignment/mean/")
        }
    references = fixed.get("trust/references")
    if references is not None:
        fixed["trust/decoys"] = np.empty((0, references.shape[1]), np.float32)
    if "photos/train" in fixed:
        fixed |= {f"photos/{split}_products": np.empty(0, np.int64) for split in ("train", "val")}
    return content, fixed


def weights(content: Content, arrays: Arrays) -> Arrays:
    """Return a saved model's trained arrays, with any that its release did not store.

    `content` is its model.json. Until 0.4.0, fusion did not fit or store the weights of its experts
    if they were all among those of `FIXED_RATIO`.
    """
    settings = content["settings"]
    if settings["method"] != "fusion" or "method.weights" in arrays:
        return arrays
    experts = settings["params"].get("experts", list(FIXED_RATIO))
    ratio = np.array([FIXED_RATIO[name] for name in experts if name in FIXED_RATIO], np.float32)
    return arrays | {"method.weights": ratio / ratio.sum()}


def _split_alignment(fixed: Arrays) -> Arrays:
    """Cut format 1's feature standardisation arrays into nine equal slices, in place.

    Format 1 stored one mean and std for an image's whole feature vector, and the weight of a linear
    map from that vector into the text space. Today's models store them for each slice. The weight
    covered only the first columns, so it is padded with zeros. Return `fixed`.
    """
    unsplit = {kind: fixed.pop(f"alignment/{kind}", None) for kind in ("mean", "std", "weight")}
    width = np.size(unsplit["mean"])  # type: ignore[arg-type]
    for kind, array in unsplit.items():
        if array is not None:
            padded = np.zeros((*array.shape[:-1], width), array.dtype)
            padded[..., : array.shape[-1]] = array
            for index, cut in enumerate(np.array_split(padded, CUTS, -1)):
                fixed[f"alignment/{kind}/cut_{index}"] = np.ascontiguousarray(cut)
    return fixed


def results(version: int, content: Content) -> Content:
    """Return the content of results.json in the current format."""
    # Until 0.4.0 it had no hash of all code. What it says of the code stands in for one.
    known = content["settings"].get("code"), *map(content.get, ("czsl", "commit"))
    content.setdefault("code", fingerprint(known))
    if version < 3:
        content["evaluation"] = {"feasibility": None} | content["evaluation"]
        content["in_effect"] = {}
    return description(version, content)


def manifest(version: int, content: Content) -> Content:
    """Convert manifest.json, the list of each split's images, to the current file format.

    Formats before 3 did not look for near-duplicate photos, so each distinct file hash gets a
    duplicate-group id of its own, under "pictures".
    """
    if version >= 3:
        return content
    picture_ids: dict[str, int] = {}
    for split in content["splits"].values():
        split.setdefault("groups", [""] * len(split["images"]))
        split["pictures"] = [
            picture_ids.setdefault(file_hash, len(picture_ids)) for file_hash in split["hashes"]
        ]
    return content | {"near_copies_searched": False}


def text_features_metadata(version: int, facts: Content) -> Content:
    """Return the metadata of the text features' file in the current format."""
    return facts if version >= 3 else {"namesakes": []} | facts


def image_features(version: int, facts: Content, arrays: Content, path: Path) -> Content:
    """Convert an image feature file's metadata, `facts`, from format `version` to the current one.

    `arrays` is the safetensors header of the file at `path`. If one array holds all of an image's
    named feature vectors side by side, the result's `columns` gives each one's column range.
    """
    if version >= 3:
        return facts
    facts = {"photos": None, "columns": None, "chunks": None, **facts}
    if "backbone" not in facts:  # the features of adapters, beside their checkpoint
        return facts
    record = backbone(version, facts["backbone"])
    facts["backbone"] = record
    if version == 1:
        # A row holds the embedding, the mean patches, and then any class tokens. Those are as wide
        # as the mean patches, and `mapped_width` covers all that comes before them.
        mapped_width = facts["mapped_width"]
        width = arrays["train"]["shape"][1]
        class_token_width = max(width - mapped_width, 0)
        ends = [mapped_width - class_token_width, mapped_width, width]
        if not record["fitted_map"]:
            ends[0] = read_arrays(path.with_name("text.safetensors"), "words")["words"].shape[1]
        spans = zip(("output", "mean_patch", "class_token"), [0, *ends], ends, strict=False)
        facts["columns"] = {name: (start, stop) for name, start, stop in spans if start < stop}
        record["parts"] = {name: stop - start for name, (start, stop) in facts["columns"].items()}
        record["precision"] = facts["precision"]
        facts["parts"] = list(record["parts"])
    return facts


def cached_features_are_valid(version: int, is_plain: Callable[[], bool]) -> bool:
    """Return whether a photo's cached features, stored in this format version, are still valid.

    Earlier formats ignored a photo's colour profile, and took any 16-bit image to use the full
    range. `is_plain` says whether the photo is affected by neither.
    """
    return version >= 3 or is_plain()
