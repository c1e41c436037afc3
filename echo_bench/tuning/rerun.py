"""Confirms a winner: its point again, alone and timed, on a seed that tuning never saw."""

import dataclasses
import math

from echo_bench.study.records import Cell, Trial, metric_column, stop_value
from echo_bench.training import hosts
from echo_bench.training.cohort import Member
from echo_bench.training.seeds import derive
from echo_bench.tuning.heat import Heat, Venue, Watch
from echo_bench.tuning.search import Rule
from echo_bench.tuning.worker import Stopped


def seed_of(cell: Cell, search: int, rerun: int | None = None) -> int:
    """The seed of a search's trials, or of one of its reruns. It is the same in every cell."""
    seed = cell.settings["seed"]
    return derive(seed, "search", search) if rerun is None else derive(seed, "rerun", search, rerun)


class Rerun:
    """Rerun number `number` of the trial `winner`."""

    def __init__(self, venue: Venue, cell: Cell, winner: Trial, number: int) -> None:
        self.cell = cell
        self.search = winner.search
        self.number = number
        self.checkpoints = venue.folder.checkpoints(cell, self.search, (winner.trial, number))
        self.result: Trial | None = None
        self._venue = venue
        self._index = winner.trial
        self._full = venue.study.config["confirm_full"]
        self._rule = Rule.of(venue.study, cell, stop_value(cell))

    def is_served_by(self, stored: Trial | None) -> bool:
        """A stored rerun falls short if it stopped early, or was timed on a local copy."""
        if stored is None or stored.status == "failed" or (self._full and stored.test is None):
            return False
        return stored.streamed or not self._venue.rig.course(self.cell, timed=True).train.streamed

    def run(self, environment: str, watch: Watch) -> None:
        venue = self._venue
        if reason := venue.worker.orders().stop:
            raise Stopped(reason)
        point = hosts.on_first(venue.folder.read_points, self.cell, self.search)[self._index]
        heat = Heat(
            self, venue.worker, {self._index: venue.rig.trial(self.cell, point)}, environment
        )
        heat.run(
            venue.rig.course(self.cell, timed=True),
            seed_of(self.cell, self.search, self.number),
            next(iter(hosts.on_first(self.checkpoints.list)), None),
            lambda now: watch(dataclasses.replace(now, rerun=self.number)),
        )

    def judge(self, heat: Heat) -> float | None:
        member = heat.cohort.members[self._index]
        values = member.curve[metric_column(self._rule.metric)]
        reached = any(map(self._rule.meets, values))
        if member.diverged:
            heat.finish(self._index, "diverged")
        elif heat.cohort.spent or (reached and not self._full):
            heat.finish(self._index, "reached" if reached else "exhausted")
        return values[-1]

    def store(self, trial: Trial, member: Member | None) -> None:
        if self._full and member and trial.status != "failed":
            trial = dataclasses.replace(trial, test={} if member.diverged else self._test(member))
        self.result = trial
        hosts.on_first(self._venue.folder.write_rerun, self.cell, trial, self.number)
        if trial.status != "failed":
            hosts.on_first(self.checkpoints.clear)

    def refresh(self) -> None:
        """No other trial can end a rerun."""

    def done(self) -> set[int]:
        return set()

    def _test(self, member: Member) -> dict[str, float | None]:
        if (evaluator := self._venue.rig.tester(self.cell)) is None:
            return {}
        (metrics,) = evaluator([(member.program.measure, member.state)])
        return {name: x if math.isfinite(x) else None for name, x in metrics.items()}
