"""Renders a table of results as Markdown, LaTeX or CSV."""

import itertools
import re
from typing import Any

import numpy as np
import pandas as pd
from tabulate import tabulate

from czsl.formats.spreadsheets import to_csv
from czsl.report.tables import Quoted, Spread
from czsl.report.text import escape_invisible

Table = list[dict[str, Any]]
# If one of these columns has the same value in every row, it moves into the caption.
CONSTANT = (
    "data",
    "backbone",
    "tuning",
    "method",
    "scoring",
    "name",
    "changed",
    "variant",
    "difference",
    "split",
    "seeds",
)
# How to write the characters that are special in LaTeX, or that its default font lacks.
LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
    **{"±": r"$\pm$", "−": "$-$", "–": "--", "`": r"\textasciigrave{}", '"': r"\texttt{\char34}"},
}
# The letters outside ASCII that every LaTeX engine can typeset.
EVERY_ENGINE = set("ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿŒœŠšŽžČčŘřŁł")


def render(table: Table, style: str) -> str:
    """Return the table as text in the style "csv", "latex" or "markdown"."""
    if style == "csv":
        return to_csv(pd.DataFrame(map(_split_mean_and_std, table)))
    shared = {
        key: value
        for key, value in table[0].items()
        if key in CONSTANT and all(row[key] == value for row in table)
    }
    caption = "; ".join(f"{key}: {value}" for key, value in shared.items() if value != "")
    columns = [key for key in table[0] if key not in shared]
    if style == "latex":
        # A study's names say in short what its variants do, if no two rows share one.
        keys = [(row["data"], row["method"], row["name"]) for row in table if row.get("name")]
        is_named = "name" in columns and len(set(keys)) == len(keys) == len(table)
        is_study = "changed" not in table[0]
        left_out = ("row", "variant") if is_named and is_study else ("row", "changed")
        return _latex_table(table, [key for key in columns if key not in left_out], caption)
    cells = [[_escape_markdown(str(row[key])) for key in columns] for row in table]
    body = tabulate(cells, list(map(_escape_markdown, columns)), "github", disable_numparse=True)
    return f"{_escape_markdown(caption)}\n\n{body}\n"


def _latex_table(table: Table, columns: list[str], caption: str) -> str:
    """Return the rows as a LaTeX table, with each data set's best mean of each metric in bold.

    It needs the packages booktabs and graphicx, and shrinks to the page's width if it must. Numbers
    quoted from papers are never bold.
    """
    metric_columns = [key for key in columns if isinstance(table[0][key], Spread)]
    lines = []
    for _, group in itertools.groupby(table, lambda row: row["data"].partition(" (")[0]):
        dataset_rows = list(group)
        best = {key: _best_mean([row[key] for row in dataset_rows]) for key in metric_columns}
        for row in dataset_rows:
            cells = {key: _escape_latex(str(row[key])) for key in columns}
            for key in metric_columns:
                is_measured = type(row[key]) is Spread  # and not its subclass, Quoted
                if is_measured and round(row[key].mean, 1) == best[key]:
                    cells[key] = rf"\textbf{{{cells[key]}}}"
            lines.append(" & ".join(cells.values()) + r" \\")
        lines.append(r"\midrule")
    if metric_columns:
        caption += (
            ". S and U are the best accuracies on seen and unseen pairs, and HM is their best "
            "harmonic mean, in percent. ± is the standard deviation over seeds"
        )
        if any(r"\textbf" in line for line in lines):
            caption += ", and the best measured figures are bold"
    layout = "".join("l" if isinstance(table[0][key], str) else "r" for key in columns)
    return "\n".join([
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{_escape_latex(caption[:1].upper() + caption[1:])}.}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{layout}}}",
        r"\toprule",
        *_latex_header(columns, metric_columns),
        r"\midrule",
        *lines[:-1],
        r"\bottomrule",
        r"\end{tabular}}",
        "\\end{table*}\n",
    ])  # fmt: skip


def _latex_header(columns: list[str], metric_columns: list[str]) -> list[str]:
    """Return the lines of a table's header, in which each world's metrics stand under its name."""
    groups, rules = [], []
    titles: list[str] = []
    for world, keys in itertools.groupby(columns, lambda x: x.split()[0] * (x in metric_columns)):
        names = [key.removeprefix(world).strip() for key in keys]
        title = f"{world.capitalize()} world" if world else ""
        groups.append(rf"\multicolumn{{{len(names)}}}{{c}}{{{title}}}")
        if world:
            rules.append(rf"\cmidrule(lr){{{len(titles) + 1}-{len(titles) + len(names)}}}")
        titles += [_escape_latex(name[0].upper() + name[1:]) for name in names]
    above = [" & ".join(groups) + r" \\", " ".join(rules)] if rules else []
    return [*above, " & ".join(titles) + r" \\"]


def _best_mean(cells: list[Spread]) -> float | None:
    """Return the highest mean among the cells, rounded to one decimal place.

    Cells that are NaN or quoted from a paper do not count. Return None if fewer than two remain.
    """
    means = [cell.mean for cell in cells if not (isinstance(cell, Quoted) or np.isnan(cell.mean))]
    return round(max(means), 1) if len(means) > 1 else None


def _escape_latex(text: str) -> str:
    """Return the text escaped for LaTeX, including a `[` or `*` that may start a table's row."""
    escaped = "".join(map(_escape_latex_character, escape_invisible(text)))
    return re.sub("-(?=-)", "-{}", escaped)  # LaTeX would join two hyphens into a dash


def _escape_latex_character(character: str) -> str:
    """Return LaTeX that prints the character, or its code point on an engine that lacks it."""
    if character in LATEX or character.isascii() or character in EVERY_ENGINE:
        return LATEX.get(character, character)
    # pdfLaTeX stops at a letter that it lacks. LuaLaTeX and XeLaTeX take any.
    return f"\\ifx\\Umathchar\\undefined{{[U+{ord(character):04X}]}}\\else {character}\\fi{{}}"


def _escape_markdown(text: str) -> str:
    """Return the text with a backslash before each character that Markdown would interpret."""
    return re.sub(r"[\\`*<>|\[\]$~&]|(?<!\w)_|_(?!\w)", r"\\\g<0>", escape_invisible(text))


def _split_mean_and_std(row: dict[str, Any]) -> dict[str, Any]:
    """Return the row with each metric as two columns, its mean and its standard deviation."""
    cells: dict[str, Any] = {}
    for key, value in row.items():
        if isinstance(value, Spread):
            cells[f"{key} mean"] = round(value.mean, 2)
            cells[f"{key} std"] = None if value.std is None else round(value.std, 2)
        else:
            cells[key] = value
    return cells
