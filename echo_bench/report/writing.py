"""Writes a study's report into its folder."""

from pathlib import Path
from typing import Any

from echo_bench.report import figures
from echo_bench.report.results import Results
from echo_bench.report.summary import as_rows, summarize
from echo_bench.store import files
from echo_bench.store.folder import Folder
from echo_bench.store.tables import write_tables


def write_report(folder: Folder) -> tuple[dict[str, Any], list[Path]]:
    """Writes the tables, the summary and the figures. Returns the summary and the figures' paths."""
    results = Results.read(folder)
    summary = summarize(results)
    write_tables(folder, results.study, {each.cell.name: each.searches for each in results.cells})
    files.write_json(folder.report_path / "summary.json", summary)
    files.write_csv(folder.report_path / "summary.csv", as_rows(summary))
    drawn = dict(figures.render(results))
    for name, content in drawn.items():
        files.write_bytes(folder.report_path / name, content)
    for name in {f"{name}.{suffix}" for name in figures.NAMES for suffix in figures.FORMATS}:
        if name not in drawn:
            (folder.report_path / name).unlink(missing_ok=True)
    return summary, [folder.report_path / name for name in drawn]
