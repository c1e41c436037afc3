"""One search as one worker sees it: its Sobol points, which trials are due, and when they end."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import scipy

from echo_bench.config.space import is_constant
from echo_bench.settings import Space
from echo_bench.study.folder import Folder, Trials
from echo_bench.study.records import Cell, Point, Position, Status, Study, Trial
from echo_bench.training import hosts, weights
from echo_bench.training.cohort import Cohort, RunningTrial
from echo_bench.training.partial_looks import PartialLooks
from echo_bench.training.step import derive
from echo_bench.tuning.rule import Outcome, Rule, Winner, first_hits, kept_trial, settle


def seed_of(cell: Cell, search: int, rerun: int | None = None) -> int:
    """The seed of a search's trials, or of one of its reruns. It is the same in every cell."""
    seed = cell.settings.seed
    return derive(seed, "search", search) if rerun is None else derive(seed, "rerun", search, rerun)


class Search:
    """Search `number` of a cell.

    Attributes:
        own: This worker's trials among the first N.
        rule: What the trials run by, whose target is the value that they stop at.
    """

    rerun = None

    def __init__(
        self, study: Study, folder: Folder, cell: Cell, number: int, trials: Trials
    ) -> None:
        self.study, self.folder, self.cell, self.number = study, folder, cell, number
        self.rule = Rule.of(study, cell, cell.settings.stop_value)
        self._by_target = Rule.of(study, cell, cell.settings.target)
        self.own = range(self.rule.trials)
        self.checkpoints = folder.checkpoints(cell, number)
        self._trials, self._execution = trials, study.config.execution
        self._hits: dict[int, Position] = {}
        self._stopped: dict[int, int] = {}
        self._rungs_passed = 0
        # A trial may train on after the evaluation that makes it the winner, so the weights of the
        # best evaluation so far wait here. If a restart loses them, the winner is trained again.
        self._best: tuple[int, int, weights.Weights] | None = None
        self._best_rank: tuple[float, ...] = (math.inf,)

    def outcome(self) -> Outcome:
        return settle(self._trials, self.rule, prune=self._execution.prune)

    def winner(self) -> Winner | None:
        """The winner by the cell's target, as the report has it."""
        return None if self.outcome().due else settle(self._trials, self._by_target).winner

    def kept(self) -> Winner | None:
        """Once the search is over, the trial and the evaluation whose weights are to be kept."""
        return None if self.outcome().due else kept_trial(self.study, self.cell, self._trials)

    def has_met_target(self) -> bool:
        """Whether any trial has, also where the objective is the best value."""
        return bool(first_hits(self._trials, replace(self.rule, target=self.cell.settings.target)))

    def has_failed(self) -> bool:
        return any(trial.status == "failed" for trial in self._trials.values())

    def due(self) -> list[int]:
        """This worker's own trials, and any replacement: nobody is waited for."""

        def anyones(index: int) -> bool:
            pruned = index in self._trials and self._trials[index].status == "pruned"
            return index >= self.rule.trials or (pruned and self._execution.prune)

        return [i for i in self.outcome().due if self.own and (i in self.own or anyones(i))]

    def done(self) -> set[int]:
        """The trials that need no checkpoint any more."""
        stored = {index for index, trial in self._trials.items() if trial.status != "failed"}
        return stored - set(self.outcome().due)

    def points(self, count: int) -> list[Point]:
        """At least `count` points. Stored ones go first, since SciPy's scrambling may change."""
        stored = hosts.on_first(self.folder.read_points, self.cell, self.number)
        if len(stored) >= count:
            return stored
        seed = derive(self.cell.settings.seed, "points", self.number)
        wanted = max(count, self.rule.trials)
        return stored + sample(self.cell.settings.space, wanted, seed)[len(stored) :]

    def refresh(self) -> None:
        """Learns of the trials that other workers have finished."""
        news = hosts.on_first(self.folder.read_trials, self.cell, self.number, self.done())
        self._trials.update(news)
        self._hits.update(first_hits(news, self.rule))
        self._rungs_passed = 0 if news else self._rungs_passed

    def restart(self, cohort: Cohort) -> None:
        """Its trials are about to run, so what is stored of them prunes no other."""
        hits = first_hits(self._trials, self.rule)
        self._hits = {index: at for index, at in hits.items() if index not in cohort.trials}
        self._stopped, self._rungs_passed = {}, 0
        rule, counts = self.rule, self.cell.full_looks
        # A single trial is run for its curve.
        if counts and rule.target is not None and rule.trials > 1:
            evaluator, sign = cohort.trainer.evaluator, int(rule.merit(1))
            cohort.partial_looks = PartialLooks(evaluator, rule.metric, sign, rule.target, counts)

    def judge(self, cohort: Cohort) -> dict[int, Status]:
        """The trials that end at the look that was just made. For them it is a full one."""
        position = cohort.fresh_examples, cohort.step
        # Winners come first, so that no stored trial was pruned by one that was not stored.
        reached = [i for i, value in cohort.values().items() if self.rule.meets(value)]
        self._hits |= dict.fromkeys(reached, position)
        ended: dict[int, Status] = dict.fromkeys(reached, "reached")
        behind = self._behind(cohort)
        hits = {i: at for i, at in self._hits.items() if at[1] <= behind.get(i, math.inf)}
        for index, trial in cohort.trials.items():
            lost = index in behind or position >= self.rule.to_beat(index, hits)
            if trial.diverged:
                ended[index] = "diverged"
            elif cohort.spent:
                ended.setdefault(index, "exhausted")
            elif self._execution.prune and lost:
                ended.setdefault(index, "pruned")
        cohort.finish_looks(ended)
        if self._execution.keep_weights:
            self._copy_best_weights(cohort)
        return ended

    def store(self, trial: Trial, running: RunningTrial) -> None:
        self._trials[trial.trial] = trial
        if self._execution.keep_weights and trial.status != "failed":
            leader = kept_trial(self.study, self.cell, self._trials)
            # A replacement may yet come to count, so its weights stay until the search is over.
            later = trial.trial >= self.rule.trials and trial.status != "diverged"
            if later or (leader and leader.trial.trial == trial.trial):
                weights.save_last(self.checkpoints, trial.trial, running)
            if self._best and self._best[0] == trial.trial:
                weights.save_model(self.checkpoints, *self._best)
                self._best = None
        hosts.on_first(self.folder.write_trial, self.cell, trial)

    def tidy(self) -> None:
        """Removes finished trials' checkpoints and, when the search is over, losers' weights."""
        hosts.on_first(self.checkpoints.remove_covered, self.done())
        if self._execution.keep_weights and not self.outcome().due:
            winner = self.kept()
            hosts.on_first(self.checkpoints.remove_weights, winner and winner.trial.trial)

    def _copy_best_weights(self, cohort: Cohort) -> None:
        rule, step = self._by_target, cohort.step
        ranks = [
            (0, cohort.fresh_examples, step, i) if rule.meets(x) else (1, -rule.merit(x), step, i)
            for i, x in cohort.values().items()
        ]
        if ranks and (rank := min(ranks)) < self._best_rank:
            self._best_rank = rank
            self._best = rank[-1], step, weights.evaluated(cohort.trials[rank[-1]])

    def _behind(self, cohort: Cohort) -> dict[int, int]:
        """The trials that are behind, by what was known at the last rung, with their last steps."""
        passed = self.rule.rungs_passed((cohort.fresh_examples, cohort.step))
        if passed > self._rungs_passed:
            known = {i: trial for i, trial in self._trials.items() if trial.status != "failed"}
            for index, x in cohort.trials.items():
                status: Status = "diverged" if x.diverged else "pruned"
                known[index] = Trial(self.number, index, status, x.hparams, x.curve)
            rows, self._rungs_passed = self.rule.behind(known), passed
            self._stopped = {i: known[i].curve["step"][row] for i, row in rows.items()}
        return self._stopped


def sample(space: Space, count: int, seed: int) -> list[Point]:
    """The first `count` points. A longer sample starts with a shorter one."""
    if isinstance(space, list):
        return [dict(point) for point in space[:count]]
    varied = [name for name, spec in space.items() if not is_constant(spec)]
    # SciPy draws a power of two without a warning.
    sobol = scipy.stats.qmc.Sobol(max(len(varied), 1), rng=seed)
    units = sobol.random_base2((count - 1).bit_length())
    coordinates = [dict(zip(varied, row, strict=False)) for row in units[:count].tolist()]
    return [
        {name: _scale(spec, unit.get(name, 0.0)) for name, spec in space.items()}
        for unit in coordinates
    ]


def _scale(spec: Mapping[str, Any], unit: float) -> Any:
    if points := spec.get("feasible_points"):
        return points[int(unit * len(points))]
    integer = spec.get("type") == "integer"
    # An integer takes the stretch up to the next one, so both ends get their full share.
    low, high = spec["min"], spec["max"] + integer
    if spec["scaling"] == "log":
        value = low * (high / low) ** unit
    elif spec["scaling"] == "one_minus_log":
        value = 1 - (1 - low) * ((1 - high) / (1 - low)) ** unit
    else:
        value = low + (high - low) * unit
    return min(max(math.floor(value) if integer else value, spec["min"]), spec["max"])
