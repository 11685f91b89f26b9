"""This module reads a table of labels, which has a row for each photo or each product."""

import itertools
import re
from pathlib import Path
from typing import NamedTuple, NoReturn

from czsl.config.params import Columns
from czsl.data.labels import cells, header, products
from czsl.data.labels.addresses import SUFFIX
from czsl.data.labels.cells import Lines
from czsl.data.labels.locator import ROUNDED_ID, Locator
from czsl.data.labels.products import TableEntry
from czsl.data.labels.workbook import UNCOMPUTED
from czsl.data.listing import SPLIT_NAMES, UNUSED, LabelRow, Listing, Origin, check_length
from czsl.data.vocabulary import identity
from czsl.errors import CzslError, bullets, join_words, pluralize, warn
from czsl.formats.spreadsheets import unescape_formula

MAX_HEADER_ROW = 50  # the header is sought among this many rows
SAMPLE_ROWS = 5000  # the first rows, from which a column's role is judged
NO_GROUP_VALUES = {"-", "--", "?", "n/a", "na", "nan", "none", "null", "unknown"}
NULL_LIKE_LABELS = {"-", "--", "?", "n/a", "nan", "null", "\\n"}
SHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!"}
SPLIT_BY_CELL = SPLIT_NAMES | {"": "", UNUSED: UNUSED}
# A list or a dict, as labelling tools write.
COLLECTION = re.compile(r"""[\[{](.*[,"'].*)?[\]}]|\(["'].*\)""", re.S)
IMAGE_PATH = re.compile(rf"""[^<>"]*{SUFFIX}(\?\S*)?""", re.I)

NO_HEADER_ADVICE = "{table} has no header with the {columns}"
COLUMN_NAMES_ADVICE = "Its columns are {names}."
OPEN_QUOTE_ADVICE = "a line break inside a cell; is a quote left open?"
ZERO_BYTES_ADVICE = (
    "The file is damaged, or is UTF-16 with no byte-order mark. Save it again as CSV UTF-8."
)
EXTRA_CELLS_ADVICE = "more cells than the header; quote any cell with a separator"
SKIP_EMPTY_ADVICE = (
    "\nRows with an empty cell are left out by `czsl check --skip-unreadable`, and by "
    "datasets.custom.split.skip_unreadable=true."
)


class NoHeader(CzslError):
    """A file has no header with the needed columns, so it may be another table than the labels."""


class Table(NamedTuple):
    """A table is an opened file whose header has been found, and whose rows are still unread."""

    path: Path
    header: list[str]
    lines: Lines  # the rows below the header
    delimiter: str  # empty for a workbook and for JSON


def open_table(path: Path, columns: Columns, locator: Locator) -> Table:
    """Open a table file, find its header, and return it with the rows below still unread.

    Each sheet or delimiter is tried for a row with the column names that `columns` requires. Raise
    NoHeader if there is none, and a CzslError if several sheets have one.
    """
    candidates = []
    rows_above_headers = []  # a list for each sheet or delimiter
    with cells.explain_parse_errors(path):
        for lines, count_rest, delimiter in cells.row_readers(path):
            skipped_rows = []
            for _, row in itertools.islice(lines, MAX_HEADER_ROW):
                if not header.missing_roles(row, columns):
                    check_length(count_rest())
                    candidates.append(Table(path, row, lines, delimiter))
                    break
                skipped_rows.append(row)
            rows_above_headers.append(skipped_rows)
    if not candidates:
        fullest = max(rows_above_headers, key=lambda rows: sum(map(len, rows)), default=[])
        _raise_no_header(path, fullest, columns, locator)
    if len(candidates) > 1 and not candidates[0].delimiter:
        raise CzslError(f"{path} has labels on {len(candidates)} sheets. Keep them on one.")
    return max(candidates, key=lambda table: len(table.header))


def _raise_no_header(
    path: Path, first_rows: list[list[str]], columns: Columns, locator: Locator
) -> NoReturn:
    """Raise NoHeader, saying which required columns the table at `path` lacks.

    Where it can, the message lists the column names found in `first_rows`, and suggests commands
    that tell czsl which of them to use.
    """
    noun = "columns" if len(columns.required) > 1 else "column"
    no_header = NO_HEADER_ADVICE.format(
        table=path, columns=f"{noun} {join_words(columns.required)}"
    )
    cell_counts = [sum(map(bool, row)) for row in first_rows]
    if max(cell_counts, default=0) < 2:
        raise NoHeader(
            f"{no_header}. It needs a first line such as `image,attribute,object,split`."
        )
    # Titles above the header have few cells, and a row below it may have a stray one.
    min_cells = min(3, max(cell_counts))
    header_index = next(i for i, count in enumerate(cell_counts) if count >= min_cells)
    names, *body = first_rows[header_index:]
    missing = header.missing_roles(names, columns)
    column_names = COLUMN_NAMES_ADVICE.format(names=", ".join(map(repr, filter(None, names))))
    missing_tags = [repr(role) for role in missing if role in columns.tags]
    if missing_tags:
        raise NoHeader(
            f"{path} has no column for the tag {join_words(missing_tags, 'or')}. {column_names}"
        )
    guesses = header.guess_columns(names, body, missing, columns, locator)
    described_roles = []
    for role in missing:
        mapped_name = getattr(columns, role)
        described_roles.append(f"{role} ({mapped_name!r})" if mapped_name else role)
    lacks_required = any(role in columns.required for role in missing)
    raise NoHeader(
        f"{no_header if lacks_required else f'{path} lacks a column'}. {column_names} "
        f"Say which one holds the {' and the '.join(described_roles)}, for example:"
        + header.example_commands(locator.folder, columns, guesses)
    )


def read(
    table: Table,
    columns: Columns,
    locator: Locator,
    skip_unlabelled: bool,
    keep_unlabelled: bool,
    table_folder: str,
) -> Listing:
    """Return a table's labelled images, or raise an error that lists its faulty lines.

    A row that lacks a label is a fault, unless `skip_unlabelled` drops it or `keep_unlabelled`
    keeps it. Image paths may be relative to `table_folder`, a sub-folder of the data set's folder.
    """
    with cells.explain_parse_errors(table.path):
        first_lines = list(itertools.islice(table.lines, SAMPLE_ROWS))
        sample = [line for _, line in first_lines if line != table.header]
        role_columns = header.assign_roles(
            table.path, table.header, columns, sample, locator.folder
        )
        rewound = table._replace(lines=itertools.chain(first_lines, table.lines))
        entries, problems = _parse_lines(rewound, columns, role_columns, locator, table_folder)
    entries = products.complete(entries)

    required = ("image",) if keep_unlabelled else columns.required
    groups_with_photos = {entry.row.group for entry in entries if entry.row.image} - {""}
    accepted = []
    incomplete = {}  # by line: what it lacks
    for entry in entries:
        row = entry.row
        empty_roles = [role for role in required if not getattr(row, role)]
        # A row with no image may be another size of a product whose photos are in other rows.
        is_variant = not row.image and row.group in groups_with_photos
        if not empty_roles:
            accepted.append(entry)
        elif not is_variant:
            incomplete[entry.origin.line] = f"no {' and no '.join(empty_roles)}"
    refused = {} if skip_unlabelled or keep_unlabelled else incomplete
    if problems or refused:
        faults = refused | problems
        raise CzslError(
            f"{table.path} has {pluralize(len(faults), 'row')} to mend:"
            f"{_list_by_line(faults)}{SKIP_EMPTY_ADVICE if refused else ''}"
        )
    if incomplete:
        warn(
            f"{len(incomplete):,} rows have an empty cell, and are left out:"
            + _list_by_line(incomplete)
        )
    rows = [entry.row for entry in accepted]
    _warn_about_odd_labels({row.attribute for row in rows} - {""})
    _warn_about_odd_labels({row.object for row in rows} - {""})
    first_origins = {entry.row.image: entry.origin for entry in reversed(accepted)}
    other_columns = {
        title: {entry.row.image: entry.cells[index] for entry in accepted}
        for index, title in enumerate(table.header)
        if title and index not in role_columns.values()  # An untitled one only numbers the rows.
    }
    return Listing(
        rows,
        skipped=len(incomplete),
        tags=tuple(columns.tags),
        origins=first_origins,
        other_columns=other_columns,
    )


def _parse_lines(
    table: Table,
    columns: Columns,
    role_columns: dict[str, int],
    locator: Locator,
    table_folder: str,
) -> tuple[list[TableEntry], dict[int, str]]:
    """Parse the rows of a label table, and match their image cells to files.

    Return the entries, one for each photo and one for each row that names no photo, and an error
    message by line number for the faulty rows. `role_columns` has the column index of the image,
    the attribute, the object and any other field.
    """
    width = len(table.header)
    first_unread = max(role_columns.values()) + 1  # no column from here on has a role
    titles = {role: table.header[index] for role, index in role_columns.items()}
    id_columns = header.id_columns(table.header, role_columns)
    extra_image_columns = header.extra_image_columns(table.header, role_columns)
    table_name = table.path.relative_to(locator.folder).as_posix()
    entries = []
    problems = {}
    overlong = {}  # the lines with more cells than the header, which are judged at the end
    for number, line in table.lines:
        if not any(line) or line == table.header:
            continue
        if "\0" in "".join(line):
            raise CzslError(f"{table.path}, line {number}, has zero bytes. {ZERO_BYTES_ADVICE}")
        padded = line + [""] * (width - len(line))
        values = {role: unescape_formula(padded[index]) for role, index in role_columns.items()}
        tags = tuple(values.pop(tag, "") for tag in columns.tags)
        row = LabelRow(tags=tags, **values)
        has_extra_cells = any(line[width:])
        try:
            if has_extra_cells and first_unread == width:
                raise CzslError(EXTRA_CELLS_ADVICE)
            check_quotes(line, table.delimiter, role_columns["image"], locator)
            row = validate_row(row, titles)
            row_id = next((unescape_formula(padded[i]) for i in id_columns if padded[i]), row.image)
            origin = Origin(table_name, number, row.image, row_id, titles)
            image_cells = (row.image, *(unescape_formula(padded[i]) for i in extra_image_columns))
            photos = [
                TableEntry(row._replace(image=match.image), origin, padded, match)
                for cell in filter(None, image_cells)
                for match in locator.resolve_cell(cell, table_folder)
            ]
            if has_extra_cells and row.attribute and row.object:
                overlong[number] = row, line[first_unread], photos
            else:
                entries += photos or [TableEntry(row, origin, padded)]
        except CzslError as error:
            problems[number] = str(error)
        check_length(len(entries) + len(problems) + len(overlong))

    # A bare comma in a description is harmless, but one in or before a label shifts the labels.
    attributes = {entry.row.attribute for entry in entries} - {""}
    objects = {entry.row.object for entry in entries} - {""}
    for number, (row, next_cell, photos) in overlong.items():
        is_shifted = next_cell in attributes or next_cell in objects
        if row.attribute in attributes and row.object in objects and not is_shifted:
            entries += photos
        else:
            problems[number] = EXTRA_CELLS_ADVICE
    if overlong and not problems:
        warn(
            f"{len(overlong):,} rows of {table.path}, such as line {min(overlong)}, have more "
            f"cells than the header. These are taken for part of the column {table.header[-1]!r}."
        )
    return entries, problems


def _warn_about_odd_labels(names: set[str]) -> None:
    """Warn about labels that look like a missing value, or like several other labels joined.

    They are not refused, because `black/white` may be a class of its own.
    """
    null_like = sorted(name for name in names if name.lower() in NULL_LIKE_LABELS)
    if null_like:
        warn(
            f"{join_words(map(repr, null_like))} is read as a name. If it stands for none, empty "
            "those cells."
        )
    label_keys = set(map(identity, names))
    compounds = []
    for name in sorted(names):
        parts = re.split("[,;|/+&\u3001]", identity(name))
        if len(parts) > 1 and label_keys.issuperset(map(identity, parts)):
            compounds.append(name)
    if compounds:
        warn(
            "These labels look like several values, but each is read as one name. If several are "
            f"meant, give each a row:{bullets(compounds)}"
        )


def check_name(cell: str) -> None:
    """Raise if a label is a spreadsheet's error value, has a line break, or holds a list."""
    _check_computed(cell)
    if "\n" in cell or "\r" in cell:
        raise CzslError(OPEN_QUOTE_ADVICE)
    if COLLECTION.fullmatch(cell):
        raise CzslError(f"{cell} holds several values, or a list; give one plain name a row")


def _check_computed(cell: str) -> None:
    """Raise if a cell holds a spreadsheet's error, or a formula that was saved with no result."""
    if cell in SHEET_ERRORS:
        raise CzslError(f"{cell} is a spreadsheet's error, not a value")
    if cell == UNCOMPUTED:
        raise CzslError("a formula with no saved result; put its result in the cell, as text")


def validate_row(row: LabelRow, titles: dict[str, str]) -> LabelRow:
    """Check a label table's row, and return it with its split and its group (item id) normalised.

    For example, the split `Validation` becomes "val" and the group `n/a` becomes empty. Raise for a
    spreadsheet's error value, a rounded id, a line break, a list as a label or an unknown split.
    `titles` has the table's column name for each field of the row.
    """
    if ROUNDED_ID.fullmatch(row.group):
        raise CzslError(
            f"a spreadsheet has rounded {titles['group']} to {row.group}; export the table again, "
            "with the ids formatted as text"
        )
    for label in row.names:
        check_name(label)
    for cell in (row.image, row.split, row.group):
        _check_computed(cell)
    if "\n" in row.group or "\r" in row.group:
        raise CzslError(OPEN_QUOTE_ADVICE)
    if row.split.lower() not in SPLIT_BY_CELL:
        title = titles["split"]
        raise CzslError(
            f"the split is {row.split!r}; use train, val or test"
            + ("" if title.lower() == "split" else f", or rename the column {title!r}")
        )
    has_no_parent = row.group == "0" and "parent" in titles["group"].lower()
    group = "" if row.group.lower() in NO_GROUP_VALUES or has_no_parent else row.group
    group = re.sub(r"^(\d+)\.0+$", r"\1", group)  # as pandas saves a column with an empty cell
    return row._replace(split=SPLIT_BY_CELL[row.split.lower()], group=group)


def check_quotes(line: list[str], delimiter: str, image_column: int, locator: Locator) -> None:
    """Raise if an unclosed quote has made a cell of this CSV row swallow the rows below it.

    Cells with line breaks are allowed. A line within a cell is taken for a swallowed row only if,
    split at `delimiter`, it names an image at `image_column` and is not just a list of images.
    """
    if not delimiter or not re.search("[\r\n]", "".join(line)):
        return
    for cell in line:
        for later_line in cell.splitlines()[1:]:
            fields = [field.strip('" ') for field in later_line.split(delimiter)]
            is_list_of_images = all(map(IMAGE_PATH.fullmatch, filter(None, fields)))
            if len(fields) <= max(image_column, 2) or is_list_of_images:
                continue
            if IMAGE_PATH.fullmatch(fields[image_column]) or locator.exists(fields[image_column]):
                raise CzslError(OPEN_QUOTE_ADVICE)


def _list_by_line(problems: dict[int, str]) -> str:
    """Format the problems as an indented list, in the order of their line numbers."""
    return bullets(f"line {number}: {problems[number]}" for number in sorted(problems))
