"""Runs what a study still lacks."""

import traceback
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from echo_bench.errors import InputError
from echo_bench.store.folder import Folder, Trials
from echo_bench.store.records import Cell, Point, Status, Study, Trial, metric_column
from echo_bench.store.tables import write_tables
from echo_bench.training.cohort import Course, Member, train
from echo_bench.training.program import Program
from echo_bench.training.seeds import derive
from echo_bench.tuning import revision
from echo_bench.tuning.cells import expand
from echo_bench.tuning.config import Request
from echo_bench.tuning.environment import environment
from echo_bench.tuning.rig import Rig
from echo_bench.tuning.search import POINTS_PER_TRIAL, Outcome, Rule, hit_steps, settle, stop_value
from echo_bench.tuning.sobol import sample


@dataclass(frozen=True)
class Progress:
    """A cohort's position. `best` is the best value of the metric at its latest evaluation."""

    cell: Cell
    search: int
    step: int
    steps: int
    running: int
    best: float | None


class Sweep:
    """A study and its folder. Making one checks the request, and writes nothing."""

    def __init__(
        self, request: Request, folder: Folder, *, earlier: Folder | None = None, command: str = ""
    ) -> None:
        self.folder = folder
        self.rig = Rig(request)
        self.failures: list[Trial] = []
        self._earlier = (earlier, earlier.read_study()) if earlier else None
        folder.check_unused()
        config, commands, where = request.config, [command] if command else [], str(folder.path)
        stored = folder.read_study() if folder.has_study() else None
        if stored:
            revision.check_same_workload(request.name, stored, where)
            config = revision.extended(config, stored, where)
            commands = list(dict.fromkeys(stored.commands + commands))
        cells = [
            Cell(name, arm, settings, self.rig.fingerprints(settings))
            for name, arm, settings in expand(request.workload, config)
        ]
        most = POINTS_PER_TRIAL * config["trials"]
        self.study = Study(request.name, config, list(config["grid"]), cells, most, commands)
        if stored:
            revision.check_comparable(self.study, stored, where)
        self._courses = {cell.name: self.rig.course(cell) for cell in cells}
        self._results = folder.read_all(self.study)
        self._environment = ""

    def unfinished(self) -> list[tuple[Cell, int]]:
        """The searches with trials due. Each round of cells comes whole, so pairs finish early."""
        pairs = [(cell, k) for k in range(self.study.searches) for cell in self.study.cells]
        return [(cell, k) for cell, k in pairs if self._settle(cell, k).due]

    def compile(self) -> None:
        """Compiles every program that is due, which finds mistakes before anything is stored."""
        for cell, search in self.unfinished():
            for point in self._points(cell, search, self._rule(cell).trials):
                self.rig.trial(cell, self._courses[cell.name], point)

    def store(self) -> None:
        """Creates or extends the study on disk."""
        self.folder.write_study(self.study)
        self._environment = self.folder.write_environment(environment())
        if self._earlier:
            source, study = self._earlier
            for new in self.study.cells:
                for old in study.cells:
                    if not revision.difference(old, new):
                        self.folder.copy_cell(source, old, new, self.study.searches)
            self._results = self.folder.read_all(self.study)

    def run_search(self, cell: Cell, search: int, watch: Callable[[Progress], object]) -> Outcome:
        """Runs cohorts until the search is finished or a trial fails."""
        course, failures = self._courses[cell.name], len(self.failures)
        while (outcome := self._settle(cell, search)).due and len(self.failures) == failures:
            points = self._points(cell, search, outcome.due[-1] + 1)
            self.folder.write_points(cell, search, points)
            entrants = {i: self.rig.trial(cell, course, points[i]) for i in outcome.due}
            size = min(self.rig.cohort_size(program) for program, _ in entrants.values())
            self._run_cohort(cell, search, {i: entrants[i] for i in outcome.due[:size]}, watch)
        return outcome

    def write_tables(self) -> None:
        write_tables(self.folder, self.study, self._results)

    def _run_cohort(
        self,
        cell: Cell,
        search: int,
        entrants: dict[int, tuple[Program, Point]],
        watch: Callable[[Progress], object],
    ) -> None:
        course, rule, trials = (
            self._courses[cell.name],
            self._rule(cell),
            self._trials(cell, search),
        )
        seed = derive(cell.settings["seed"], "search", search)
        hits = {i: step for i, step in hit_steps(trials, rule).items() if i not in entrants}
        members: dict[int, Member] = {}
        left = set(entrants)

        def finish(index: int, status: Status, error: str | None = None) -> None:
            program, point = entrants[index]
            curve = members.pop(index).curve if index in members else {}
            seconds = round(program.compile_seconds or 0, 3)
            trial = Trial(
                search,
                index,
                status,
                point,
                curve,
                len(entrants),
                seconds,
                self._environment,
                error,
            )
            self.folder.write_trial(cell, trial)
            trials[index] = trial
            left.remove(index)

        try:
            members |= _start(entrants, seed, course)
            watch(Progress(cell, search, 0, course.steps, len(members), None))
            with closing(train(course, seed, members)) as evaluations:
                for step in evaluations:
                    column = metric_column(rule.metric)
                    values = {i: m.curve[column][-1] for i, m in members.items() if not m.diverged}
                    # Winners are stored first, so no stored trial was pruned by a lost one.
                    for index in [i for i, value in values.items() if rule.meets(value)]:
                        hits[index] = step
                        finish(index, "reached")
                    for index, member in list(members.items()):
                        if member.diverged:
                            finish(index, "diverged")
                        elif step == course.steps:
                            finish(index, "exhausted")
                        elif self.study.config["prune"] and step >= rule.step_to_beat(index, hits):
                            finish(index, "pruned")
                    best = max(values.values(), key=rule.merit, default=None)
                    watch(Progress(cell, search, step, course.steps, len(members), best))
        except Exception as error:
            for index in sorted(left):
                finish(index, "failed", "".join(traceback.format_exception(error)))
                self.failures.append(trials[index])
            if isinstance(error, InputError):
                raise

    def _points(self, cell: Cell, search: int, count: int) -> list[Point]:
        """Stored points go first, in case another SciPy scrambles differently."""
        stored = self.folder.read_points(cell, search)
        seed = derive(cell.settings["seed"], "points", search)
        return stored + sample(cell.settings["space"], count, seed)[len(stored) :]

    def _rule(self, cell: Cell) -> Rule:
        return Rule.of(self.study, cell, stop_value(cell))

    def _trials(self, cell: Cell, search: int) -> Trials:
        return self._results[cell.name][search]

    def _settle(self, cell: Cell, search: int) -> Outcome:
        return settle(
            self._trials(cell, search), self._rule(cell), prune=self.study.config["prune"]
        )


def _start(
    entrants: dict[int, tuple[Program, Any]], seed: int, course: Course
) -> dict[int, Member]:
    members = {}
    for program in dict.fromkeys(program for program, _ in entrants.values()):
        points = {index: point for index, (own, point) in entrants.items() if own is program}
        states = program.start(seed, course.steps, list(points.values()))
        members |= {i: Member(program, state) for i, state in zip(points, states, strict=True)}
    return dict(sorted(members.items()))
