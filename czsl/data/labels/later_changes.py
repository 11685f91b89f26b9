"""This module tells whether the user has changed their own labels since a review's decision.

The user's own labels are those in a table or in the folders' names. The later change wins.
"""

from collections import defaultdict
from functools import cached_property

from czsl.data.labels.picture_ids import PictureFinder
from czsl.data.labels.review_log import ANY_TABLE, LogEntry
from czsl.data.labels.reviewed_file import PAIR_COLUMNS
from czsl.data.listing import Listing
from czsl.data.vocabulary import identity

FOLDERS = "/"  # the source of labels that come from no table
EXAMPLES = 3  # other photos of a class, by which its renaming is recognised


class OwnLabels:
    """The user's own labels as they are now. A column is named by its `identity`."""

    def __init__(self, listing: Listing, finder: PictureFinder) -> None:
        self._finder = finder
        roles = (*PAIR_COLUMNS, *listing.tags)
        self._positions = {identity(role): index for index, role in enumerate(roles)}
        self._names = {row.image: row.names for row in reversed(listing.rows)}
        # Where each column's labels come from. Labels from two sources cannot be compared, since
        # two commands may have been given different names for the table's columns.
        self._sources: dict[str, str] = {}
        if listing.origins:
            titles = next(iter(listing.origins.values())).columns
            self._sources = {identity(role): identity(title) for role, title in titles.items()}
        else:
            labelled = (c for c in PAIR_COLUMNS if any(getattr(row, c) for row in listing.rows))
            self._sources = dict.fromkeys(labelled, FOLDERS)

    def source(self, column: str) -> str:
        """Return the table's column that a column's labels come from, or FOLDERS, or else ""."""
        return self._sources.get(identity(column), "")

    def label(self, image: str | None, column: str) -> str | None:
        """Return a photo's label in a column, which may be empty, or None if it has no row."""
        if image not in self._names or not self.source(column):
            return None
        return self._names[image][self._positions[identity(column)]]

    def examples(self, column: str, name: str, but: str) -> list[tuple[str, str]]:
        """Return the path and the id of a few photos that have this label, other than `but`."""
        images = self._images_by_name.get((identity(column), identity(name)), [])
        spread = images[:: max(1, len(images) // EXAMPLES)]
        return list(self._finder.ids([x for x in spread if x != but][:EXAMPLES]).items())

    def standing_name(self, image: str, entry: LogEntry) -> str:
        """Return the name that a logged decision now gives a photo, or "" if it no longer counts.

        It no longer counts if the photo's own label was changed afterwards, or its row deleted. If
        a whole class was renamed, the decision follows the new name.
        """
        source = self.source(entry.column)
        is_first_table = entry.source == ANY_TABLE and source != FOLDERS
        # A column that still has the logged label among its names has only been given a new title.
        has_label = (identity(entry.column), identity(entry.label or "")) in self._images_by_name
        if not source or not (source == entry.source or is_first_table or has_label):
            return entry.after
        label = self.label(image, entry.column)
        if entry.label is not None and self.label(entry.image, entry.column) == entry.label:
            label = entry.label  # The photo may have moved, but its row is as it was.
        if label is None and entry.label is not None:
            return ""
        if label and identity(label) != identity(self._renamed(entry.label or "", entry)):
            return ""
        return self._renamed(entry.after, entry)

    def _renamed(self, name: str, entry: LogEntry) -> str:
        """Return what the user's own labels now call the class that was `name` at a decision.

        That is another name only if `name` is gone, and its examples all have that other one.
        """
        examples = entry.examples.get(name)
        if not examples or (identity(entry.column), identity(name)) in self._images_by_name:
            return name
        labels = (self.label(image, entry.column) for image in self._finder.locate(examples))
        new_names = {identity(label): label for label in labels if label}
        return new_names.popitem()[1] if len(new_names) == 1 else name

    @cached_property
    def _images_by_name(self) -> dict[tuple[str, str], list[str]]:
        """Return the photos that have each label, by the column's and the label's identity."""
        images = defaultdict(list)
        for image, names in self._names.items():
            for column, name in zip(self._positions, names, strict=True):
                if name:
                    images[column, identity(name)].append(image)
        return images
