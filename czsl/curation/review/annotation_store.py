"""Read and update reviewed.csv, which several tabs, processes and a spreadsheet may all change."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from czsl.data.labels import custom, review_log, reviewed, reviewed_file
from czsl.data.labels.later_changes import OwnLabels
from czsl.data.labels.locator import Locator
from czsl.data.labels.picture_ids import GONE
from czsl.data.labels.review_log import LogEntry
from czsl.data.labels.reviewed import Decisions
from czsl.data.labels.reviewed_file import ReviewedRow
from czsl.data.listing import Listing
from czsl.data.vocabulary import identity
from czsl.formats.artifacts import stat_signature

LOCK_TIMEOUT_SECONDS = 10
# A file that has lost rows may be half written by a spreadsheet, so it is left alone for this long.
SAVING_SECONDS = 60


class CellChange(NamedTuple):
    """A request to change one cell of reviewed.csv. An empty name means that it is undecided."""

    image: str
    column: str
    before: str  # the name that the page believes the cell to hold
    after: str


class AnnotationStore:
    """The decisions about a folder's photos and the user's own labels, cached until they change."""

    def __init__(self, folder: Path, read_labels: Callable[[Locator, Decisions], Listing]) -> None:
        """Read the folder's decisions, if it has any, and its own labels with `read_labels`."""
        self._folder = folder
        self._read_labels = read_labels
        self._path = reviewed_file.find_path(folder)
        self._most_rows = 0  # that reviewed.csv has had since it was last written here
        self._stamps: list[tuple[int, ...]] = []
        self._tables: list[str] = []
        self._listing_stamps: list[tuple[int, ...]] | None = None
        self.standing: dict[str, dict[str, str]] = {}  # the decisions, by photo and column
        self.refresh()

    def title(self, column: str) -> str:
        """Return a column's key in `standing`."""
        return self._decisions.file.title(column)

    def refresh(self) -> None:
        """Read the decisions and the user's own labels again, if someone else has changed them.

        `standing` is then a new object.
        """
        stamps = self._read_stamps()
        if stamps == self._stamps and self._listing_stamps == self._stamps_of(self._tables):
            return
        self.locator = custom.make_locator(self._folder)
        self._decisions = reviewed.read(self.locator)
        self._most_rows = max(self._most_rows, len(self._decisions.file.rows))
        self._tables = list(map(str, custom.candidate_tables(self.locator.names)))
        table_stamps = self._stamps_of(self._tables)
        if table_stamps != self._listing_stamps:
            self.listing = self._read_labels(self.locator, self._decisions)
            self._listing_stamps = table_stamps
        self._own_labels = OwnLabels(self.listing, self._decisions.finder)
        self.standing = {
            image: self._decisions.standing(image, self._own_labels)
            for image in self._decisions.rows
        }
        self._stamps = stamps

    def _read_stamps(self) -> list[tuple[int, ...]]:
        """Return values that change whenever reviewed.csv or its log does."""
        return self._stamps_of([self._path.name, review_log.FILE_NAME])

    def _stamps_of(self, names: list[str]) -> list[tuple[int, ...]]:
        """Return the size, times and inode of each of these files in the folder."""
        return [stat_signature(f"{self._folder}/{name}") for name in names]

    def apply(
        self, changes: list[CellChange], picture_of: Callable[[str], str], is_undo: bool = False
    ) -> list[tuple[str, bool]]:
        """Save label changes under a file lock, and return each one's outcome.

        An outcome is (the label now saved, whether the change was written). A label that no longer
        equals `change.before` has been edited by someone else, and is left alone. `picture_of`
        gives the id of the picture that the person saw under a path. With `is_undo`, a label that
        someone else has decided alike is left alone too.
        """
        with FileLock(self._path.with_name(f".{self._path.name}.lock"), LOCK_TIMEOUT_SECONDS):
            self.refresh()
            stamps, self._stamps = self._stamps, []  # so that all is read again if writing fails
            entries = self._adopt_typed_cells()
            outcomes = []
            for image, column, before, after in changes:
                title = self.title(column)
                current = self.standing.setdefault(image, {}).get(title, "")
                is_written = current == before and not (is_undo and self._is_repeated(image, title))
                is_repeat = bool(current != before and current and current == after)
                if is_written or is_repeat:
                    row = self._row_of(image, picture_of(image))
                    entries.append(self._decide(row, title, after, is_repeat))
                    self.standing[image] = self._decisions.standing(image, self._own_labels)
                outcomes.append((self.standing[image].get(title, ""), is_written))
            is_rewritten = self._may_rewrite(stamps)
            if is_rewritten:
                self._rewrite()
            review_log.append(self._folder, entries)
            self._stamps = self._read_stamps() if is_rewritten else []
        return outcomes

    def _is_repeated(self, image: str, title: str) -> bool:
        """Return whether a second window has made this cell's decision too."""
        row = self._decisions.rows.get(image)
        entry = self._decisions.entry(row, title) if row and title in row.cells else None
        return bool(entry and entry.is_repeat)

    def _row_of(self, image: str, picture: str) -> ReviewedRow:
        """Return the row for the picture that is now at this path, which may be a new one."""
        decisions = self._decisions
        row = decisions.rows.setdefault(image, ReviewedRow(image, picture=picture))
        if not set(row.picture[1:].split("-")) & set(picture[1:].split("-")):
            decisions.missing.append(row)  # The photo was replaced while the page was open.
            row = decisions.rows[image] = ReviewedRow(image, picture=picture)
        return row

    def _adopt_typed_cells(self) -> list[LogEntry]:
        """Give each typed row its picture's id, and return a log entry for each typed cell.

        From then on they too follow their photos, and give way to later changes of the own labels.
        """
        decisions = self._decisions
        ids = decisions.finder.full_ids([x for x, row in decisions.rows.items() if not row.picture])
        if len(decisions.missing) < len(decisions.rows):  # or else their folder may only be away
            for row in decisions.missing:
                row.picture = row.picture or GONE
        entries = []
        for image, row in decisions.rows.items():
            row.picture = row.picture or ids[image]
            typed = [title for title in row.cells if not decisions.entry(row, title)]
            for title in typed:
                logged = decisions.entries.get((row.picture, identity(title)))
                entry = self._decide(row, title, row.cells[title])
                entries.append(entry.model_copy(update={"before": logged.after if logged else ""}))
        return entries

    def _decide(self, row: ReviewedRow, title: str, name: str, is_repeat: bool = False) -> LogEntry:
        """Set one cell of a row in memory, and return the entry that records it in the log."""
        own = self._own_labels
        label = own.label(row.image, title)
        self._decisions.last_number += 1
        entry = LogEntry(
            number=self._decisions.last_number,
            image=row.image,
            picture=row.picture,
            column=title,
            before=row.cells.get(title, ""),
            after=name,
            is_repeat=is_repeat,
            source=own.source(title) or ("" if self._tables else review_log.ANY_TABLE),
            label=label,
            examples={x: own.examples(title, x, but=row.image) for x in (label, name) if x},
        )
        self._decisions.set(row, entry)
        return entry

    def _may_rewrite(self, stamps: list[tuple[int, ...]]) -> bool:
        """Return False if a spreadsheet may be saving reviewed.csv, which was read at `stamps`.

        The new decisions are then only logged, and the next save writes them to the file.
        """
        if not self._path.exists():
            return True
        has_lost_rows = len(self._decisions.file.rows) < self._most_rows
        is_recent = abs(time.time() - self._path.stat().st_mtime) < SAVING_SECONDS
        return stamps == self._read_stamps() and not (has_lost_rows and is_recent)

    def _rewrite(self) -> None:
        """Write all decisions to reviewed.csv, under their photos' present paths."""
        decisions = self._decisions
        rows = [row for row in (*decisions.missing, *decisions.rows.values()) if row.cells]
        decisions.file = replace(decisions.file, rows=rows, version=decisions.last_number)
        reviewed_file.write(self._folder, decisions.file)
        self._most_rows = len(rows)
