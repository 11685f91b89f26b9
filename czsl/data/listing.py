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


class LabelRow(NamedTuple):
    image: str  # relative to the folder, with forward slashes
    attribute: str = ""
    object: str = ""
    split: str = ""  # empty: to be generated
    group: str = ""
    tags: tuple[str, ...] = ()  # for the listing's tags. An empty one is unknown.

    @property
    def names(self) -> tuple[str, ...]:
        return self.attribute, self.object, *self.tags

    def named(self, names: list[str]) -> "LabelRow":
        return self._replace(attribute=names[0], object=names[1], tags=tuple(names[2:]))

    @property
    def label(self) -> tuple[str, str]:
        """The same for all spellings."""
        return identity(self.attribute), identity(self.object)


class Origin(NamedTuple):
    """Where a row stands."""

    table: str
    line: int
    cell: str  # the image, as it is typed there
    id: str  # the user's own
    columns: dict[str, str]  # the table's name for each role that it has


@dataclass(frozen=True)
class Listing:
    rows: list[LabelRow]
    # The field's layout lists each split's pairs, and some of them may have no image.
    pairs: dict[str, list[tuple[str, str]]] | None = None
    skipped: int = 0  # rows without a label that were left out on request
    tags: tuple[str, ...] = ()
    origins: dict[str, Origin] = field(default_factory=dict)  # of each image's first row
    reviewed: dict[str, Origin] = field(default_factory=dict)  # with the roles that are decided


def product_hash(group: str, obj: str) -> str:
    """With its object, since two collections may both number their products from 1."""
    return fingerprint(group, identity(obj))


def check_length(rows: int) -> None:
    if rows > MAX_ROWS:
        raise CzslError(f"The data set has more than the limit of {MAX_ROWS:,} rows. Use a sample.")
