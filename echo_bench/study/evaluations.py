"""One evaluation of one trial, as a callback gets it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from echo_bench.study.records import Cell, Study, Trial


@dataclass(frozen=True)
class Evaluation:
    """A row of a study's curves.

    Attributes:
        cell: The name of the cell, as the study's tables and folders have it.
        rerun: Which rerun of the trial this is, if it is one.
        hparams: The trial's hyperparameters, and the cell's values of any studied settings.
        values: What was recorded, by the curves' columns. What was not finite is None.
        status: "running", or at a trial's last evaluation how it ended.
    """

    workload: str
    cell: str
    arm: str
    search: int
    trial: int
    rerun: int | None
    hparams: Mapping[str, Any]
    values: Mapping[str, float | None]
    status: str


def studied(study: Study, cell: Cell) -> dict[str, Any]:
    return {key: cell.settings.value(key) for key in study.studied}


def evaluations_of(study: Study, cell: Cell, trial: Trial) -> list[Evaluation]:
    """All those of a stored trial."""
    names = study.workload, cell.name, cell.arm, trial.search, trial.trial, None
    hparams = trial.hparams | studied(study, cell)
    rows = [dict(zip(trial.curve, x, strict=True)) for x in zip(*trial.curve.values(), strict=True)]
    return [
        Evaluation(*names, hparams, row, trial.status if row is rows[-1] else "running")
        for row in rows
    ]
