"""The two flat tables that a study folder offers to pandas. Both derive from the trials' files."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from echo_bench.storage import files
from echo_bench.study.folder import Folder, Trials
from echo_bench.study.records import Study, Trial

# The trials of each search, by the name of the cell.
Stored = Mapping[str, list[Trials]]


def write_tables(folder: Folder, study: Study, stored: Stored) -> None:
    """Writes trials.csv, a row for each trial, and curves.csv, a row for each evaluation."""
    if rows := trial_rows(study, stored):
        files.write_csv(folder.path / "trials.csv", rows)
        files.write_table(folder.path / "curves.csv", *curve_rows(study, stored, files.as_text))


def key_columns(study: Study) -> list[str]:
    return ["cell", "arm", *study.studied, "search", "trial"]


def trial_rows(study: Study, stored: Stored) -> list[dict[str, Any]]:
    return [
        dict(zip(key_columns(study), keys, strict=True))
        | {"status": trial.status, "cohort_size": trial.cohort_size}
        | {f"hparams/{name}": value for name, value in trial.hparams.items()}
        | {name: column[-1] for name, column in trial.curve.items() if column}
        for keys, trial in _entries(study, stored)
    ]


def curve_rows(
    study: Study, stored: Stored, key: Callable[[Any], Any] = lambda value: value
) -> tuple[list[str], Iterator[tuple[Any, ...]]]:
    """The header and the rows. The values that tell a trial go through `key`."""
    entries = [(tuple(map(key, keys)), trial) for keys, trial in _entries(study, stored)]
    columns = list(dict.fromkeys(name for _, trial in entries for name in trial.curve))
    rows = (keys + row for keys, trial in entries for row in _evaluations(trial, columns))
    return key_columns(study) + columns, rows


def _entries(study: Study, stored: Stored) -> Iterator[tuple[list[Any], Trial]]:
    for cell in study.cells:
        studied = [cell.settings.value(key) for key in study.studied]
        for search, trials in enumerate(stored.get(cell.name, ())):
            for index, trial in sorted(trials.items()):
                yield [cell.name, cell.arm, *studied, search, index], trial


def _evaluations(trial: Trial, columns: list[str]) -> Iterator[tuple[Any, ...]]:
    blank = [None] * len(trial.curve.get("step", ()))
    return zip(*(trial.curve.get(name, blank) for name in columns), strict=True)
