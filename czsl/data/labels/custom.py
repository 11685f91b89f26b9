"""A user's folder, in whichever layout it has. It is only ever read."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from czsl.config.params import Columns, Incomplete
from czsl.data.labels import cells, field, folders, reviewed, table
from czsl.data.labels.locator import Locator
from czsl.data.labels.table import NoHeader
from czsl.data.listing import SPLIT_NAMES, Listing
from czsl.data.photos.finding import is_clutter
from czsl.data.vocabulary import identity
from czsl.errors import CzslError, bullets, counted, listed, warn

USUAL = Columns()
STEMS = ("labels", "metadata")
DEPTH = 2  # of the folders in which tables are looked for, as in data/train/


def read(folder: Path, columns: Columns = USUAL, skip_unlabelled: bool = False) -> Listing:
    locate = locator(folder)
    if "object" in columns.roles and reviewed.place(folder).exists():
        decisions = reviewed.read(locate)
        names = list(decisions.names())  # a few corrections say nothing against the folders' names
        others = with_gaps(
            locate, columns, names if len(names) >= 10 or len(set(names)) > 3 else ()
        )
        return reviewed.laid_over(others, decisions, locate)
    listing = _Folder(locate, columns, skip_unlabelled, gaps=False).read()
    if listing.origins:
        _note_unlisted(locate, listing)
    return listing


def locator(folder: Path) -> Locator:
    if not folder.is_dir():
        raise CzslError(f"{folder} is not a folder. Give the folder that holds the images.")
    return Locator(folder)


def with_gaps(locate: Locator, columns: Columns, known: Iterable[str]) -> Listing:
    """The labels besides reviewed.csv, of which any or all may be missing.

    Folders such as 2024/March/ are no labels, which shows in their sharing no `known` name.
    """
    tags, names = tuple(columns.tags), set(map(identity, known))
    for kind in (Incomplete.of(columns), Incomplete.of(columns, only_images=True)):
        with suppress(NoHeader, folders.NoLabels):
            listing = _Folder(locate, kind, False, gaps=True, known=names).read()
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


def _split_named(text: str) -> str:
    found = {SPLIT_NAMES.get(word) for word in re.split(r"[\W_]+", text.lower())} - {None}
    return str(found.pop()) if len(found) == 1 else ""


class _Folder:
    def __init__(
        self, locate: Locator, columns: Columns, skip: bool, gaps: bool, known: Iterable[str] = ()
    ) -> None:
        self.locate, self.columns, self.skip, self.gaps = locate, columns, skip, gaps
        self.folder, self.known = locate.folder, set(known)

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
        with suppress(NoHeader):  # beside one folder a pair, they may hold anything
            return self._of_tables([path for path in every if path.stem.lower() in STEMS])
        try:
            listing = folders.read(folder, self.known)
        except CzslError as error:
            try:
                return self._of_tables(every)
            except NoHeader:
                if likely:
                    raise
                others = (
                    f"\nNor has {listed(map(str, every[:3]), 'or')} the columns of a table."
                    if every
                    else ""
                )
                raise type(error)(f"{error}{others}") from None
        if likely:
            warn(f"The folders' names are the labels. To read {likely[0]}, name its columns.")
        return listing

    def _of_tables(self, names: list[PurePosixPath]) -> Listing:
        """Those nearest to the top that have the columns. Each folder or split may have its own."""
        refusals = []
        for depth in range(DEPTH + 1):
            found = {}
            for name in (name for name in names if len(name.parts) == depth + 1):
                try:
                    found[name] = self._opened(name)
                except CzslError as error:
                    is_likely = name.suffix.lower() in cells.SUFFIXES
                    if is_likely and not isinstance(error, NoHeader):
                        raise
                    refusals += [(not is_likely, str(error))] * isinstance(error, NoHeader)
            if found:
                return self._joined(found)
        likeliest = [text for odd, text in refusals if odd == min(refusals)[0]]
        raise NoHeader("\n".join(likeliest[:2]) or f"{self.folder} has no table of labels.")

    def _opened(self, name: PurePosixPath) -> table.Table:
        found = table.opened(self.folder / name, self.columns, self.locate)
        if "pair_accepted" in found.names and name.stem.lower() != "labels":
            raise NoHeader(
                f"{found.path} holds a model's answers, which are no labels. If a person has "
                f"checked them all, name it labels{name.suffix}."
            )
        return found

    def _joined(self, found: dict[PurePosixPath, table.Table]) -> Listing:
        def place(name: PurePosixPath) -> tuple[PurePosixPath, str]:
            return name.parent, _split_named(name.stem)

        for name in found:
            same = [
                n for n in found if n.parent == name.parent and place(n)[1] in ("", place(name)[1])
            ]
            self._check_one(sorted({name, *same}))
        whole = Listing([], tags=tuple(self.columns.tags))
        for name, own in found.items():
            part = table.read(own, self.columns, self.locate, self.skip, self.gaps)
            split = _split_named(str(name.with_suffix(""))) if len(found) > 1 else ""
            whole.rows.extend(row._replace(split=row.split or split) for row in part.rows)
            origins = part.origins | whole.origins
            whole = replace(whole, skipped=whole.skipped + part.skipped, origins=origins)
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
            f"{own[0] if len(own) == 1 else 'Each table'} has no label for "
            f"{counted(len(unlisted), 'image')} in its folder, left out:{bullets(unlisted)}"
        )
