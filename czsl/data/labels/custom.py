"""A user's folder, in whichever layout it has. It is only ever read."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from czsl.config.params import Columns, Incomplete
from czsl.data.labels import cells, field, folders, reviewed, table
from czsl.data.labels.locator import Locator
from czsl.data.labels.table import NoHeader, Table
from czsl.data.listing import SPLIT_NAMES, Listing
from czsl.data.photos.finding import is_clutter
from czsl.errors import CzslError, bullets, join_words, pluralize, warn

USUAL = Columns()
STEMS = ("labels", "metadata")
GENERAL = re.compile("|labels?|meta|metadata|data|annotations?|images?|list|set|split|products")
DEPTH = 2  # of the folders in which tables are looked for, as in data/train/


def read(folder: Path, columns: Columns = USUAL, skip_unlabelled: bool = False) -> Listing:
    locate = locator(folder)
    if "object" in columns.roles and reviewed.place(folder).exists():
        decisions = reviewed.read(locate)
        others = with_gaps(locate, columns, decisions.names())
        return reviewed.laid_over(others, decisions, locate)
    listing = _Folder(locate, columns, skip_unlabelled).read()
    if listing.origins:
        _note_unlisted(locate, listing)
    return listing


def locator(folder: Path) -> Locator:
    if not folder.is_dir():
        raise CzslError(f"{folder} is not a folder. Give the folder that holds the images.")
    return Locator(folder)


def with_gaps(locate: Locator, columns: Columns, known: folders.Known) -> Listing:
    """The labels besides reviewed.csv, of which any or all may be missing.

    Folders such as 2024/March/ are no labels, which shows in their sharing no `known` name.
    """
    tags = tuple(columns.tags)
    for kind in (Incomplete.of(columns), Incomplete.of(columns, only_images=True)):
        with suppress(NoHeader, folders.NoLabels):
            listing = _Folder(locate, kind, False, known).read()
            rows = [row._replace(tags=row.tags or ("",) * len(tags)) for row in listing.rows]
            return replace(listing, rows=rows, tags=tags)
    for name in tables(locate.names):
        if name.suffix.lower() in cells.SUFFIXES:
            if name.stem.lower() == "labels" or columns.model_copy(update={"tags": []}) != USUAL:
                table.opened(locate.folder / name, Incomplete.of(columns), locate)  # says why not
            warn(f"No labels are read from {name}. If it has some, name its columns.")
    return Listing([], tags=tags)


def tables(names: Iterable[str]) -> list[PurePosixPath]:
    """Those of a folder's files that may hold its labels, besides reviewed.csv."""
    found = []
    for name in names:
        if name.lower().endswith(cells.SUFFIXES + cells.OTHER_SUFFIXES):
            path, depth = PurePosixPath(name), name.count("/")
            is_named = path.stem.lower() in STEMS or _split_named(path.stem)
            deepest = DEPTH if is_named or path.suffix.lower() in cells.SUFFIXES else 0
            if depth <= deepest and path.name.lower() != reviewed.NAME:
                found.append(path)
    own = [p for p in found if str(p).lower() in (f"labels{suffix}" for suffix in cells.SUFFIXES)]
    return own or found


def _split_named(stem: str) -> str:
    """As train, val2017 and test_labels are, and test_tubes is not."""
    own = [word for word in re.split(r"[\W\d_]+", stem.lower()) if not GENERAL.fullmatch(word)]
    return SPLIT_NAMES.get(" ".join(own), "")


def _split_of(name: PurePosixPath) -> str:
    named = filter(None, map(_split_named, [name.stem, *name.parts[-2::-1]]))
    return next(named, "")


class _Folder:
    def __init__(
        self, locate: Locator, columns: Columns, skip: bool, known: folders.Known | None = None
    ) -> None:
        self.locate, self.columns, self.skip, self.gaps = locate, columns, skip, bool(known)
        self._tables: dict[PurePosixPath, Table | NoHeader | None] = {}
        self.folder, self.known = locate.folder, known

    def read(self) -> Listing:
        every, folder = tables(self.locate.names), self.folder
        likely = [path for path in every if path.suffix.lower() in cells.SUFFIXES]
        if own := [path for path in likely if str(path.with_suffix("")).lower() == "labels"]:
            self._check_one(own)
            return self._of_tables(own)
        is_mapped = self.columns.named().keys() - set(self.columns.tags if self.gaps else ())
        if is_mapped or "object" not in self.columns.roles:
            if not every:
                raise NoHeader(f"Columns are named, but {folder} has no table, such as labels.csv.")
            return self._of_tables(every)
        if (folder / field.METADATA).is_file():
            return field.read(folder)
        # Beside one folder a pair, such a table may hold anything.
        if any(
            path.stem.lower() in STEMS and isinstance(self._opened(path), Table) for path in every
        ):
            return self._of_tables(every)
        try:
            listing = folders.read(folder, self.known)
        except CzslError as error:
            try:
                return self._of_tables(every)
            except NoHeader:
                if likely:
                    raise
                others = (
                    f"\nNor has {join_words(map(str, every[:3]), 'or')} the columns of a table."
                    if every
                    else ""
                )
                raise type(error)(f"{error}{others}") from None
        if likely:
            warn(f"The folders' names are the labels. To read {likely[0]}, name its columns.")
        return listing

    def _of_tables(self, names: list[PurePosixPath]) -> Listing:
        """Those nearest to the top that have the columns and, with a split's, the other splits'."""
        found, refusals = dict[PurePosixPath, Table](), dict[PurePosixPath, NoHeader]()
        for name in sorted(names, key=lambda name: len(name.parts)):
            first = next(iter(found), name)
            if len(name.parts) == len(first.parts) or (_split_of(first) and _split_of(name)):
                match self._opened(name):
                    case Table() as own:
                        found[name] = own
                    case NoHeader() as error:
                        refusals[name] = error
        likely = {n: error for n, error in refusals.items() if n.suffix.lower() in cells.SUFFIXES}
        if not found:
            texts = list(map(str, (likely or refusals).values()))[:2]
            raise NoHeader("\n".join(texts) or f"{self.folder} has no table of labels.")
        splits = set(map(_split_of, found))
        for name in likely:  # or a whole split would be left out
            if "" not in splits and _split_of(name) not in (*splits, "") and not self.skip:
                raise CzslError(f"{likely[name]}\nIf it has no labels, move it out of the folder.")
        return self._joined(found)

    def _opened(self, name: PurePosixPath) -> Table | NoHeader | None:
        if name not in self._tables:
            try:
                found = self._tables[name] = table.opened(
                    self.folder / name, self.columns, self.locate
                )
                if "pair_accepted" in found.names and name.stem.lower() != "labels":
                    raise NoHeader(
                        f"{found.path} holds a model's answers, which are no labels. If a person "
                        f"has checked them all, name it labels{name.suffix}."
                    )
            except CzslError as error:
                if name.suffix.lower() in cells.SUFFIXES and not isinstance(error, NoHeader):
                    raise
                self._tables[name] = error if isinstance(error, NoHeader) else None
        return self._tables[name]

    def _joined(self, found: dict[PurePosixPath, Table]) -> Listing:
        """Tables of different photos are parts of one. Two of the same photos are rivals."""
        whole = Listing([], tags=tuple(self.columns.tags))
        for name, own in found.items():
            split, beside = _split_of(name) * (len(found) > 1), name.with_suffix("")
            within = beside if split and (self.folder / beside).is_dir() else name.parent
            part = table.read(
                own, self.columns, self.locate, self.skip, self.gaps, "/".join(within.parts)
            )
            for image in part.origins.keys() & whole.origins.keys():
                other = PurePosixPath(whole.origins[image].table)
                if not split or _split_of(other) in ("", split):
                    self._check_one([other, name])
            whole.rows.extend(row._replace(split=row.split or split) for row in part.rows)
            whole = replace(
                whole, skipped=whole.skipped + part.skipped, origins=part.origins | whole.origins
            )
        if len(found) > 1:
            warn(f"These tables are read as one:{bullets(map(str, found))}")
        return whole

    def _check_one(self, names: list[PurePosixPath]) -> None:
        if len(names) > 1:
            raise CzslError(
                f"{self.folder} has both {' and '.join(map(str, names))}. Keep only the one that "
                "holds the labels."
            )


def _note_unlisted(locate: Locator, listing: Listing) -> None:
    named = {row.image for row in listing.rows}
    if hidden := sorted(name for name in named if any(map(is_clutter, name.split("/")))):
        warn(
            "These images are hidden, so a change to them reruns nothing. Rename them or their "
            f"folder:{bullets(hidden)}"
        )
    if unlisted := [name for name in locate.images if name not in named]:
        own = sorted({origin.table for origin in listing.origins.values()})
        warn(
            f"{f'{own[0]} has' if len(own) == 1 else 'The tables have'} no label for "
            f"{pluralize(len(unlisted), 'image')} in the folder, left out:{bullets(unlisted)}"
        )
