"""Reads and writes the three files of a saved model, and checks them against their hashes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from czsl.errors import CzslError, first_line
from czsl.formats import artifacts, migrations
from czsl.formats.migrations import Arrays

DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
FIXED = "fixed.safetensors"  # the arrays that are not trained, such as the alignment
RESTORE_ADVICE = "Copy the folder again or, in its project, restore it with `dvc checkout --force`."


class StoredModel(NamedTuple):
    """Holds the content of a saved model's folder."""

    description: dict[str, Any]
    weights: Arrays
    fixed: dict[str, Arrays]  # by group, and then by name
    identity: str  # a hash that changes with the content of any of the three files


def write(
    folder: Path,
    description: dict[str, Any],
    weights: Mapping[str, Any],
    fixed: Mapping[str, Mapping[str, Any]],
) -> str:
    """Save a model into `folder`, and return a hash that identifies it.

    `description` goes to model.json, the trained `weights` to weights.safetensors, and `fixed`, the
    untrained arrays by group and name, to fixed.safetensors.
    """
    artifacts.write_arrays(folder / WEIGHTS, weights)
    flat = {
        f"{group}/{name}": array
        for group, arrays in fixed.items()
        for name, array in arrays.items()
    }
    artifacts.write_arrays(folder / FIXED, flat)
    content = description | {"hashes": hashes(folder, description)}
    artifacts.write_json(folder / DESCRIPTION, content, indent=None)
    return artifacts.fingerprint(content["hashes"])


def hashes(folder: Path, description: dict[str, Any]) -> dict[str, str]:
    """Return {file name: hash} for a saved model's model.json and its two safetensors files.

    The hash of model.json is taken from `description`. It leaves out the backbone's name, which
    users edit when a backbone moves.
    """
    without_name = description | {"backbone": description["backbone"] | {"name": ""}}
    array_hashes = {name: artifacts.fingerprint(folder / name) for name in (WEIGHTS, FIXED)}
    return {DESCRIPTION: artifacts.fingerprint(without_name), **array_hashes}


def read(folder: Path) -> StoredModel:
    """Return a saved model in the current format, or raise if a file is missing or has changed."""
    path = folder / DESCRIPTION
    if not path.is_file():
        raise CzslError(f"{folder} has no model.json. Give a folder such as data/models/fusion.")
    absent = [name for name in (WEIGHTS, FIXED) if not (folder / name).is_file()]
    if absent:
        raise CzslError(f"{folder} lacks {' and '.join(absent)}. {RESTORE_ADVICE}")
    version, content = artifacts.read_versioned(path)
    try:
        recorded = content.pop("hashes", {})
        actual = hashes(folder, content)
        changed = [str(folder / name) for name in actual if recorded.get(name) != actual[name]]
        if changed and version > 1:  # format 1 recorded no hashes
            raise CzslError(
                f"{' and '.join(changed)}: damaged or edited since the model was saved. "
                f"{RESTORE_ADVICE}"
            )
        content, flat = migrations.model(version, content, artifacts.read_arrays(folder / FIXED))
        weights = migrations.weights(content, artifacts.read_arrays(folder / WEIGHTS))
    except (KeyError, TypeError, AttributeError) as error:
        raise CzslError(f"{path} is damaged ({first_line(error)}). {RESTORE_ADVICE}") from None
    fixed: dict[str, Arrays] = {}
    for key, array in flat.items():
        group, _, name = key.partition("/")
        fixed.setdefault(group, {})[name] = array
    return StoredModel(content, weights, fixed, artifacts.fingerprint(actual))
