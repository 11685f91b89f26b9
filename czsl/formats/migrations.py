"""From the files of earlier formats to the content of today's. No file on disk is changed.

Where a stored file depends on how an earlier release behaved, that becomes an ordinary setting.
`czsl upgrade` rewrites params.yaml, with czsl/formats/params_file.py.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from czsl.formats.artifacts import read_arrays

Content = dict[str, Any]
Arrays = dict[str, np.ndarray]
CUTS = 9  # format 1's methods took an image's features for so many parts of equal width


def backbone(version: int, record: Content) -> Content:
    if version >= 3:
        return record
    # Format 1 took the first token of any separate tower for a class token. Format 2 marked the
    # models that it trained on format 1's features.
    misread = record.pop("version", 1) == 1 and record["name"].startswith("towers:")
    unknown = dict.fromkeys(("precision", "parts", "image_tower"))
    return unknown | record | {"crop": True, "first_token": misread}


def description(version: int, content: Content) -> Content:
    """What model.json and results.json have in common."""
    if version >= 3:
        return content
    settings = {"photos_per_pair": None, **content["settings"], "version": 1}
    settings.pop("code", None)  # a hash, where a method now has a version
    settings.pop("processes", None)  # on which training no longer depends
    # Format 1 recorded no precision, and its models ran in bfloat16 on GPUs alone.
    precision = content.get("precision") or "bfloat16 on a GPU"
    changes = {"backbone": backbone(version, content["backbone"]), "settings": settings}
    return {"refitted": False} | content | changes | {"precision": precision}


def model(version: int, content: Content, fixed: Arrays) -> tuple[Content, Arrays]:
    """model.json, and the arrays of fixed.safetensors."""
    if version >= 3:
        return content, fixed
    content = description(version, content) | {"figures": {}, "tags": {}}
    if "alignment/mean" in fixed:
        fixed = _in_cuts(fixed)
        means = (name.rpartition("/")[::2] for name in fixed)
        cuts = [cut for kind, cut in means if kind == "alignment/mean"]
        content["backbone"]["parts"] = {cut: len(fixed[f"alignment/mean/{cut}"]) for cut in cuts}
    if (references := fixed.get("trust/references")) is not None:
        fixed["trust/decoys"] = np.empty((0, references.shape[1]), np.float32)
    if "photos/train" in fixed:
        fixed |= {f"photos/{split}_products": np.empty(0, np.int64) for split in ("train", "val")}
    return content, fixed


def _in_cuts(fixed: Arrays) -> Arrays:
    """Its alignment was of one vector, whose first columns alone went into the map."""
    whole = {k: fixed.pop(f"alignment/{k}", None) for k in ("mean", "std", "weight")}
    width = np.size(whole["mean"])  # type: ignore[arg-type]
    for kind, array in whole.items():
        if array is not None:
            padded = np.zeros((*array.shape[:-1], width), array.dtype)
            padded[..., : array.shape[-1]] = array
            for index, cut in enumerate(np.array_split(padded, CUTS, -1)):
                fixed[f"alignment/{kind}/cut_{index}"] = np.ascontiguousarray(cut)
    return fixed


def results(version: int, content: Content) -> Content:
    if version < 3:
        content["evaluation"] = {"feasibility": None} | content["evaluation"]
        content["in_effect"] = {}
    return description(version, content)


def manifest(version: int, content: Content) -> Content:
    """Near-copies were not looked for, so each file is a picture of its own."""
    if version >= 3:
        return content
    numbers: dict[str, int] = {}
    for split in content["splits"].values():
        split.setdefault("groups", [""] * len(split["images"]))
        split["pictures"] = [numbers.setdefault(file, len(numbers)) for file in split["hashes"]]
    return content | {"near_copies_searched": False}


def text_facts(version: int, facts: Content) -> Content:
    return facts if version >= 3 else {"namesakes": []} | facts


def image_features(version: int, facts: Content, arrays: Content, path: Path) -> Content:
    """Its facts. `columns` has each part's span, in a file with one array for all of the parts."""
    if version >= 3:
        return facts
    facts = {"photos": None, "columns": None, "chunks": None, **facts}
    if "backbone" not in facts:  # the features of adapters, beside their checkpoint
        return facts
    facts["backbone"] = record = backbone(version, facts["backbone"])
    if version == 1:  # the embedding, the mean patches, and then any class tokens of their width
        mapped, width = facts["mapped_width"], arrays["train"]["shape"][1]
        ends = [2 * mapped - width if mapped < width else mapped, mapped, width]
        if not record["fitted_map"]:
            ends[0] = read_arrays(path.with_name("text.safetensors"), "words")["words"].shape[1]
        spans = zip(("output", "mean_patch", "class_token"), [0, *ends], ends, strict=False)
        facts["columns"] = {name: (start, stop) for name, start, stop in spans if start < stop}
        record["parts"] = {name: stop - start for name, (start, stop) in facts["columns"].items()}
        facts["parts"], record["precision"] = list(record["parts"]), facts["precision"]
    return facts


def store_row_holds(version: int, is_plain: Callable[[], bool]) -> bool:
    """Earlier formats ignored a photo's colour profile, and took any 16 bits for the full range."""
    return version >= 3 or is_plain()
