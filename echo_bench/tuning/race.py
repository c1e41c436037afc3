"""Runs one search: its due trials in cohorts, each stopped as soon as it cannot win."""

import traceback
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from echo_bench.errors import InputError
from echo_bench.store.folder import Folder, Trials
from echo_bench.store.records import Cell, Point, Status, Study, Trial, metric_column
from echo_bench.training import checkpoint, hosts
from echo_bench.training.cohort import Cohort, Member
from echo_bench.training.program import Program
from echo_bench.training.seeds import derive
from echo_bench.training.step import FieldError
from echo_bench.tuning.rig import Rig
from echo_bench.tuning.search import Outcome, Rule, hit_steps, settle, stop_value
from echo_bench.tuning.sobol import sample
from echo_bench.tuning.worker import Stopped, Worker


@dataclass(frozen=True)
class Progress:
    """A cohort's position. `best` is the best value of the metric at its latest evaluation."""

    cell: Cell
    search: int
    step: int
    steps: int
    running: int
    best: float | None


@dataclass(frozen=True)
class Venue:
    """What all searches of a sweep share."""

    study: Study
    folder: Folder
    rig: Rig
    worker: Worker


class Race:
    """One search, as one worker sees it. `own` are the worker's trials among the first N."""

    def __init__(self, venue: Venue, cell: Cell, search: int, trials: Trials, place: int) -> None:
        self.cell = cell
        self.search = search
        self.failures: list[Trial] = []
        self._venue = venue
        self._trials = trials
        self._prune = venue.study.config["prune"]
        self._rule = Rule.of(venue.study, cell, stop_value(cell))
        searches = len(venue.study.cells) * venue.study.searches
        self.own = venue.worker.shard.part(place, searches, self._rule.trials)
        self._checkpoints = venue.folder.checkpoints(cell, search)
        self._hits: dict[int, int] = {}

    def outcome(self) -> Outcome:
        return settle(self._trials, self._rule, prune=self._prune)

    def due(self) -> list[int]:
        """This worker's own trials, and any replacement: nobody is waited for."""

        def anyones(index: int) -> bool:
            stopped_short = self._prune and self._status(index) == "pruned"
            return index >= self._rule.trials or stopped_short

        return [i for i in self.outcome().due if self.own and (i in self.own or anyones(i))]

    def entrants(self, indices: list[int]) -> dict[int, tuple[Program, Point]]:
        """The compiled program and the hyperparameters of each of these trials."""
        points = self._points(max(indices) + 1)
        return {index: self._venue.rig.trial(self.cell, points[index]) for index in indices}

    def run(self, environment: str, watch: Callable[[Progress], object]) -> None:
        """Runs cohorts until this worker has nothing left to do here, or a trial fails."""
        venue = self._venue
        self._refresh()
        while (due := self.due()) and not self.failures:
            if reason := venue.worker.orders().stop:
                raise Stopped(reason)
            points = self._points(due[-1] + 1)
            hosts.on_first(venue.folder.write_points, self.cell, self.search, points)
            self._run_cohort(due, environment, watch)
            self._refresh()
            self.tidy()

    def tidy(self) -> None:
        """Removes finished trials' checkpoints and, when the search is over, losers' weights."""
        hosts.on_first(self._checkpoints.remove_covered, self._done())
        if self._venue.study.config["keep_weights"] and not self.outcome().due:
            hosts.on_first(self._checkpoints.remove_weights, self._keeper())

    def _run_cohort(
        self, due: list[int], environment: str, watch: Callable[[Progress], object]
    ) -> None:
        saved = [each for each in hosts.on_first(self._checkpoints.list) if each.indices & set(due)]
        latest = max(saved, key=lambda each: each.step, default=None)
        entrants = self.entrants([i for i in due if latest is None or i in latest.indices])
        size = min(self._venue.rig.cohort_size(program) for program, _ in entrants.values())
        entrants = dict(list(entrants.items())[: min(hosts.gather(size))])
        seed = derive(self.cell.settings["seed"], "search", self.search)
        cohort = Cohort(self._venue.rig.course(self.cell), seed, {})
        size, left = len(entrants), set(entrants)
        self._hits = {i: x for i, x in hit_steps(self._trials, self._rule).items() if i not in left}

        def finish(index: int, status: Status, error: str | None = None) -> None:
            (program, point), member = entrants[index], cohort.members.pop(index, None)
            curve, seconds = member.curve if member else {}, round(program.compile_seconds or 0, 3)
            trial = Trial(
                self.search, index, status, point, curve, size, seconds, environment, error
            )
            self._store(trial, member)
            left.remove(index)

        try:
            cohort.members = _members(cohort, entrants)
            if latest and (restored := checkpoint.restore(self._checkpoints, latest.name, cohort)):
                size = restored.cohort_size
            self._train(cohort, size, finish, watch)
        except Stopped:
            raise
        except Exception as error:
            # The other hosts are somewhere else in the program, so nothing can be agreed on.
            if hosts.count() > 1:
                raise
            for index in sorted(left):
                finish(index, "failed", "".join(traceback.format_exception(error)))
            cause = error.__cause__ if isinstance(error, FieldError) else error
            if isinstance(cause, InputError | OSError):
                raise cause from None

    def _train(
        self,
        cohort: Cohort,
        size: int,
        finish: Callable[[int, Status], None],
        watch: Callable[[Progress], object],
    ) -> None:
        worker, members, best = self._venue.worker, cohort.members, None
        name = f"checkpoint-{min(members):03d}-{max(members):03d}.zip"
        worker.start_interval()
        watch(
            Progress(self.cell, self.search, cohort.step, cohort.course.steps, len(members), best)
        )
        with closing(cohort.train(worker.wants_pause)) as pauses:
            for evaluated in pauses:
                orders = worker.orders()
                if orders.refresh:
                    self._refresh()
                if evaluated:
                    best = self._judge(cohort, finish)
                if orders.checkpoint and members:
                    checkpoint.save(self._checkpoints, name, cohort, size)
                    covered = self._done() | set(members)
                    hosts.on_first(self._checkpoints.remove_covered, covered, name)
                    worker.start_interval()
                if orders.stop and members:
                    raise Stopped(orders.stop)
                steps = cohort.course.steps
                watch(Progress(self.cell, self.search, cohort.step, steps, len(members), best))

    def _judge(self, cohort: Cohort, finish: Callable[[int, Status], None]) -> float | None:
        """Ends the trials that are over after an evaluation, and returns its best value."""
        rule, members, column = self._rule, cohort.members, metric_column(self._rule.metric)
        values = {i: each.curve[column][-1] for i, each in members.items() if not each.diverged}
        # Winners are stored first, so no stored trial was pruned by a lost one.
        for index in [i for i, value in values.items() if rule.meets(value)]:
            self._hits[index] = cohort.step
            finish(index, "reached")
        for index, member in list(members.items()):
            if member.diverged:
                finish(index, "diverged")
            elif cohort.step == cohort.course.steps:
                finish(index, "exhausted")
            elif self._prune and cohort.step >= rule.step_to_beat(index, self._hits):
                finish(index, "pruned")
        return max(values.values(), key=rule.merit, default=None)

    def _store(self, trial: Trial, member: Member | None) -> None:
        self._trials[trial.trial] = trial
        if trial.status == "failed":
            self.failures.append(trial)
        elif member and self._venue.study.config["keep_weights"]:
            # A replacement may yet come to count, so its weights stay until the search is over.
            later = trial.trial >= self._rule.trials and trial.status != "diverged"
            if later or self._keeper() == trial.trial:
                checkpoint.save_weights(self._checkpoints, trial.trial, member)
        hosts.on_first(self._venue.folder.write_trial, self.cell, trial)

    def _keeper(self) -> int | None:
        """The trial whose weights to keep: the report's winner so far, or else the best trial."""
        for target in (self.cell.settings["target"], None):
            rule = Rule.of(self._venue.study, self.cell, target)
            if leader := settle(self._trials, rule).leader:
                return leader.trial.trial
        return None

    def _refresh(self) -> None:
        """Learns of the trials that other workers have finished."""
        news = hosts.on_first(self._venue.folder.read_trials, self.cell, self.search, self._done())
        self._trials.update(news)
        self._hits.update(hit_steps(news, self._rule))

    def _done(self) -> set[int]:
        stored = {index for index, trial in self._trials.items() if trial.status != "failed"}
        return stored - set(self.outcome().due)

    def _status(self, index: int) -> str | None:
        return self._trials[index].status if index in self._trials else None

    def _points(self, count: int) -> list[Point]:
        """Stored points go first, in case another SciPy scrambles differently."""
        stored = hosts.on_first(self._venue.folder.read_points, self.cell, self.search)
        if len(stored) >= count:
            return stored
        seed = derive(self.cell.settings["seed"], "points", self.search)
        wanted = max(count, self._rule.trials)
        return stored + sample(self.cell.settings["space"], wanted, seed)[len(stored) :]


def _members(cohort: Cohort, entrants: dict[int, tuple[Program, Point]]) -> dict[int, Member]:
    members: dict[int, Member] = {}
    for program in dict.fromkeys(program for program, _ in entrants.values()):
        points = {index: point for index, (own, point) in entrants.items() if own is program}
        states = program.start(cohort.seed, cohort.course.steps, list(points.values()))
        members |= {i: Member(program, state) for i, state in zip(points, states, strict=True)}
    return dict(sorted(members.items()))
