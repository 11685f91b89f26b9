"""A table of results as Markdown, LaTeX or CSV."""

import itertools
import re
from typing import Any

import numpy as np
import pandas as pd
from tabulate import tabulate

from czsl.formats.spreadsheets import to_csv
from czsl.report.tables import Quoted, Spread
from czsl.report.text import visible

Table = list[dict[str, Any]]
# What every line has in common of these goes into a caption.
CONSTANT = ("data", "backbone", "tuning", "method", "variant", "difference", "split", "seeds")
LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
    **{"±": r"$\pm$", "−": "$-$", "–": "--", "`": r"\textasciigrave{}", '"': r"\texttt{\char34}"},
}
EVERY_ENGINE = set("ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿŒœŠšŽžČčŘřŁł")


def render(table: Table, style: str) -> str:
    if style == "csv":
        return to_csv(pd.DataFrame(map(_spread_out, table)))
    common = {
        k: v for k, v in table[0].items() if k in CONSTANT and all(line[k] == v for line in table)
    }
    caption = "; ".join(f"{key}: {value}" for key, value in common.items() if value != "")
    columns = [key for key in table[0] if key not in common]
    if style == "latex":
        return _for_a_paper(table, [key for key in columns if key != "row"], caption)
    cells = [[_as_markdown(str(line[key])) for key in columns] for line in table]
    body = tabulate(cells, list(map(_as_markdown, columns)), "github", disable_numparse=True)
    return f"{_as_markdown(caption)}\n\n{body}\n"


def _for_a_paper(table: Table, columns: list[str], caption: str) -> str:
    """It needs the package graphicx, with which it shrinks to the page's width if it must."""
    figures, lines = [key for key in columns if isinstance(table[0][key], Spread)], []
    for _, same_data in itertools.groupby(table, lambda line: line["data"].partition(" (")[0]):
        own = list(same_data)
        best = {key: _best([line[key] for line in own]) for key in figures}
        for line in own:
            cells = {key: _as_latex(str(line[key])) for key in columns}
            for key in (
                k for k in figures if type(line[k]) is Spread and round(line[k].mean, 1) == best[k]
            ):
                cells[key] = rf"\textbf{{{cells[key]}}}"
            lines.append(" & ".join(cells.values()) + r" \\")
        lines.append(r"\hline")
    if figures:
        caption += (
            ". S and U are the best accuracies on seen and unseen pairs, and HM is their best "
            "harmonic mean, in percent. ± is the standard deviation over seeds"
        ) + ", and the best measured figures are bold" * (r"\textbf" in "".join(lines))
    layout = "".join("l" if isinstance(table[0][key], str) else "r" for key in columns)
    titles = (_as_latex(key[0].upper() + key[1:]) for key in columns)
    return "\n".join([
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{_as_latex(caption[:1].upper() + caption[1:])}.}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{layout}}}",
        r"\hline",
        " & ".join(titles) + r" \\",
        r"\hline",
        *lines,
        r"\end{tabular}}",
        "\\end{table*}\n",
    ])  # fmt: skip


def _best(figures: list[Spread]) -> float | None:
    """As it is printed. There is none where only one was measured."""
    means = [own.mean for own in figures if not (isinstance(own, Quoted) or np.isnan(own.mean))]
    return round(max(means), 1) if means[1:] else None


def _as_latex(text: str) -> str:
    """Also of a `[` or `*` that starts a row."""
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_sign, visible(text))))


def _latex_sign(sign: str) -> str:
    if sign in LATEX or sign.isascii() or sign in EVERY_ENGINE:
        return LATEX.get(sign, sign)
    # pdfLaTeX stops at a letter that it lacks. LuaLaTeX and XeLaTeX take any.
    return f"\\ifx\\Umathchar\\undefined{{[U+{ord(sign):04X}]}}\\else {sign}\\fi{{}}"


def _as_markdown(text: str) -> str:
    return re.sub(r"[\\`*<>|\[\]$~&]|(?<!\w)_|_(?!\w)", r"\\\g<0>", visible(text))


def _spread_out(line: dict[str, Any]) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for key, value in line.items():
        if isinstance(value, Spread):
            cells[f"{key} mean"] = round(value.mean, 2)
            cells[f"{key} std"] = None if value.std is None else round(value.std, 2)
        else:
            cells[key] = value
    return cells
