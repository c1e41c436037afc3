"""The two flat tables that a study folder offers to pandas. Both derive from the trials' files."""

from collections.abc import Iterator, Mapping
from typing import Any

from echo_bench.store import files
from echo_bench.store.folder import Folder, Trials
from echo_bench.store.records import Study, Trial


def write_tables(folder: Folder, study: Study, results: Mapping[str, list[Trials]]) -> None:
    """Writes trials.csv, a row for each trial, and curves.csv, a row for each evaluation."""
    keys = ["cell", "arm", *study.studied, "search", "trial"]
    entries = [
        ([cell.name, cell.arm, *(cell.settings[key] for key in study.studied), k, index], trial)
        for cell in study.cells
        for k, trials in enumerate(results[cell.name])
        for index, trial in sorted(trials.items())
    ]
    if not entries:
        return
    rows = [dict(zip(keys, values, strict=True)) | _outcome(trial) for values, trial in entries]
    files.write_csv(folder.path / "trials.csv", rows)
    columns = list(dict.fromkeys(name for _, trial in entries for name in trial.curve))
    curves = (row for values, trial in entries for row in _evaluations(values, trial, columns))
    files.write_table(folder.path / "curves.csv", keys + columns, curves)


def _outcome(trial: Trial) -> dict[str, Any]:
    hparams = {f"hparams/{name}": value for name, value in trial.hparams.items()}
    last = {name: column[-1] for name, column in trial.curve.items() if column}
    return {"status": trial.status, "cohort_size": trial.cohort_size, **hparams, **last}


def _evaluations(keys: list[Any], trial: Trial, columns: list[str]) -> Iterator[tuple[Any, ...]]:
    start = tuple(map(files.as_text, keys))
    blank = [None] * len(trial.curve.get("step", ()))
    for row in zip(*(trial.curve.get(name, blank) for name in columns), strict=True):
        yield start + row
