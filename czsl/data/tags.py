"""Further columns of labels. They are stored apart, so that they rerun none of the papers' work."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from czsl.formats.artifacts import read_json, write_json

UNKNOWN = -1


class Tag(NamedTuple):
    names: list[str]
    labels: np.ndarray  # [N], in the order of the manifest's rows


def write(tags: dict[str, Tag], names: Path, labels: Path) -> None:
    write_json(names, {"tags": {column: tag.names for column, tag in tags.items()}})
    write_json(
        labels, {"tags": {column: tag.labels.tolist() for column, tag in tags.items()}}, None
    )


def read_names(path: Path) -> dict[str, list[str]]:
    return read_json(path)["tags"] if path.exists() else {}


def read(names: Path, labels: Path) -> dict[str, Tag]:
    known = read_names(names).items()
    return {column: Tag(own, np.array(read_json(labels)["tags"][column])) for column, own in known}
