"""What every source yields: labelled image paths that have not been checked yet."""

from dataclasses import dataclass, field
from typing import NamedTuple

from czsl.data.vocabulary import identity
from czsl.errors import CzslError
from czsl.formats.artifacts import fingerprint

MAX_ROWS = 2_000_000
UNUSED = "unused"  # the split of photos that only a refitted model learns from
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


class Row(NamedTuple):
    image: str  # relative to the folder, with forward slashes
    attribute: str = ""
    object: str = ""
    split: str = ""  # empty: to be generated
    group: str = ""
    tags: tuple[str, ...] = ()  # for the listing's tags. An empty one is unknown.

    @property
    def cells(self) -> tuple[str, ...]:
        return *self[:5], *self.tags

    @property
    def label(self) -> tuple[str, str]:
        """The same for all spellings."""
        return identity(self.attribute), identity(self.object)


@dataclass(frozen=True)
class Listing:
    rows: list[Row]
    # The field's layout lists each split's pairs, and some of them may have no image.
    pairs: dict[str, list[tuple[str, str]]] | None = None
    skipped: int = 0  # rows without a label that were left out on request
    tags: tuple[str, ...] = ()
    # Of a table: each image's first row, as its file, its line and the text of its image cell.
    origins: dict[str, tuple[str, int, str]] = field(default_factory=dict)


def product_hash(group: str, obj: str) -> str:
    """With its object, since two collections may both number their products from 1."""
    return fingerprint(group, identity(obj))


def check_length(rows: int) -> None:
    if rows > MAX_ROWS:
        raise CzslError(f"The data set has more than the limit of {MAX_ROWS:,} rows. Use a sample.")
