"""Writes a study's curves as TensorBoard's event files."""

import importlib
from pathlib import Path

from echo_bench.errors import InputError, how_to_install
from echo_bench.report.results import Results
from echo_bench.storage.files import is_url


def write_events(results: Results, folder: str) -> int:
    """A run for each trial, against fresh examples. Returns how many were not there before."""
    if is_url(folder):
        raise InputError(f"--tensorboard {folder} is not a local folder. Name one.")
    try:
        writer_for = importlib.import_module("tensorboard.summary").Writer
    except ImportError as error:
        raise InputError(f"TensorBoard is missing. {how_to_install('tensorboard')}") from error
    written = 0
    for result in results.cells:
        for trial in result.trials:
            # A trial that is run again, to its end, has another number of steps.
            name = f"search-{trial.search:02d}/trial-{trial.trial:03d}-{trial.steps}-steps"
            run = Path(folder, results.study.workload, result.cell.name, name).expanduser()
            if trial.steps and not run.exists():
                writer = writer_for(str(run))
                for column, values in trial.curve.items():
                    for fresh, value in zip(trial.curve["fresh_examples"], values, strict=True):
                        if value is not None and column != "fresh_examples":
                            writer.add_scalar(column, value, fresh)
                writer.close()
                written += 1
    return written
