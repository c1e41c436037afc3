"""Writes a study's report into its folder."""

from typing import Any

from echo_bench.report import figures
from echo_bench.report.results import Results
from echo_bench.report.summary import as_rows
from echo_bench.store import files
from echo_bench.store.folder import Folder
from echo_bench.store.tables import write_tables


def write_report(folder: Folder, results: Results, summary: dict[str, Any]) -> list[files.Location]:
    """Writes the tables, the summary and the figures, and returns the figures' paths."""
    write_tables(folder, results.study, results.stored)
    files.write_json(folder.report_path / "summary.json", summary)
    files.write_csv(folder.report_path / "summary.csv", as_rows(summary))
    drawn = dict(figures.render(results))
    for name, content in drawn.items():
        files.write_bytes(folder.report_path / name, content)
    for name in {f"{name}.{suffix}" for name in figures.NAMES for suffix in figures.FORMATS}:
        if name not in drawn:
            files.remove(folder.report_path / name)
    return [folder.report_path / name for name in drawn]
