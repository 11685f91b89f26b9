"""Read and update reviewed.csv, which several tabs, processes and a spreadsheet may all change."""

from typing import NamedTuple

from filelock import FileLock

from czsl.data.labels import reviewed
from czsl.data.labels.locator import Locator
from czsl.data.labels.reviewed import Decisions
from czsl.formats.artifacts import stat_signature

LOCK_TIMEOUT_SECONDS = 10


class CellChange(NamedTuple):
    """A request to change one cell of reviewed.csv. An empty name means that it is undecided."""

    image: str
    column: str
    before: str  # the name that the page believes the cell to hold
    after: str


class AnnotationStore:
    """The decisions in a folder's reviewed.csv, cached until the file changes."""

    def __init__(self, locator: Locator) -> None:
        """Set up access to reviewed.csv, the file of a reviewer's labels in `locator.folder`.

        The file need not exist yet, and is not read here.
        """
        self._locator = locator
        self._path = reviewed.find_path(locator.folder)
        self._cached_stamp = ""
        self._decisions = Decisions()

    def read(self) -> Decisions:
        """Return the labels that reviewers have saved in reviewed.csv.

        The same cached object is returned until someone else changes the file.
        """
        current_stamp = str(stat_signature(str(self._path)))
        if current_stamp != self._cached_stamp:
            self._decisions = reviewed.read(self._locator)
            self._cached_stamp = current_stamp
        return self._decisions

    def apply(self, changes: list[CellChange]) -> list[tuple[str, bool]]:
        """Write label changes to reviewed.csv under a file lock, and return each one's outcome.

        An outcome is (the label now saved, whether the change was written). A label that no longer
        equals `change.before` has been edited by someone else, and is left alone.
        """
        with FileLock(self._path.with_name(f".{self._path.name}.lock"), LOCK_TIMEOUT_SECONDS):
            decisions = self.read()
            self._cached_stamp = ""  # so that the file is read again if writing it fails
            outcomes = []
            for change in changes:
                row = decisions.cells.setdefault(change.image, {})
                title = decisions.title(change.column)
                is_written = row.get(title, "") == change.before
                if is_written:
                    if title not in decisions.columns:
                        decisions.columns.append(title)
                    if change.after:
                        row[title] = change.after
                    else:
                        row.pop(title, None)
                outcomes.append((row.get(title, ""), is_written))
            reviewed.write(self._locator.folder, decisions)
            self._cached_stamp = str(stat_signature(str(self._path)))
        return outcomes
