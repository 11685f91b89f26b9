"""A user's folder, in whichever of the three layouts it has. It is only ever read."""

from contextlib import suppress
from pathlib import Path

from czsl.config.params import Columns
from czsl.data.labels import cells, field, folders, table
from czsl.data.listing import Listing
from czsl.data.photos import finding
from czsl.data.photos.finding import is_clutter
from czsl.errors import CzslError, bullets, counted, warn

USUAL = Columns()


def read(folder: Path, columns: Columns = USUAL, skip_unlabelled: bool = False) -> Listing:
    if not folder.is_dir():
        raise CzslError(
            f"{folder} is not a folder. Give the folder that holds the images and labels."
        )
    tables = [path for path in sorted(folder.iterdir()) if _is_table(path)]
    if named := [path for path in tables if path.stem.lower() == "labels"]:
        return _one_of(named, columns, skip_unlabelled, all_hold_labels=True)
    if columns != USUAL and not tables:
        raise table.NoHeader(f"Columns are named, but {folder} has no .csv, .tsv or .xlsx file.")
    if columns == USUAL:
        if (folder / field.METADATA).is_file():
            return field.read(folder)
        if metadata := [path for path in tables if path.stem.lower() == "metadata"]:
            with suppress(table.NoHeader):  # beside one folder a pair, it may hold anything
                return _one_of(metadata, columns, skip_unlabelled)
        try:
            listing = folders.read(folder)
        except CzslError:
            if not tables:
                raise
        else:
            if tables:
                warn(f"The folders' names are the labels. To read {tables[0]}, name its columns.")
            return listing
    return _one_of(tables, columns, skip_unlabelled)


def _is_table(path: Path) -> bool:
    return not is_clutter(path.name) and path.suffix.lower() in cells.SUFFIXES and not path.is_dir()


def _one_of(
    tables: list[Path], columns: Columns, skip: bool, all_hold_labels: bool = False
) -> Listing:
    """The one table that has the columns."""
    found, refusals = {}, []
    for path in [] if all_hold_labels and len(tables) > 1 else tables:
        try:
            found[path] = table.read(path, columns, skip)
        except table.NoHeader as error:
            refusals.append(str(error))
    if len(found) == 1:
        path, listing = found.popitem()
        _note_unlisted(path, listing)
        return listing
    if refusals and not found:
        raise table.NoHeader("\n".join(refusals))
    names = " and ".join(path.name for path in found or tables)
    raise CzslError(
        f"{tables[0].parent} has both {names}. Keep only the one that holds the labels."
    )


def _note_unlisted(table: Path, listing: Listing) -> None:
    listed = {row.image for row in listing.rows}
    if hidden := sorted(name for name in listed if any(map(is_clutter, name.split("/")))):
        warn(
            "These images are hidden, so a change to them reruns nothing. Rename them or their "
            f"folder:{bullets(hidden, 10)}"
        )
    if unlisted := [name for name in finding.names(table.parent) if name not in listed]:
        count = counted(len(unlisted), "image")
        warn(
            f"{table.name} has no label for {count} in its folder, left out:{bullets(unlisted, 10)}"
        )
