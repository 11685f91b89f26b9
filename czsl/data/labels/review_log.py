"""This module reads and extends reviewed.log, which has every decision of the review page.

A spreadsheet or git can put an older reviewed.csv back, and the log then restores the decisions
that it lacks. The log also records what the user's own labels said at the time of each decision,
which tells whether they have been changed since. Each line is one JSON object.
"""

import os
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

FILE_NAME = "reviewed.log"
ANY_TABLE = "*"  # the `source` where the folder had no table at all


class LogEntry(BaseModel):
    """This records one change of one cell of reviewed.csv."""

    format_version: int = 1
    number: int  # rising from 1
    image: str
    picture: str
    column: str
    before: str
    after: str
    is_repeat: bool = False  # whether another window had already made the same decision
    # The rest describes the user's own labels at that time.
    source: str  # where this column's labels came from, such as a table's column; "" if nowhere
    label: str | None  # the photo's label there, or None if it had no row
    # For `label` and `after`: the (image, picture) of other photos with that name, by which a
    # renaming of the class can be recognised.
    examples: dict[str, list[tuple[str, str]]]


def read(folder: Path) -> list[LogEntry]:
    """Return the entries of the folder's log, without any line that a crash has cut short."""
    entries = []
    with suppress(FileNotFoundError):
        for line in (folder / FILE_NAME).read_bytes().splitlines():
            with suppress(ValidationError):
                entries.append(LogEntry.model_validate_json(line))
    return entries


def append(folder: Path, entries: list[LogEntry]) -> None:
    """Add entries to the folder's log, and flush them to the disk."""
    with (folder / FILE_NAME).open("a", encoding="utf-8", newline="") as file:
        # Each starts a new line, so that it is not joined to one that was cut short.
        file.writelines(f"\n{entry.model_dump_json()}" for entry in entries)
        file.flush()
        os.fsync(file.fileno())
