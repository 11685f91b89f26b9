"""This module reads and writes drawn-split.csv, which says where each drawn photo has gone.

A photo keeps that split when the data changes. The file has the draws for all values of the split's
params that a project has run with, and it remembers photos that have since been removed.
"""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from czsl.config.params import Splitting
from czsl.data.listing import ALL_SPLITS, LabelRow
from czsl.data.vocabulary import SPLITS, identity
from czsl.errors import CzslError, first_line
from czsl.formats import spreadsheets

COLUMNS = ["draw", "photo", "attribute", "object", "split"]


class EarlierDraw(NamedTuple):
    """This holds the splits that photos have had."""

    splits: dict[str, int]  # indices into SPLITS, by the hash of the photo's file
    unseen: set[tuple[str, str]]  # the pairs that had no photo in train


def read(path: Path, params: Splitting) -> EarlierDraw:
    """Return the splits that were drawn with these params. There are none if the file is absent."""
    table = _read_table(path)
    rows = table[(table.draw == _name(params)) & table.split.isin(SPLITS)]
    names = (rows[kind].map(spreadsheets.unescape_formula).map(identity) for kind in COLUMNS[2:4])
    pairs = list(zip(*names, strict=True))
    trained = {pair for pair, split in zip(pairs, rows.split, strict=True) if split == "train"}
    splits = dict(zip(rows.photo.str.removeprefix("p"), map(SPLITS.index, rows.split), strict=True))
    return EarlierDraw(splits, set(pairs) - trained)


def updated(path: Path, params: Splitting, rows_by_hash: dict[str, LabelRow]) -> str:
    """Return the file's text with the splits of these photos added."""
    rows = [
        # The letter keeps a spreadsheet from taking the hash for a number.
        (_name(params), f"p{file_hash}", row.attribute, row.object, row.split)
        for file_hash, row in rows_by_hash.items()
    ]
    earlier = _read_table(path).map(spreadsheets.unescape_formula)
    table = pd.concat([earlier, pd.DataFrame(rows, columns=COLUMNS)])
    table = table.drop_duplicates(["draw", "photo"], keep="last").sort_values(["draw", "photo"])
    return spreadsheets.to_csv(table)


def _name(params: Splitting) -> str:
    """Return the text that stands for these params in the column `draw`."""
    return f"seed={params.seed} unseen={params.unseen:g} held_out={params.held_out:g}"


def _read_table(path: Path) -> pd.DataFrame:
    """Return the file's rows as text. Raise if it is not as czsl writes it."""
    if not path.is_file():
        return pd.DataFrame(columns=COLUMNS, dtype=str)
    advice = "Restore it with git, or delete it to have the split drawn anew."
    try:
        table = pd.read_csv(path, dtype=str, keep_default_na=False, usecols=COLUMNS)
    except ValueError as error:
        raise CzslError(f"{path} cannot be read ({first_line(error)}). {advice}") from None
    if not table.split.isin(ALL_SPLITS).all():
        raise CzslError(f"{path} has a row with no split, as after a merge conflict. {advice}")
    return table
