"""A table of labels, with a row for each photo."""

import itertools
import re
from pathlib import Path

from czsl.config.params import Columns
from czsl.data.labels import cells, header
from czsl.data.labels.cells import Lines
from czsl.data.labels.locator import Locator
from czsl.data.listing import SPLIT_NAMES, UNUSED, Listing, Row, check_length
from czsl.data.photos import finding
from czsl.data.vocabulary import identity
from czsl.errors import CzslError, bullets, warn
from czsl.formats.spreadsheets import unguarded

HEADER_WITHIN = 50  # rows
SAMPLE = 5000  # rows that tell what a column holds
NAMES_AN_IMAGE = re.compile(rf"({'|'.join(map(re.escape, finding.SUFFIXES))})\b", re.I)
NO_GROUP = {"-", "--", "?", "n/a", "na", "nan", "none", "null", "unknown"}
SHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!"}
SEVERAL = re.compile(
    r"""[\[{](.*[,"'].*)?[\]}]|\(["'].*\)""", re.S
)  # a list or a dict, as labelling tools write
ZEROS = "The file is damaged, or is UTF-16 with no byte-order mark. Save it again as CSV UTF-8."
SURPLUS = "more cells than the header; quote any cell with a separator"


class NoHeader(CzslError):
    """The file may be another table than the labels."""


def read(table: Path, columns: Columns, skip_unlabelled: bool = False) -> Listing:
    found, starts, locate = [], [], Locator(table.parent)
    with cells.explained(table):
        for lines, count_rest in cells.readings(table):
            starts.append(titles := list[list[str]]())
            for _, row in itertools.islice(lines, HEADER_WITHIN):
                if not header.lacking(row, columns):
                    check_length(count_rest())
                    found.append((row, lines))
                    break
                titles.append(row)
        if not found:
            fullest = max(starts, key=lambda rows: sum(map(len, rows)), default=[])
            raise NoHeader(header.refusal(table, fullest, columns, locate.exists))
        if len(found) > 1:
            raise CzslError(f"{table} has labels on {len(found)} sheets. Keep them on one.")
        names, lines = found[0]
        start = list(itertools.islice(lines, SAMPLE))
        places = header.places(table, names, columns, [line for _, line in start if line != names])
        lines = itertools.chain(start, lines)
        return _listing(table, names, columns, places, lines, locate, skip_unlabelled)


def _listing(
    table: Path,
    names: list[str],
    columns: Columns,
    places: dict[str, int],
    lines: Lines,
    locate: Locator,
    skip: bool,
) -> Listing:
    rows, problems, unlabelled, overlong = [], {}, {}, {}
    origins: dict[str, tuple[str, int, str]] = {}
    after = max(places.values()) + 1  # the first of the columns that are not read
    split = names[places["split"]] if "split" in places else ""
    for number, line in lines:
        if not any(line) or line == names:
            continue
        if "\0" in "".join(line):
            raise CzslError(f"{table}, line {number}, has zero bytes. {ZEROS}")
        padded = line + [""] * (len(names) - len(line))
        said = {role: unguarded(padded[place]) for role, place in places.items()}
        row = Row(tags=tuple(map(said.pop, columns.tags)), **said)
        surplus = any(line[len(names) :])
        try:
            if surplus and after == len(names):
                raise CzslError(SURPLUS)
            _check_line_breaks(row, line, places["image"], locate)
            if empty := [role for role in columns.required if not getattr(row, role)]:
                unlabelled[number] = f"no {' and no '.join(empty)}"
            elif surplus:
                overlong[number] = (found := _checked(row, locate, split)), line[after]
            else:
                rows.append(found := _checked(row, locate, split))
            if not empty:
                origins.setdefault(found.image, (table.name, number, row.image))
        except CzslError as error:
            problems[number] = str(error)
        check_length(len(rows) + len(problems) + len(unlabelled) + len(overlong))

    # A bare comma in a description is harmless, but one in or before a label shifts the labels.
    attributes, objects = {row.attribute for row in rows}, {row.object for row in rows}
    for number, (row, beside) in overlong.items():
        shifted = beside in attributes or beside in objects
        if row.attribute in attributes and row.object in objects and not shifted:
            rows.append(row)
        else:
            problems[number] = SURPLUS
    if problems or (unlabelled and not skip):
        remedy = (
            "\nRows with an empty cell are left out by `czsl check --skip-unreadable`, and by "
            "datasets.custom.split.skip_unreadable=true."
        )
        listed = _by_line(problems if skip else problems | unlabelled)
        raise CzslError(
            f"{table} has rows to mend:{listed}{remedy * bool(unlabelled and not skip)}"
        )
    if overlong:
        warn(
            f"{len(overlong):,} rows of {table}, such as line {min(overlong)}, have more cells "
            f"than the header. These are taken for part of the column {names[-1]!r}."
        )
    if unlabelled:
        warn(
            f"{len(unlabelled):,} rows have an empty cell, and are left out:{_by_line(unlabelled)}"
        )
    for names_found in (attributes, objects):
        _note_joined(names_found)
    return Listing(rows, skipped=len(unlabelled), tags=tuple(columns.tags), origins=origins)


def _note_joined(names: set[str]) -> None:
    """`black/white` may be a class of its own, so these are not refused."""
    known = set(map(identity, names))
    parts = {name: re.split("[,;|/+&\u3001]", identity(name)) for name in sorted(names)}
    if joined := [
        n for n, own in parts.items() if own[1:] and known.issuperset(map(identity, own))
    ]:
        warn(
            "These labels look like several values, but each is read as one name. If several are "
            f"meant, give each a row:{bullets(joined, 10)}"
        )


def _checked(row: Row, locate: Locator, split: str) -> Row:
    """`split` is the name of that column."""
    if errors := SHEET_ERRORS.intersection(row.cells):
        raise CzslError(f"{min(errors)} is a spreadsheet's error, not a value")
    for cell in filter(SEVERAL.fullmatch, (row.attribute, row.object, *row.tags)):
        raise CzslError(f"{cell} holds several values, or a list; give one plain name a row")
    known = SPLIT_NAMES | {"": "", UNUSED: UNUSED}
    if row.split.lower() not in known:
        other = f", or rename the column {split!r}" if split.lower() != "split" else ""
        raise CzslError(f"the split is {row.split!r}; use train, val or test{other}")
    group = "" if row.group.lower() in NO_GROUP else row.group
    return row._replace(image=locate(row.image), split=known[row.split.lower()], group=group)


def _check_line_breaks(row: Row, line: list[str], image: int, locate: Locator) -> None:
    """A note may have several lines. But where a later one names an image, that was a row."""
    text = "".join(line)
    if "\n" not in text and "\r" not in text:
        return
    later = [part for cell in line for part in cell.splitlines()[1:]]
    rows = (part.split(sign) for part in later for sign in cells.DELIMITERS)
    if (
        re.search("[\r\n]", "".join(row.cells))
        or any(map(NAMES_AN_IMAGE.search, later))
        or any(locate.exists(found[image]) for found in rows if len(found) > max(image, 2))
    ):
        raise CzslError("a line break inside a cell; is a quote left open?")


def _by_line(problems: dict[int, str]) -> str:
    return bullets((f"line {n}: {problems[n]}" for n in sorted(problems)), 50)
