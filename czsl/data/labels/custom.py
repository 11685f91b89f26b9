"""This module detects the layout of a user's folder and reads its labels. It never writes there."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from czsl.config.params import Columns, PartialColumns
from czsl.data.labels import (
    benchmark_layout,
    cells,
    folders,
    grouping,
    review_log,
    reviewed,
    reviewed_file,
    table,
)
from czsl.data.labels.locator import Locator
from czsl.data.labels.table import NoHeader, Table
from czsl.data.listing import SPLIT_NAMES, LabelRow, Listing, Origin
from czsl.data.photos.finding import is_left_by_desktop
from czsl.errors import CzslError, bullets, join_words, pluralize, warn

DEFAULT_COLUMNS = Columns()
LABEL_TABLE_STEMS = ("labels", "metadata")
# The words that may stand beside a split's name in the name of its table or folder.
FILLER_WORD = re.compile("|labels?|meta|metadata|data|annotations?|images?|list|set|split|products")
MAX_TABLE_DEPTH = 2  # of the folders in which tables are looked for, as in data/train/


def read(
    folder: Path, columns: Columns = DEFAULT_COLUMNS, skip_unlabelled: bool = False
) -> Listing:
    """Return a folder's labelled images, from its tables, its sub-folders' names or a .t7 file.

    If it has a reviewed.csv, the decisions there correct and extend those labels. Unless the user
    has said which photos show one product, that is inferred.
    """
    image_locator = make_locator(folder)
    needs_labels = "object" in columns.roles
    if needs_labels and reviewed_file.find_path(folder).exists():
        decisions = reviewed.read(image_locator)
        listing = read_partial_labels(image_locator, columns, decisions.names())
        listing = reviewed.apply_decisions(listing, decisions, image_locator)
    else:
        if needs_labels and (folder / review_log.FILE_NAME).exists():
            warn(
                f"The decisions in {review_log.FILE_NAME} are not used, since reviewed.csv is "
                "gone. "
                "To use them, create an empty reviewed.csv. To be rid of them, delete the log."
            )
        listing = _LayoutReader(image_locator, columns, skip_unlabelled).read()
        if listing.origins:
            _warn_about_unlisted_images(image_locator, listing)
    if not needs_labels:
        return listing
    unlisted = {row.image for row in listing.rows} - image_locator.images.keys()
    if clutter := sorted(x for x in unlisted if any(map(is_left_by_desktop, x.split("/")))):
        raise CzslError(
            "These are named like a desktop's own files, whose changes czsl ignores. Rename them, "
            f"or remove their rows:{bullets(clutter)}"
        )
    listing = _with_splits_of_folders(listing)
    return listing if _has_named_groups(listing, columns) else grouping.join_products(listing)


def _with_splits_of_folders(listing: Listing) -> Listing:
    """Give each row that has no split the one that its photo's folder is named after, if any.

    Nothing changes unless such folders name at least two splits.
    """
    splits = {}
    for folder in {row.image.rpartition("/")[0] for row in listing.rows}:
        splits[folder] = next(filter(None, map(_split_in_name, folder.split("/"))), "")
    if len(set(splits.values()) - {""}) < 2:
        return listing
    rows = [
        row if row.split else row._replace(split=splits[row.image.rpartition("/")[0]])
        for row in listing.rows
    ]
    return replace(listing, rows=rows)


def _has_named_groups(listing: Listing, columns: Columns) -> bool:
    """Return whether the user's table has a column that they have called the group, with no gap."""
    origin = next(iter(listing.origins.values()), None)
    is_named = columns.group or (origin and "group" in origin.columns.get("group", "").lower())
    return bool(is_named) and all(row.group for row in listing.rows)


def make_locator(folder: Path) -> Locator:
    """Return a Locator, which matches the paths, URLs and ids in a table to images in `folder`.

    Raise a CzslError if the path is not a folder.
    """
    if not folder.is_dir():
        raise CzslError(f"{folder} is not a folder. Give the folder that holds the images.")
    return Locator(folder)


def read_partial_labels(
    image_locator: Locator, columns: Columns, reviewed_names: folders.ReviewedNames
) -> Listing:
    """Return the images that a folder's tables or sub-folder names label, even if only in part.

    The labels entered by hand in reviewed.csv are not applied, and the result may have no rows.
    `reviewed_names` has that file's attributes and objects. They are used to recognise sub-folders
    such as 2024/March/, which share no name with them, as not being labels.
    """
    tags = tuple(columns.tags)
    for relaxed in (PartialColumns.of(columns), PartialColumns.of(columns, only_images=True)):
        with suppress(NoHeader, folders.NoFolderLabels):
            listing = _LayoutReader(image_locator, relaxed, reviewed_names=reviewed_names).read()
            rows = [row._replace(tags=row.tags or ("",) * len(tags)) for row in listing.rows]
            return replace(listing, rows=rows, tags=tags)
    has_mapping = columns.model_copy(update={"tags": []}) != DEFAULT_COLUMNS
    for path in filter(_has_table_suffix, candidate_tables(image_locator.names)):
        if path.stem.lower() == "labels" or has_mapping:
            # This table is meant to have labels, and opening it raises the reason why it has none.
            table.open_table(image_locator.folder / path, PartialColumns.of(columns), image_locator)
        warn(f"No labels are read from {path}. If it has some, name its columns.")
    return Listing([], tags=tags)


def candidate_tables(names: Iterable[str]) -> list[PurePosixPath]:
    """Return those of a folder's relative file paths that may be tables of labels.

    reviewed.csv, the file of labels entered by hand, is never included. If the folder has a table
    called `labels` at its top, the others are ignored.
    """
    candidates = []
    for name in names:
        if not name.lower().endswith(cells.SUFFIXES + cells.AMBIGUOUS_SUFFIXES):
            continue
        path = PurePosixPath(name)
        has_telling_name = path.stem.lower() in LABEL_TABLE_STEMS or _split_in_name(path.stem)
        max_depth = MAX_TABLE_DEPTH if has_telling_name or _has_table_suffix(path) else 0
        if name.count("/") <= max_depth and path.name.lower() != reviewed_file.FILE_NAME:
            candidates.append(path)
    return list(filter(_is_main_table, candidates)) or candidates


def _has_table_suffix(path: PurePosixPath) -> bool:
    """Return whether the suffix is one that only tables have, as .csv is and .txt is not."""
    return path.suffix.lower() in cells.SUFFIXES


def _is_main_table(path: PurePosixPath) -> bool:
    """Return whether the path is labels.csv, labels.xlsx or the like, at the folder's top."""
    return _has_table_suffix(path) and str(path.with_suffix("")).lower() == "labels"


def _split_in_name(name: str) -> str:
    """Return "train", "val" or "test" if a file's or a folder's name means that split, or else "".

    `train`, `val2017` and `test_labels` each name a split, and `test_tubes` does not.
    """
    words = re.split(r"[\W\d_]+", name.lower())
    return SPLIT_NAMES.get(" ".join(word for word in words if not FILLER_WORD.fullmatch(word)), "")


def _split_of_table(path: PurePosixPath) -> str:
    """Return "train", "val" or "test" as a table file's path implies, or else an empty string.

    The file's name is tried first, and then its parent folders from the nearest outwards.
    """
    names = [path.stem, *reversed(path.parent.parts)]
    return next(filter(None, map(_split_in_name, names)), "")


class _LayoutReader:
    """This reader tries the supported layouts on one folder, and opens each table at most once."""

    def __init__(
        self,
        image_locator: Locator,
        columns: Columns,
        skip_unlabelled: bool = False,
        reviewed_names: folders.ReviewedNames | None = None,
    ) -> None:
        """Store the folder, the column names and the options with which labels are to be read.

        `skip_unlabelled` drops table rows that lack a label, instead of raising. If
        `reviewed_names` (the attributes and objects that a person has entered by hand) is given,
        those rows are kept.
        """
        self.locator = image_locator
        self.folder = image_locator.folder
        self.columns = columns
        self.skip_unlabelled = skip_unlabelled
        self.keep_unlabelled = reviewed_names is not None
        self.reviewed_names = reviewed_names
        self._opened: dict[PurePosixPath, Table | NoHeader | None] = {}

    def read(self) -> Listing:
        """Return the labels from the first layout that fits the folder.

        The order is: a table called `labels` at the top, any table if the user has mapped columns,
        the benchmarks' layout, a table called `labels` or `metadata` that has the columns, the
        sub-folders' names, and last any table.
        """
        candidates = candidate_tables(self.locator.names)
        main_tables = list(filter(_is_main_table, candidates))
        if main_tables:
            self._check_single_table(main_tables)
            return self._read_tables(main_tables)
        mapped_roles = set(self.columns.named())
        if self.keep_unlabelled:  # the tags may be in reviewed.csv alone
            mapped_roles -= set(self.columns.tags)
        if mapped_roles or "object" not in self.columns.roles:
            if not candidates:
                raise NoHeader(
                    f"Columns are named, but {self.folder} has no table, such as labels.csv."
                )
            return self._read_tables(candidates)
        if (self.folder / benchmark_layout.METADATA_FILE).is_file():
            return benchmark_layout.read(self.folder)
        # Beside one folder a pair, such a table may hold anything, so its header has to fit.
        for path in candidates:
            if path.stem.lower() in LABEL_TABLE_STEMS and isinstance(self._open(path), Table):
                return self._read_tables(candidates)
        return self._read_folders_or_tables(candidates)

    def _read_folders_or_tables(self, candidates: list[PurePosixPath]) -> Listing:
        """Return a data set's images labelled by sub-folder names such as `red shoe/`.

        If those names are not labels, read the table files in `candidates` instead, and raise if
        that fails too.
        """
        likely_tables = list(filter(_has_table_suffix, candidates))
        try:
            listing = folders.read(self.folder, self.reviewed_names)
        except CzslError as folder_error:
            try:
                return self._read_tables(candidates)
            except NoHeader:
                if likely_tables:
                    raise
                if not candidates:
                    raise folder_error from None
                raise type(folder_error)(
                    f"{folder_error}\nNor has {join_words(map(str, candidates[:3]), 'or')} the "
                    "columns of a table."
                ) from None
        if likely_tables:
            warn(
                f"The folders' names are the labels. To read {likely_tables[0]}, name its columns."
            )
        return listing

    def _read_tables(self, candidates: list[PurePosixPath]) -> Listing:
        """Read the label tables among `candidates`, and return their images and labels combined.

        Of the files that have the required columns, only the least deeply nested are read. If the
        first of them is named after a split, as train.csv is, deeper tables named after splits are
        read too. Raise NoHeader if no file has the columns.
        """
        usable: dict[PurePosixPath, Table] = {}
        errors: dict[PurePosixPath, NoHeader] = {}
        for path in sorted(candidates, key=lambda path: len(path.parts)):
            first = next(iter(usable), path)
            both_name_splits = _split_of_table(first) and _split_of_table(path)
            if len(path.parts) == len(first.parts) or both_name_splits:
                opened = self._open(path)
                if isinstance(opened, Table):
                    usable[path] = opened
                elif isinstance(opened, NoHeader):
                    errors[path] = opened
        likely_errors = {path: error for path, error in errors.items() if _has_table_suffix(path)}
        if not usable:
            messages = list(map(str, (likely_errors or errors).values()))[:2]
            raise NoHeader("\n".join(messages) or f"{self.folder} has no table of labels.")
        splits_read = set(map(_split_of_table, usable))
        if all(splits_read) and not self.skip_unlabelled:
            for path, error in likely_errors.items():
                split = _split_of_table(path)
                if split and split not in splits_read:  # a whole split would be left out
                    raise CzslError(f"{error}\nIf it has no labels, move it out of the folder.")
        return self._concatenate(usable)

    def _open(self, path: PurePosixPath) -> Table | NoHeader | None:
        """Open a possible table of labels, and cache the outcome by its path.

        Return the Table, or (without raising it) a NoHeader error if the file lacks the label
        columns or holds a model's predictions. A file that cannot be parsed raises an error if it
        has a suffix that only tables have, such as .csv, and otherwise gives None.
        """
        if path not in self._opened:
            try:
                opened = table.open_table(self.folder / path, self.columns, self.locator)
                if "pair_accepted" in opened.header and path.stem.lower() != "labels":
                    raise NoHeader(
                        f"{opened.path} holds a model's answers, which are no labels. If a person "
                        f"has checked them all, name it labels{path.suffix}."
                    )
                self._opened[path] = opened
            except NoHeader as error:
                self._opened[path] = error
            except CzslError:
                if _has_table_suffix(path):
                    raise
                self._opened[path] = None
        return self._opened[path]

    def _concatenate(self, opened_tables: dict[PurePosixPath, Table]) -> Listing:
        """Read the rows of these label tables, and return all their images and labels combined.

        If there are several, a row with no split takes the one that its table is named after, as
        with train.csv. Raise if two tables list the same photo, unless they are named after
        different splits.
        """
        rows: list[LabelRow] = []
        origins: dict[str, Origin] = {}
        other_columns: dict[str, dict[str, str]] = {}
        skipped = 0
        for path, opened in opened_tables.items():
            split = _split_of_table(path) if len(opened_tables) > 1 else ""
            if not split and "train" in map(_split_of_table, opened_tables):  # such as testA.csv
                starts = (x for x in SPLIT_NAMES if path.stem.lower().startswith(x))
                split = SPLIT_NAMES.get(next(starts, ""), "") if len(opened_tables) > 1 else ""
            namesake = path.with_suffix("")  # the images of train.csv may be in train/
            table_folder = namesake if split and (self.folder / namesake).is_dir() else path.parent
            part = table.read(
                opened,
                self.columns,
                self.locator,
                self.skip_unlabelled,
                self.keep_unlabelled,
                "/".join(table_folder.parts),
            )
            for image in part.origins.keys() & origins.keys():
                other = PurePosixPath(origins[image].table)
                if not split or _split_of_table(other) in ("", split):
                    self._check_single_table([other, path])
            rows += [row._replace(split=row.split or split) for row in part.rows]
            origins = part.origins | origins
            skipped += part.skipped
            for title, values in part.other_columns.items():
                other_columns.setdefault(title, {}).update(values)
        if len(opened_tables) > 1:
            warn(f"These tables are read as one:{bullets(map(str, opened_tables))}")
        tags = tuple(self.columns.tags)
        return Listing(
            rows, skipped=skipped, tags=tags, origins=origins, other_columns=other_columns
        )

    def _check_single_table(self, paths: list[PurePosixPath]) -> None:
        """Raise a CzslError that asks the user to keep one label table, if `paths` has several."""
        if len(paths) > 1:
            raise CzslError(
                f"{self.folder} has both {' and '.join(map(str, paths))}. Keep only the one that "
                "holds the labels."
            )


def _warn_about_unlisted_images(image_locator: Locator, listing: Listing) -> None:
    """Warn about the images in a data set's folder that its label tables do not mention."""
    listed = {row.image for row in listing.rows}
    unlisted = [image for image in image_locator.images if image not in listed]
    if unlisted:
        table_names = sorted({origin.table for origin in listing.origins.values()})
        warn(
            f"{f'{table_names[0]} has' if len(table_names) == 1 else 'The tables have'} no label "
            f"for {pluralize(len(unlisted), 'image')} in the folder, left out:{bullets(unlisted)}"
        )
