"""Confirms a winner: its point again, alone and timed, on a seed that tuning never saw."""

import math
from dataclasses import replace

from echo_bench.study.records import Status, Trial
from echo_bench.training import hosts
from echo_bench.training.cohort import Cohort, RunningTrial
from echo_bench.tuning.prepared import PreparedWorkload
from echo_bench.tuning.search import Search


def reruns_due(search: Search, workload: PreparedWorkload) -> list["Rerun"]:
    """What is missing to confirm a search's winner. Whoever finds the search finished runs it."""
    if not (asked := search.study.config.extent.confirm):
        return []
    search.refresh()
    if not (winner := search.winner()):
        return []
    stored = hosts.on_first(search.folder.read_reruns, search.cell, search.number)
    reruns = [Rerun(search, winner.trial.trial, number, workload) for number in range(asked)]
    return [each for each in reruns if not each.is_served_by(stored.get((each.index, each.rerun)))]


class Rerun:
    """Rerun number `rerun` of a search's trial `index`. The runner treats it like a search."""

    def __init__(self, search: Search, index: int, rerun: int, workload: PreparedWorkload) -> None:
        self.cell, self.number, self.rule = search.cell, search.number, search.rule
        self.index, self.rerun = index, rerun
        self.checkpoints = search.folder.checkpoints(self.cell, self.number, (index, rerun))
        self._folder, self._workload = search.folder, workload
        self._full = search.study.config.extent.confirm_full

    def is_served_by(self, stored: Trial | None) -> bool:
        """A stored rerun falls short if it stopped early, or was timed on a local copy."""
        if stored is None or stored.status == "failed" or (self._full and stored.test is None):
            return False
        return stored.streamed or not self._workload.trainer(self.cell, timed=True).train.streamed

    def judge(self, cohort: Cohort) -> dict[int, Status]:
        trial = cohort.trials[self.index]
        reached = any(map(self.rule.meets, trial.values(self.rule.metric)))
        if trial.diverged:
            return {self.index: "diverged"}
        if cohort.spent or (reached and not self._full):
            return {self.index: "reached" if reached else "exhausted"}
        return {}

    def store(self, trial: Trial, running: RunningTrial) -> None:
        if self._full and trial.status != "failed":
            trial = replace(trial, test={} if running.diverged else self._test(running))
        hosts.on_first(self._folder.write_rerun, self.cell, trial, self.rerun)
        if trial.status != "failed":
            hosts.on_first(self.checkpoints.clear)

    def refresh(self) -> None:
        """No other trial can end a rerun."""

    def done(self) -> set[int]:
        return set()

    def _test(self, running: RunningTrial) -> dict[str, float | None]:
        if (evaluator := self._workload.tester(self.cell)) is None:
            return {}
        (metrics,) = evaluator([running.measured])
        trainer = self._workload.trainer(self.cell)
        self._workload.diagnosis.check_metrics("test", evaluator, trainer, running, metrics)
        return {name: x if math.isfinite(x) else None for name, x in metrics.items()}
