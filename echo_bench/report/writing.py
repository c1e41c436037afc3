"""Writes the report of one study, or one page for several."""

from collections.abc import Sequence
from typing import Any

from echo_bench.report import markup
from echo_bench.report.figures import drawing, style
from echo_bench.report.page import page
from echo_bench.report.results import Results
from echo_bench.report.summary import as_rows
from echo_bench.storage import files

PAGE = "index.html"


def write_report(
    folder: files.Location,
    studies: Sequence[tuple[Results, dict[str, Any]]],
    look: style.Look | None = None,
) -> None:
    """Each study comes with its summary. Of several, each gets a numbered folder for its files."""
    shown = []
    names = [results.study.workload for results, _ in studies]
    for index, (results, summary) in enumerate(studies):
        drawn = list(drawing.render(results, look or style.Look()))
        _write_files(folder / str(index) if len(studies) > 1 else folder, results, summary, drawn)
        name = names[index] if names.count(names[index]) == 1 else results.where
        shown.append((name, summary, drawn))
    files.write_bytes(folder / PAGE, page(shown).encode())


def _write_files(
    folder: files.Location, results: Results, summary: dict[str, Any], drawn: list[drawing.Drawn]
) -> None:
    # What an earlier report drew and this one does not would pass for current.
    present = files.names_in(folder)
    stale = set(drawing.kinds(results)) - {each.name for each in drawn}
    for name in present if "summary.json" in present else ():
        stem, _, suffix = name.rpartition(".")
        if stem in stale and suffix in (*style.FORMATS, "csv"):
            files.remove(folder / name)
    files.write_json(folder / "summary.json", summary)
    files.write_csv(folder / "summary.csv", as_rows(summary))
    files.write_bytes(folder / "summary.md", markup.markdown(summary).encode())
    files.write_bytes(folder / "summary.tex", markup.latex(summary).encode())
    for each in drawn:
        files.write_csv(folder / f"{each.name}.csv", each.rows)
        for suffix, content in each.files.items():
            files.write_bytes(folder / f"{each.name}.{suffix}", content)
