"""The three files of a saved model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from czsl.errors import CzslError, first_line
from czsl.formats import artifacts, migrations
from czsl.formats.migrations import Arrays

DESCRIPTION, WEIGHTS, FIXED = "model.json", "weights.safetensors", "fixed.safetensors"
RESTORE_ADVICE = "Copy the folder again or, in its project, restore it with `dvc checkout --force`."


class Stored(NamedTuple):
    description: dict[str, Any]
    weights: Arrays
    fixed: dict[str, Arrays]  # in groups
    identity: str  # changes with anything in the folder


def write(
    folder: Path,
    description: dict[str, Any],
    weights: Mapping[str, Any],
    fixed: Mapping[str, Mapping[str, Any]],
) -> str:
    """Returns its identity."""
    artifacts.write_arrays(folder / WEIGHTS, weights)
    flat = {f"{group}/{name}": x for group, arrays in fixed.items() for name, x in arrays.items()}
    artifacts.write_arrays(folder / FIXED, flat)
    content = description | {"hashes": hashes(folder, description)}
    artifacts.write_json(folder / DESCRIPTION, content, indent=None)
    return artifacts.fingerprint(content["hashes"])


def hashes(folder: Path, description: dict[str, Any]) -> dict[str, str]:
    """That of model.json leaves out the backbone's name, which is edited when a backbone moves."""
    own = description | {"backbone": description["backbone"] | {"name": ""}}
    files = {name: artifacts.fingerprint(folder / name) for name in (WEIGHTS, FIXED)}
    return {DESCRIPTION: artifacts.fingerprint(own), **files}


def read(folder: Path) -> Stored:
    """In today's format."""
    if not (path := folder / DESCRIPTION).is_file():
        raise CzslError(f"{folder} has no model.json. Give a folder such as data/models/fusion.")
    if absent := [name for name in (WEIGHTS, FIXED) if not (folder / name).is_file()]:
        raise CzslError(f"{folder} lacks {' and '.join(absent)}. {RESTORE_ADVICE}")
    version, content = artifacts.read_versioned(path)
    try:
        recorded, found = content.pop("hashes", {}), hashes(folder, content)
        changed = [str(folder / name) for name in found if recorded.get(name) != found[name]]
        if changed and version > 1:  # format 1 recorded none
            raise CzslError(
                f"{' and '.join(changed)}: damaged or edited since the model was saved. "
                f"{RESTORE_ADVICE}"
            )
        content, flat = migrations.model(version, content, artifacts.read_arrays(folder / FIXED))
    except (KeyError, TypeError, AttributeError) as error:
        raise CzslError(f"{path} is damaged ({first_line(error)}). {RESTORE_ADVICE}") from None
    fixed: dict[str, Arrays] = {}
    for key, array in flat.items():
        group, _, name = key.partition("/")
        fixed.setdefault(group, {})[name] = array
    weights = artifacts.read_arrays(folder / WEIGHTS)
    return Stored(content, weights, fixed, artifacts.fingerprint(found))
