"""CSV in which a user's text stays text when a spreadsheet opens it."""

import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def to_csv(table: pd.DataFrame) -> str:
    """A text cell that would start a formula gets a leading apostrophe. Numbers are untouched."""

    def literal(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell

    return table.map(literal).to_csv(index=False, lineterminator="\n")
