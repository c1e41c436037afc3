"""A summary as Markdown and as LaTeX. Users' names stay text in both."""

import re
from typing import Any

from echo_bench.report.tables import Table, tables

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After the end of a row, these would be taken as its options.
    "[": "{[}",
    "*": "{*}",
}
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&#$~!]|(?<![^\W_])_|_(?![^\W_])")


def markdown(summary: dict[str, Any]) -> str:
    parts = [_as_markdown(summary["answer"])]
    for table in tables(summary):
        lines = [list(map(_as_markdown, row)) for row in (table.header, *table.rows)]
        lines.insert(1, ["---", *["---:"] * (len(table.header) - 1)])
        parts += [_as_markdown(table.title) + ".", "\n".join(f"| {' | '.join(x)} |" for x in lines)]
    if remarks := [f"Warning: {text}" for text in summary["warnings"]] + summary["notes"]:
        parts.append("\n".join(f"- {_as_markdown(text)}" for text in remarks))
    return "\n\n".join(parts) + "\n"


def latex(summary: dict[str, Any]) -> str:
    """Tables to `\\input`, which need the package booktabs."""
    return "\n".join(["% Needs \\usepackage{booktabs}", *map(_latex_table, tables(summary))])


def _latex_table(table: Table) -> str:
    header, *rows = (
        " & ".join(map(_as_latex, row)) + r" \\" for row in (table.header, *table.rows)
    )
    lines = [
        r"\begin{table}",
        r"\centering\footnotesize",
        rf"\caption{{{_as_latex(table.title)}.}}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _as_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


def _as_latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))
