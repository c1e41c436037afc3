"""`report`: judge stored studies, and write their page, tables and figures."""

import errno
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from echo_bench import values
from echo_bench.errors import InputError
from echo_bench.loggers.tensorboard import write_events
from echo_bench.report.figures.style import Look
from echo_bench.report.results import Results
from echo_bench.report.summary import summarize
from echo_bench.report.writing import PAGE, write_report
from echo_bench.storage.files import as_path, collector_paused
from echo_bench.study.folder import Folder
from echo_bench.study.tables import write_tables

_log = logging.getLogger(__name__)


class Report(NamedTuple):
    """Studies and their summaries. `note` says where the report is, or why there is none."""

    studies: list[Results]
    summaries: list[dict[str, Any]]
    note: str


@collector_paused()
def report(
    folders: Sequence[str],
    out: str | None,
    target: float | str | None,
    cells: Sequence[str],
    rename: Sequence[str],
    look: Look,
    tensorboard: str | None,
    ratio: float | str | None = None,
) -> Report:
    at = values.optional(values.positive)("--R", ratio)
    if len(folders) > 1 and not out:
        raise InputError("Several studies make one page. Say where it goes: --out DIR.")
    studies = [Results.read(Folder(folder)) for folder in folders]
    if cells:
        studies = [results.select(cells) for results in studies]
    if target is not None:
        moved = values.number("--target", target)
        studies = [results.at_target(moved) for results in studies]
        out = out or str(Folder(folders[0]).report_path / f"target-{moved:g}")
    studies = [results.rename(_new_names(results, rename)) for results in studies]
    if tensorboard:
        for results in studies:
            _log.info(f"Wrote {write_events(results, tensorboard):,} new runs to {tensorboard}")
    return write(studies, out, look, at)


def write(
    studies: list[Results],
    out: str | None = None,
    look: Look | None = None,
    ratio: float | None = None,
) -> Report:
    """Writes into `out`, or else into the first study's own folder."""
    first, summaries = studies[0], [summarize(each, ratio) for each in studies]
    stored = Folder(first.where)
    folder = as_path(out) if out else stored.report_path
    if folder.is_file():
        raise InputError(f"--out {folder} is a file. Name a folder.")
    try:
        if not out and not first.hidden:
            write_tables(stored, first.study, first.stored)
        write_report(folder, list(zip(studies, summaries, strict=True)), look)
        note = f"The report is {folder / PAGE}, with its tables and figures beside it."
    except OSError as error:
        if error.errno != errno.EROFS and not isinstance(error, PermissionError):
            raise
        note = f"No report was written, as {folder.parent} is read-only. Give --out another folder."
    return Report(studies, summaries, note)


def _new_names(results: Results, entries: Sequence[str]) -> dict[str, str]:
    """A label may hold = itself, so the longest that an entry starts with is meant."""
    names = {}
    for entry in entries:
        known = [x.label for x in results.cells if entry.startswith(f"{x.label}=")]
        old = max(known, key=len, default=entry.partition("=")[0])
        if not (new := entry[len(old) + 1 :].strip()):
            raise InputError(f"--rename {entry} is not of the form OLD=NEW.")
        names[old] = new
    return names
