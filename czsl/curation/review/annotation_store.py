"""The decisions in reviewed.csv, which several tabs, processes and a spreadsheet may all change."""

from typing import NamedTuple

from filelock import FileLock

from czsl.data.labels import reviewed
from czsl.data.labels.locator import Locator
from czsl.data.labels.reviewed import Decisions
from czsl.formats.artifacts import stamp

PATIENCE = 10  # seconds


class Change(NamedTuple):
    image: str
    column: str
    before: str  # as the page knows it. Empty: undecided.
    after: str


class AnnotationStore:
    def __init__(self, locate: Locator) -> None:
        self._locate, self._path = locate, reviewed.place(locate.folder)
        self._stamp, self._decisions = "", Decisions()

    def read(self) -> Decisions:
        """The same object, for as long as nobody else has changed the file."""
        if (now := str(stamp(str(self._path)))) != self._stamp:
            self._decisions, self._stamp = reviewed.read(self._locate), now
        return self._decisions

    def apply(self, changes: list[Change]) -> list[tuple[str, bool]]:
        """What each cell then holds, and whether it was written. Another's decision is kept."""
        with FileLock(self._path.with_name(f".{self._path.name}.lock"), PATIENCE):
            decisions, found = self.read(), []
            self._stamp = ""  # so that what fails to be written is forgotten
            for image, column, before, after in changes:
                own, title = decisions.cells.setdefault(image, {}), decisions.title(column)
                if is_free := own.get(title, "") == before:
                    decisions.columns += [title] * (title not in decisions.columns)
                    own[title] = after
                    if not after:
                        del own[title]
                found.append((own.get(title, ""), is_free))
            reviewed.write(self._locate.folder, decisions)
            self._stamp = str(stamp(str(self._path)))
        return found
