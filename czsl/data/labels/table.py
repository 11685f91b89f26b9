"""A table of labels, with a row for each photo or each product."""

import itertools
import re
from pathlib import Path
from typing import NamedTuple

from czsl.config.params import Columns
from czsl.data.labels import cells, header, products
from czsl.data.labels.addresses import SUFFIX
from czsl.data.labels.cells import Lines
from czsl.data.labels.locator import ROUNDED, Locator
from czsl.data.labels.products import Entry
from czsl.data.listing import SPLIT_NAMES, UNUSED, LabelRow, Listing, Origin, check_length
from czsl.data.vocabulary import identity
from czsl.errors import CzslError, bullets, join_words, pluralize, warn
from czsl.formats.spreadsheets import unguarded

HEADER_WITHIN = 50  # rows
SAMPLE = 5000  # rows that tell what a column holds
NO_GROUP = {"-", "--", "?", "n/a", "na", "nan", "none", "null", "unknown"}
BLANKS = {"-", "--", "?", "n/a", "nan", "null", "\\n"}
SHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!"}
# A list or a dict, as labelling tools write.
SEVERAL = re.compile(r"""[\[{](.*[,"'].*)?[\]}]|\(["'].*\)""", re.S)
AN_IMAGE = re.compile(rf"""[^<>"]*{SUFFIX}(\?\S*)?""", re.I)
OPEN_QUOTE = "a line break inside a cell; is a quote left open?"
ZEROS = "The file is damaged, or is UTF-16 with no byte-order mark. Save it again as CSV UTF-8."
SURPLUS = "more cells than the header; quote any cell with a separator"


class NoHeader(CzslError):
    """The file may be another table than the labels."""


class Table(NamedTuple):
    path: Path
    names: list[str]  # its header
    lines: Lines  # below that
    delimiter: str


def opened(path: Path, columns: Columns, locate: Locator) -> Table:
    found, starts = [], []
    with cells.explained(path):
        for lines, count_rest, delimiter in cells.readings(path):
            starts.append(titles := list[list[str]]())
            for _, row in itertools.islice(lines, HEADER_WITHIN):
                if not header.lacking(row, columns):
                    check_length(count_rest())
                    found.append(Table(path, row, lines, delimiter))
                    break
                titles.append(row)
    if not found:
        fullest = max(starts, key=lambda rows: sum(map(len, rows)), default=[])
        raise NoHeader(header.refusal(path, fullest, columns, locate))
    if len(found) > 1 and not found[0].delimiter:
        raise CzslError(f"{path} has labels on {len(found)} sheets. Keep them on one.")
    return max(found, key=lambda table: len(table.names))


def read(
    table: Table, columns: Columns, locate: Locator, skip: bool, gaps: bool, within: str
) -> Listing:
    """Rows that lack a label are refused, or left out with `skip`, or kept with `gaps`.

    Its paths may start from the sub-folder `within`.
    """
    with cells.explained(table.path):
        start = list(itertools.islice(table.lines, SAMPLE))
        sample = [line for _, line in start if line != table.names]
        places = header.places(table.path, table.names, columns, sample, locate.folder)
        whole = table._replace(lines=itertools.chain(start, table.lines))
        entries, problems = _entries(whole, columns, places, locate, within)
    entries, rows, unlabelled = products.completed(entries), [], {}
    shown = {entry.row.group for entry in entries if entry.row.image} - {""}
    for row, origin, _ in entries:
        empty = [role for role in columns.required[: 1 if gaps else None] if not getattr(row, role)]
        if not empty:
            rows.append((row, origin))
        elif row.image or row.group not in shown:  # and not another size of a product with photos
            unlabelled[origin.line] = f"no {' and no '.join(empty)}"
    refused = {} if skip or gaps else unlabelled
    if problems or refused:
        remedy = (
            "\nRows with an empty cell are left out by `czsl check --skip-unreadable`, and by "
            "datasets.custom.split.skip_unreadable=true."
        )
        count = pluralize(len(problems | refused), "row")
        raise CzslError(
            f"{table.path} has {count} to mend:"
            f"{_by_line(refused | problems)}{remedy * bool(refused)}"
        )
    if unlabelled:
        warn(
            f"{len(unlabelled):,} rows have an empty cell, and are left out:{_by_line(unlabelled)}"
        )
    for role in ("attribute", "object"):
        _note_joined({getattr(row, role) for row, _ in rows} - {""})
    origins = {row.image: origin for row, origin in reversed(rows)}
    return Listing([row for row, _ in rows], None, len(unlabelled), tuple(columns.tags), origins)


def _entries(
    table: Table, columns: Columns, places: dict[str, int], locate: Locator, within: str
) -> tuple[list[Entry], dict[int, str]]:
    """One for each photo and each row without one, and what is wrong with the other lines."""
    (path, names, lines, _), entries, problems, overlong = table, [], {}, {}
    after = max(places.values()) + 1  # the first of the columns that are not read
    titles, ids = {role: names[place] for role, place in places.items()}, header.ids(names, places)
    name = path.relative_to(locate.folder).as_posix()
    more = header.more_images(names, places)
    for number, line in lines:
        if not any(line) or line == names:
            continue
        if "\0" in "".join(line):
            raise CzslError(f"{path}, line {number}, has zero bytes. {ZEROS}")
        padded = line + [""] * (len(names) - len(line))
        said = {role: unguarded(padded[place]) for role, place in places.items()}
        row = LabelRow(tags=tuple(said.pop(tag, "") for tag in columns.tags), **said)
        try:
            if (surplus := any(line[len(names) :])) and after == len(names):
                raise CzslError(SURPLUS)
            check_quotes(line, table.delimiter, places["image"], locate)
            row = _checked(row, titles)
            own_id = next((unguarded(padded[i]) for i in ids if padded[i]), row.image)
            origin = Origin(name, number, row.image, own_id, titles)
            typed = (row.image, *(unguarded(padded[i]) for i in more))
            found = [one for cell in typed if cell for one in locate.every(cell, within)]
            own = [Entry(row._replace(image=one.image), origin, one) for one in found]
            if surplus and row.attribute and row.object:
                overlong[number] = row, line[after], own
            else:
                entries += own or [Entry(row, origin)]
        except CzslError as error:
            problems[number] = str(error)
        check_length(len(entries) + len(problems) + len(overlong))

    # A bare comma in a description is harmless, but one in or before a label shifts the labels.
    attributes, objects = ({entry.row[side] for entry in entries} - {""} for side in (1, 2))
    for number, (row, beside, own) in overlong.items():
        shifted = beside in attributes or beside in objects
        if row.attribute in attributes and row.object in objects and not shifted:
            entries += own
        else:
            problems[number] = SURPLUS
    if overlong and not problems:
        warn(
            f"{len(overlong):,} rows of {path}, such as line {min(overlong)}, have more cells "
            f"than the header. These are taken for part of the column {names[-1]!r}."
        )
    return entries, problems


def _note_joined(names: set[str]) -> None:
    """`black/white` may be a class of its own, so these are not refused."""
    if blanks := sorted(name for name in names if name.lower() in BLANKS):
        shown = join_words(map(repr, blanks))
        warn(f"{shown} is read as a name. If it stands for none, empty those cells.")
    known = set(map(identity, names))
    parts = {name: re.split("[,;|/+&\u3001]", identity(name)) for name in sorted(names)}
    if joined := [
        n for n, own in parts.items() if own[1:] and known.issuperset(map(identity, own))
    ]:
        warn(
            "These labels look like several values, but each is read as one name. If several are "
            f"meant, give each a row:{bullets(joined)}"
        )


def check_name(cell: str) -> None:
    if cell in SHEET_ERRORS:
        raise CzslError(f"{cell} is a spreadsheet's error, not a value")
    if "\n" in cell or "\r" in cell:
        raise CzslError(OPEN_QUOTE)
    if SEVERAL.fullmatch(cell):
        raise CzslError(f"{cell} holds several values, or a list; give one plain name a row")


def _checked(row: LabelRow, titles: dict[str, str]) -> LabelRow:
    split = titles.get("split", "")
    if ROUNDED.fullmatch(row.group):
        raise CzslError(
            f"a spreadsheet has rounded {titles['group']} to {row.group}; export the table again, "
            "with the ids formatted as text"
        )
    for cell in (*row.names, *SHEET_ERRORS.intersection(row[:5]), *re.findall("[\r\n]", row.group)):
        check_name(cell)
    known = SPLIT_NAMES | {"": "", UNUSED: UNUSED}
    if row.split.lower() not in known:
        other = f", or rename the column {split!r}" if split.lower() != "split" else ""
        raise CzslError(f"the split is {row.split!r}; use train, val or test{other}")
    is_orphan = row.group == "0" and "parent" in titles["group"].lower()
    group = "" if row.group.lower() in NO_GROUP or is_orphan else row.group
    return row._replace(split=known[row.split.lower()], group=group)


def check_quotes(line: list[str], delimiter: str, image: int, locate: Locator) -> None:
    """A cell may have several lines. But where a later one reads as a row, it was one."""
    if not delimiter or not re.search("[\r\n]", "".join(line)):
        return
    for part in (part for cell in line for part in cell.splitlines()[1:]):
        found = [cell.strip('" ') for cell in part.split(delimiter)]
        if len(found) <= max(image, 2) or all(map(AN_IMAGE.fullmatch, filter(None, found))):
            continue
        if AN_IMAGE.fullmatch(found[image]) or locate.exists(found[image]):
            raise CzslError(OPEN_QUOTE)


def _by_line(problems: dict[int, str]) -> str:
    return bullets(f"line {n}: {problems[n]}" for n in sorted(problems))
