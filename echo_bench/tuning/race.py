"""Runs one search: its due trials in cohorts, each stopped as soon as it cannot win."""

import dataclasses

from echo_bench.study.folder import Trials
from echo_bench.study.records import Cell, Point, Position, Trial, metric_column, stop_value
from echo_bench.training import checkpoint, hosts
from echo_bench.training.cohort import Member
from echo_bench.training.seeds import derive
from echo_bench.tuning.heat import Entrants, Heat, Venue, Watch
from echo_bench.tuning.rerun import Rerun, seed_of
from echo_bench.tuning.search import Outcome, Rule, first_hits, settle
from echo_bench.tuning.sobol import sample
from echo_bench.tuning.worker import Stopped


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
        self.checkpoints = venue.folder.checkpoints(cell, search)
        self._hits: dict[int, Position] = {}

    def outcome(self) -> Outcome:
        return settle(self._trials, self._rule, prune=self._prune)

    @property
    def size(self) -> int:
        return self._rule.trials

    def has_met_target(self) -> bool:
        """Whether any trial has, also where the objective is the best value."""
        rule = dataclasses.replace(self._rule, target=self.cell.settings["target"])
        return bool(first_hits(self._trials, rule))

    def due(self) -> list[int]:
        """This worker's own trials, and any replacement: nobody is waited for."""

        def anyones(index: int) -> bool:
            stopped_short = self._prune and self._status(index) == "pruned"
            return index >= self._rule.trials or stopped_short

        return [i for i in self.outcome().due if self.own and (i in self.own or anyones(i))]

    def entrants(self, indices: list[int]) -> Entrants:
        """The compiled program and the hyperparameters of each of these trials."""
        points = self._points(max(indices) + 1)
        return {index: self._venue.rig.trial(self.cell, points[index]) for index in indices}

    def run(self, environment: str, watch: Watch) -> None:
        """Runs cohorts until this worker has nothing left to do here, or a trial fails."""
        venue = self._venue
        self.refresh()
        while (due := self.due()) and not self.failures:
            if reason := venue.worker.orders().stop:
                raise Stopped(reason)
            points = self._points(due[-1] + 1)
            hosts.on_first(venue.folder.write_points, self.cell, self.search, points)
            self._run_cohort(due, environment, watch)
            self.refresh()
            self.tidy()

    def tidy(self) -> None:
        """Removes finished trials' checkpoints and, when the search is over, losers' weights."""
        hosts.on_first(self.checkpoints.remove_covered, self.done())
        if self._venue.study.config["keep_weights"] and not self.outcome().due:
            hosts.on_first(self.checkpoints.remove_weights, self._keeper())

    def reruns_due(self) -> list[Rerun]:
        """What is missing to confirm the winner. Whoever finds the search finished runs it."""
        venue, asked = self._venue, self._venue.study.config["confirm"]
        if not asked:
            return []
        self.refresh()
        rule = Rule.of(venue.study, self.cell, self.cell.settings["target"])
        if self.outcome().due or not (winner := settle(self._trials, rule).winner):
            return []
        stored = hosts.on_first(venue.folder.read_reruns, self.cell, self.search)
        reruns = [Rerun(venue, self.cell, winner.trial, number) for number in range(asked)]
        return [x for x in reruns if not x.is_served_by(stored.get((winner.trial.trial, x.number)))]

    def _run_cohort(self, due: list[int], environment: str, watch: Watch) -> None:
        saved = [each for each in hosts.on_first(self.checkpoints.list) if each.indices & set(due)]
        latest = max(saved, key=lambda each: each.step, default=None)
        entrants = self.entrants([i for i in due if latest is None or i in latest.indices])
        course = self._venue.rig.course(self.cell)
        size = min(self._venue.rig.cohort_size(program) for program, _ in entrants.values())
        # An automatic factor follows the speed of the step, which a cohort would multiply.
        size = 1 if course.pipeline.arm.auto else min(hosts.gather(size))
        entrants = dict(list(entrants.items())[:size])
        hits = first_hits(self._trials, self._rule)
        self._hits = {index: at for index, at in hits.items() if index not in entrants}
        heat = Heat(self, self._venue.worker, entrants, environment)
        heat.run(course, seed_of(self.cell, self.search), latest, watch)

    def judge(self, heat: Heat) -> float | None:
        rule, cohort, column = self._rule, heat.cohort, metric_column(self._rule.metric)
        values = {i: x.curve[column][-1] for i, x in cohort.members.items() if not x.diverged}
        position = cohort.fresh_examples, cohort.step
        # Winners are stored first, so no stored trial was pruned by a lost one.
        for index in [i for i, value in values.items() if rule.meets(value)]:
            self._hits[index] = position
            heat.finish(index, "reached")
        for index, member in list(cohort.members.items()):
            if member.diverged:
                heat.finish(index, "diverged")
            elif cohort.spent:
                heat.finish(index, "exhausted")
            elif self._prune and position >= rule.to_beat(index, self._hits):
                heat.finish(index, "pruned")
        return max(values.values(), key=rule.merit, default=None)

    def store(self, trial: Trial, member: Member | None) -> None:
        self._trials[trial.trial] = trial
        if trial.status == "failed":
            self.failures.append(trial)
        elif member and self._venue.study.config["keep_weights"]:
            # A replacement may yet come to count, so its weights stay until the search is over.
            later = trial.trial >= self._rule.trials and trial.status != "diverged"
            if later or self._keeper() == trial.trial:
                checkpoint.save_weights(self.checkpoints, trial.trial, member)
        hosts.on_first(self._venue.folder.write_trial, self.cell, trial)

    def _keeper(self) -> int | None:
        """The trial whose weights to keep: the report's winner so far, or else the best trial."""
        for target in (self.cell.settings["target"], None):
            rule = Rule.of(self._venue.study, self.cell, target)
            if leader := settle(self._trials, rule).leader:
                return leader.trial.trial
        return None

    def refresh(self) -> None:
        """Learns of the trials that other workers have finished."""
        news = hosts.on_first(self._venue.folder.read_trials, self.cell, self.search, self.done())
        self._trials.update(news)
        self._hits.update(first_hits(news, self._rule))

    def done(self) -> set[int]:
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
