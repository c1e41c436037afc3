"""Trains a stored trial again: on new seeds to confirm it, or on its own for its weights."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace

from echo_bench.study.checkpoints import Checkpoints
from echo_bench.study.records import Cell, Status, Trial, metric_column
from echo_bench.training import devices, hosts, weights
from echo_bench.training.cohort import Cohort, RunningTrial
from echo_bench.training.optimizers import OPTIMIZERS, Optimizer
from echo_bench.tuning.prepared import PreparedWorkload
from echo_bench.tuning.rule import Winner
from echo_bench.tuning.search import Search, seed_of

_log = logging.getLogger(__name__)


class Rerun:
    """Confirms a search's trial `index`: alone and timed, on a seed that tuning never saw."""

    def __init__(self, search: Search, workload: PreparedWorkload, index: int, rerun: int) -> None:
        self._search, self._workload, self._index, self.rerun = search, workload, index, rerun
        self._cell, self._full = search.cell, search.study.config.extent.confirm_full
        self.checkpoints = search.folder.checkpoints(search.cell, search.number, (index, rerun))

    def is_served_by(self, stored: Trial | None) -> bool:
        """A stored rerun falls short if it stopped early, or was timed on a local copy."""
        if stored is None or stored.status == "failed" or (self._full and stored.test is None):
            return False
        return stored.streamed or not self._workload.trainer(self._cell, timed=True).train.streamed

    def cohort(self) -> Cohort:
        seed = seed_of(self._cell, self._search.number, self.rerun)
        point = self._search.points(self._index + 1)[self._index]
        return self._workload.cohort(self._cell, seed, {self._index: point}, timed=True)

    def judge(self, cohort: Cohort) -> dict[int, Status]:
        trial, rule = cohort.trials[self._index], self._search.rule
        reached = any(map(rule.meets, trial.values(rule.metric)))
        if trial.diverged:
            return {self._index: "diverged"}
        if cohort.spent or (reached and not self._full):
            return {self._index: "reached" if reached else "exhausted"}
        return {}

    def store(self, trial: Trial, running: RunningTrial) -> None:
        if self._full and trial.status != "failed":
            trial = replace(trial, test={} if running.diverged else self._test(running))
        hosts.on_first(self._search.folder.write_rerun, self._cell, trial, self.rerun)
        if trial.status != "failed":
            hosts.on_first(self.checkpoints.clear)

    def _test(self, running: RunningTrial) -> dict[str, float | None]:
        if (evaluator := self._workload.tester(self._cell)) is None:
            return {}
        (metrics,), trainer = evaluator([running.measured]), self._workload.trainer(self._cell)
        self._workload.diagnosis.check_metrics("test", evaluator, trainer, running, metrics)
        return {name: x if math.isfinite(x) else None for name, x in metrics.items()}


class Retraining:
    """A winner's second training, for its weights. The stored trial stays as it is."""

    rerun = None

    def __init__(self, search: Search, workload: PreparedWorkload, winner: Winner) -> None:
        self._search, self._workload, self._winner = search, workload, winner
        self._store, self._index = search.checkpoints, winner.trial.trial
        self.checkpoints = Checkpoints(self._store.path / f"retraining-{self._index:03d}")

    def is_served(self) -> bool:
        has_model = self._store.has_model(self._index, self._winner.at("step"))
        won = has_model or last_weights_won(self._search.cell, self._winner)
        return won and self._store.has_weights(self._index)

    def cohort(self) -> Cohort:
        cell, number = self._search.cell, self._search.number
        label = self._search.study.label(cell)
        _log.info("%s, search %d: training the winner again for its weights.", label, number)
        return cohort_of(self._workload, cell, self._winner.trial, None)

    def judge(self, cohort: Cohort) -> dict[int, Status]:
        stored, again = self._winner.trial, cohort.trials[self._index]
        if cohort.step == self._winner.at("step"):
            warn_if_different(self._search.cell, self._winner, again)
            weights.save_model(self._store, self._index, cohort.step, weights.evaluated(again))
        return {self._index: stored.status} if cohort.step >= stored.steps or cohort.spent else {}

    def store(self, trial: Trial, running: RunningTrial) -> None:
        if trial.status != "failed":
            weights.save_last(self._store, self._index, running)
            hosts.on_first(self.checkpoints.clear)


def reruns_due(search: Search, workload: PreparedWorkload) -> Iterator[Rerun | Retraining]:
    """What a finished search's winner lacks. Whoever finds the search finished runs it."""
    config = search.study.config
    if config.extent.confirm or config.execution.keep_weights:
        search.refresh()
    if config.extent.confirm and (winner := search.winner()):
        stored = hosts.on_first(search.folder.read_reruns, search.cell, search.number)
        for number in range(config.extent.confirm):
            rerun = Rerun(search, workload, winner.trial.trial, number)
            if not rerun.is_served_by(stored.get((winner.trial.trial, number))):
                yield rerun
    if config.execution.keep_weights and (winner := search.kept()):
        retraining = Retraining(search, workload, winner)
        if not hosts.on_first(retraining.is_served):
            yield retraining


def cohort_of(workload: PreparedWorkload, cell: Cell, trial: Trial, rerun: int | None) -> Cohort:
    """A stored trial, at its own seed and pace."""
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


def last_weights_won(cell: Cell, winner: Winner) -> bool:
    """Whether the weights after a trial's last step are known to be those that it won with."""
    optimizer = OPTIMIZERS.get(winner.trial.hparams.get("optimizer", cell.settings.optimizer))
    as_trained = optimizer is not None and optimizer.evaluated is Optimizer.evaluated
    as_trained &= "ema" not in winner.trial.hparams and "optimizer" not in cell.fingerprints
    return as_trained and winner.at("step") == winner.trial.steps


def warn_if_different(cell: Cell, winner: Winner, again: RunningTrial) -> None:
    metric = cell.settings.metric
    stored, found = winner.at(metric_column(metric)), again.values(metric)[-1]
    if not math.isclose(stored, math.nan if found is None else found, rel_tol=1e-6):
        _log.warning(
            f"Warning: trained again, the winner of {cell.arm} in search {winner.trial.search} has "
            f"{metric} {found}, and not the stored {stored}. Another machine, or a GPU, rounds "
            "differently."
        )
