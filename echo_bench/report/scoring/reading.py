"""Tells studies, tables and logs apart, and reads them all into one set of times."""

from collections.abc import Sequence
from pathlib import Path

from echo_bench.errors import InputError, unknown
from echo_bench.report.results import COSTS, Results
from echo_bench.report.scoring.logs import read_logs
from echo_bench.report.scoring.studies import read_studies
from echo_bench.report.scoring.table import read_table
from echo_bench.report.scoring.times import Times
from echo_bench.study.folder import Folder


def read_times(
    inputs: Sequence[str], by: str | None, targets: str | None, *, self_tuning: bool, official: bool
) -> tuple[Times, str | None]:
    """The times, and what they count. A table does not say."""
    studies, tables, logs = [], [], []
    for text in inputs:
        folder = Folder(text)
        if not isinstance(path := folder.path, Path) or folder.holds_study():
            studies.append(Results.read(folder))
        elif path.is_dir():
            logs.append(path)
        elif path.is_file():
            tables.append(path)
        else:
            raise InputError(f"There is no file or folder at {text}. Check the path.")
    if by is None:
        by = "seconds" if logs else "fresh_examples" if studies else None
    elif (by := by.strip().lower().replace("-", "_")) not in COSTS:
        raise unknown("cost", by, COSTS, "--by")
    times, goals = Times(), Path(targets).expanduser() if targets else None
    read_studies(studies, times, by or "", self_tuning=self_tuning)
    for path in tables:
        read_table(path, times)
    for path in logs:
        read_logs(path, times, by or "", goals, self_tuning=self_tuning, official=official)
    return times, by
