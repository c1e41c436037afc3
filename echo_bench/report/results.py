"""A stored study, with each search judged."""

import math
import statistics
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from echo_bench.echoing.arm import Arm
from echo_bench.report.statistics import gain
from echo_bench.store.folder import Folder, Reruns, Trials
from echo_bench.store.records import ECHO_SETTINGS, Cell, Study, Trial, metric_column
from echo_bench.tuning.search import Outcome, Rule, Winner, settle


@dataclass(frozen=True)
class CellResult:
    """A cell's searches, judged against its target."""

    cell: Cell
    label: str
    rule: Rule
    searches: list[Trials]
    stored_reruns: list[Reruns] = field(default_factory=list)

    @cached_property
    def arm(self) -> Arm:
        return Arm.parse(self.cell.arm)

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return [settle(trials, self.rule) for trials in self.searches]

    @cached_property
    def winners(self) -> list[Winner]:
        return [outcome.winner for outcome in self.outcomes if outcome.winner]

    @cached_property
    def reruns(self) -> list[list[Trial]]:
        """For each search, the finished runs of its winner's point on new seeds."""
        found: list[list[Trial]] = [[] for _ in self.searches]
        for runs, outcome, stored in zip(found, self.outcomes, self.stored_reruns, strict=False):
            for (index, _), trial in sorted(stored.items()):
                if outcome.winner and index == outcome.winner.trial.trial:
                    runs += [trial] * (trial.status != "failed")
        return found

    def confirmed(self, column: str) -> list[list[float]]:
        """A quantity where each rerun met the target, by search. A miss is infinite."""
        rows = [[(trial, self.rule.first_hit(trial)) for trial in runs] for runs in self.reruns]
        return [
            [math.inf if row is None else trial.curve[column][row] for trial, row in runs]
            for runs in rows
        ]

    @property
    def trials(self) -> list[Trial]:
        return [trial for trials in self.searches for trial in trials.values()]

    @property
    def statuses(self) -> Counter[str]:
        return Counter(trial.status for trial in self.trials)

    @property
    def finished(self) -> int:
        return sum(not outcome.due for outcome in self.outcomes)

    @property
    def complete(self) -> bool:
        """Whether every search has a winner."""
        return len(self.winners) == len(self.searches)

    @property
    def metric_column(self) -> str:
        return metric_column(self.rule.metric)

    def column(self, name: str) -> list[float]:
        """A recorded quantity at each winner's winning evaluation."""
        return [winner.at(name) for winner in self.winners]

    def best_value(self) -> float | None:
        """The best value of the metric in any trial."""
        values = (value for trial in self.trials for value in self.rule.values(trial))
        return max(values, key=self.rule.merit, default=None)


@dataclass(frozen=True)
class Results:
    """All cells of a study."""

    study: Study
    cells: list[CellResult]
    damaged: list[str]

    @classmethod
    def read(cls, folder: Folder) -> "Results":
        study = folder.read_study()
        stored = folder.read_all(study)
        searches = range(study.searches if study.config["confirm"] else 0)
        cells = [
            CellResult(
                cell,
                study.label(cell),
                Rule.of(study, cell, cell.settings["target"]),
                stored[cell.name],
                [folder.read_reruns(cell, k) for k in searches],
            )
            for cell in study.cells
        ]
        return cls(study, cells, sorted(folder.damaged))

    @property
    def stored(self) -> dict[str, list[Trials]]:
        return {result.cell.name: result.searches for result in self.cells}

    @property
    def finished(self) -> bool:
        return all(
            result.finished == self.study.searches and not self.reruns_due(result)
            for result in self.cells
        )

    def reruns_due(self, result: CellResult) -> int:
        asked, pairs = (
            self.study.config["confirm"],
            zip(result.outcomes, result.reruns, strict=True),
        )
        return sum(max(asked - len(runs), 0) for outcome, runs in pairs if outcome.winner)

    @property
    def has_target(self) -> bool:
        return self.study.config["objective"] == "fresh_examples"

    def group(self, result: CellResult) -> str:
        """The studied values that a cell shares with its baseline, as text."""
        keys = [key for key in self.study.studied if key not in ECHO_SETTINGS]
        return ", ".join(f"{key}={result.cell.settings[key]}" for key in keys)

    def groups(self) -> dict[str, list[CellResult]]:
        groups: dict[str, list[CellResult]] = {}
        for result in self.cells:
            groups.setdefault(self.group(result), []).append(result)
        return groups

    def baseline(self, result: CellResult) -> CellResult | None:
        """The cell without echoing at the same settings."""
        return self._baselines.get(self.group(result))

    def gain(self, result: CellResult) -> tuple[float | None, list[float] | None]:
        """A search without a winner, here or in the baseline, leaves the gain unknown."""
        baseline = self.baseline(result)
        if not (self.has_target and baseline and baseline.complete and result.complete):
            return None, None
        return gain(baseline.column("fresh_examples"), result.column("fresh_examples"))

    def confirmed_gain(
        self, result: CellResult, column: str = "fresh_examples"
    ) -> tuple[float | None, list[float] | None]:
        """The gain from each search's median rerun. It is unknown if one of those is a miss."""
        baseline = self.baseline(result)
        if not (self.has_target and baseline):
            return None, None
        medians = [
            [statistics.median(runs or [math.inf]) for runs in each.confirmed(column)]
            for each in (baseline, result)
        ]
        return (None, None) if math.inf in medians[0] + medians[1] else gain(*medians)

    @cached_property
    def _baselines(self) -> dict[str, CellResult]:
        return {self.group(result): result for result in self.cells if result.arm.place == "none"}
