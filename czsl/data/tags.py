"""Tags are label columns besides the attribute and the object.

They are stored apart from the manifest, so that changing one retrains none of the papers' methods.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from czsl.formats.artifacts import read_json, write_json

UNKNOWN = -1  # the label of an image whose cell is empty


class Tag(NamedTuple):
    """A tag holds one extra column's class names, and each image's class index."""

    names: list[str]
    labels: np.ndarray  # [N], in the order of the manifest's rows


def write(tags: dict[str, Tag], names: Path, labels: Path) -> None:
    """Write the tags (extra label columns such as gender) to two JSON files.

    The file `names` gets each column's class names, and `labels` each image's class index in it.
    """
    write_json(names, {"tags": {column: tag.names for column, tag in tags.items()}})
    labels_by_column = {column: tag.labels.tolist() for column, tag in tags.items()}
    write_json(labels, {"tags": labels_by_column}, indent=None)


def read_names(path: Path) -> dict[str, list[str]]:
    """Read the class names of each tag (an extra label column such as gender) from a JSON file.

    Return them by column name, or an empty dict if the file does not exist.
    """
    return read_json(path)["tags"] if path.exists() else {}


def read(names: Path, labels: Path) -> dict[str, Tag]:
    """Read the tags (extra label columns such as gender), and return them by column name.

    The JSON file `names` has each column's class names, and `labels` each image's class index in
    it. The result is empty if `names` does not exist.
    """
    return {
        column: Tag(class_names, np.array(read_json(labels)["tags"][column]))
        for column, class_names in read_names(names).items()
    }
