"""A listing is what every label reader returns: labelled image paths, not yet checked."""

from dataclasses import dataclass, field
from typing import NamedTuple

from czsl.data.vocabulary import SPLITS, identity
from czsl.errors import CzslError
from czsl.formats.artifacts import fingerprint

MAX_ROWS = 2_000_000
UNUSED = "unused"  # the split of photos that only a refitted model learns from
ALL_SPLITS = (*SPLITS, UNUSED)
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval", "evaluation"], "val"),
    **dict.fromkeys(["test", "testing", "holdout", "hold out", "heldout", "held out"], "test"),
}


class LabelRow(NamedTuple):
    """A row gives one image its labels, and optionally its split and its product group."""

    image: str  # relative to the folder, with forward slashes
    attribute: str = ""
    object: str = ""
    split: str = ""  # empty if the split is to be generated
    group: str = ""  # the product, whose photos stay in one split
    tags: tuple[str, ...] = ()  # a label for each of the listing's tags, or empty if unknown

    @property
    def names(self) -> tuple[str, ...]:
        """Return one image's labels: its attribute, its object, then any extras such as gender."""
        return self.attribute, self.object, *self.tags

    def with_names(self, names: list[str]) -> "LabelRow":
        """Return a copy of this image's row with its labels replaced by `names`.

        Their order is the attribute, the object, and then the tags (extra labels such as gender).
        """
        return self._replace(attribute=names[0], object=names[1], tags=tuple(names[2:]))

    @property
    def label(self) -> tuple[str, str]:
        """Return the row's (attribute, object) names, normalised for comparing.

        Spellings that differ only in case, separators or Unicode form give the same result.
        """
        return identity(self.attribute), identity(self.object)


class Origin(NamedTuple):
    """An origin says where a row stands in the user's table, so that reports can point to it."""

    table: str  # relative to the folder
    line: int
    cell: str  # the image, as it is typed there
    id: str  # the user's own id for the row, such as a SKU
    columns: dict[str, str]  # the table's column name for each role, such as "attribute"


@dataclass(frozen=True)
class Listing:
    """A listing holds a data set's rows as they were read, before any image is opened."""

    rows: list[LabelRow]
    # The benchmarks' layout lists each split's pairs, and some of them may have no image.
    pairs: dict[str, list[tuple[str, str]]] | None = None
    skipped: int = 0  # rows without a label that were left out on request
    tags: tuple[str, ...] = ()  # the names of the extra label columns
    # By image: where its first row stands in the user's tables.
    origins: dict[str, Origin] = field(default_factory=dict)
    # By image: its row in reviewed.csv. `columns` has only the roles that were decided there.
    reviewed: dict[str, Origin] = field(default_factory=dict)
    optional_tags: tuple[str, ...] = ()  # those of `tags` that are dropped if they are unfit
    # The cells of the table's columns that have no role, by title and image.
    other_columns: dict[str, dict[str, str]] = field(default_factory=dict)
    random_sample: list[str] | None = None  # see czsl/data/labels/random_sample.py
    has_inferred_groups: bool = False  # whether czsl has joined photos into products by itself


def product_hash(group: str, obj: str) -> str:
    """Return a hash that identifies a product, the one item that several photos show.

    It covers `group`, the user's id for the item, and `obj`, its object label. The object is
    included because two collections may both number their products from 1.
    """
    return fingerprint(group, identity(obj))


def check_length(rows: int) -> None:
    """Raise a CzslError if a data set's number of label rows is over MAX_ROWS."""
    if rows > MAX_ROWS:
        raise CzslError(f"The data set has more than the limit of {MAX_ROWS:,} rows. Use a sample.")
