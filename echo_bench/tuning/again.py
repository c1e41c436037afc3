"""Trains a stored trial again, at its own seed and pace."""

import logging
import math
from dataclasses import replace

from echo_bench.study.records import Cell, Status, Trial, metric_column
from echo_bench.training import devices, hosts, weights
from echo_bench.training.cohort import Cohort, RunningTrial
from echo_bench.tuning.keeping import last_weights_won
from echo_bench.tuning.prepared import PreparedWorkload
from echo_bench.tuning.rule import Winner
from echo_bench.tuning.search import Search, seed_of

_log = logging.getLogger(__name__)


def cohort_of(workload: PreparedWorkload, cell: Cell, trial: Trial, rerun: int | None) -> Cohort:
    # With the pace given, timing decides nothing, so the copy of remote data will do.
    trainer = replace(workload.trainer(cell), train=workload.data(cell.settings.named).train)
    again = workload.trial(cell, trial.hparams)
    cohort = Cohort(trainer, seed_of(cell, trial.search, rerun), {trial.trial: again})
    cohort.paces = trainer.pipeline.paces(trial.pace)
    return cohort


def train(cohort: Cohort, steps: int) -> None:
    """To the evaluation at this step, without checkpoints."""
    with devices.fitting():
        cohort.start()
        with cohort.reading():
            while cohort.step < steps and not cohort.spent:
                cohort.advance()


def warn_if_different(cell: Cell, winner: Winner, again: RunningTrial) -> None:
    metric = cell.settings.metric
    stored, found = winner.at(metric_column(metric)), again.values(metric)[-1]
    if not math.isclose(stored, math.nan if found is None else found, rel_tol=1e-6):
        _log.warning(
            f"Warning: trained again, the winner of {cell.arm} in search {winner.trial.search} has "
            f"{metric} {found}, and not the stored {stored}. Another machine, or a GPU, rounds "
            "differently."
        )


def retraining_due(search: Search) -> "Retraining | None":
    """What gets the weights of a finished search's winner, if they are asked for and missing."""
    if not search.study.config.execution.keep_weights:
        return None
    search.refresh()
    if not (winner := search.kept()):
        return None
    store, index = search.checkpoints, winner.trial.trial
    model = hosts.on_first(store.has_model, index, winner.at("step"))
    last = hosts.on_first(store.has_weights, index)
    whole = last and (model or last_weights_won(search.cell, winner))
    return None if whole else Retraining(search, winner)


class Retraining:
    """A winner's second training, for its weights. The runner treats it like a search."""

    rerun = None

    def __init__(self, search: Search, winner: Winner) -> None:
        self.cell, self.number, self.rule = search.cell, search.number, search.rule
        self.winner, self._store = winner, search.checkpoints
        self.checkpoints = search.checkpoints.of_retraining(winner.trial.trial)

    def judge(self, cohort: Cohort) -> dict[int, Status]:
        stored, again = self.winner.trial, cohort.trials[self.winner.trial.trial]
        if cohort.step == self.winner.at("step"):
            warn_if_different(self.cell, self.winner, again)
            weights.save_model(self._store, stored.trial, cohort.step, weights.evaluated(again))
        return {stored.trial: stored.status} if cohort.step >= stored.steps or cohort.spent else {}

    def store(self, trial: Trial, running: RunningTrial) -> None:
        """The stored trial stays as it is."""
        if trial.status != "failed":
            weights.save_last(self._store, trial.trial, running)
            hosts.on_first(self.checkpoints.clear)

    def refresh(self) -> None:
        """No other trial can end it."""

    def done(self) -> set[int]:
        return set()
