"""One cohort's run: from its start or its checkpoint, to its trials' records."""

import traceback
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Protocol

from echo_bench.errors import InputError
from echo_bench.study.checkpoints import Checkpoint, Checkpoints
from echo_bench.study.folder import Folder
from echo_bench.study.records import Cell, Point, Status, Study, Trial
from echo_bench.training import checkpoint, hosts
from echo_bench.training.cohort import Cohort, Member
from echo_bench.training.course import Course
from echo_bench.training.program import Program
from echo_bench.training.step import FieldError
from echo_bench.tuning.rig import Rig
from echo_bench.tuning.worker import Stopped, Worker

Entrants = Mapping[int, tuple[Program, Point]]


@dataclass(frozen=True)
class Progress:
    """A cohort's position. `best` is the best value of the metric at its latest evaluation."""

    cell: Cell
    search: int
    step: int
    steps: int
    running: int
    best: float | None
    rerun: int | None = None


Watch = Callable[[Progress], object]


@dataclass(frozen=True)
class Venue:
    """What all searches of a sweep share."""

    study: Study
    folder: Folder
    rig: Rig
    worker: Worker


class Referee(Protocol):
    """Decides when a heat's trials end, and keeps them."""

    cell: Cell
    search: int
    checkpoints: Checkpoints

    def judge(self, heat: "Heat") -> float | None:
        """Ends the trials that are over after an evaluation, and returns its best value."""

    def store(self, trial: Trial, member: Member | None) -> None: ...

    def refresh(self) -> None:
        """Learns what other workers have finished."""

    def done(self) -> set[int]:
        """The trials that need no checkpoint any more."""


def start(course: Course, seed: int, entrants: Entrants) -> Cohort:
    """A cohort at its first step."""
    members: dict[int, Member] = {}
    for program in dict.fromkeys(program for program, _ in entrants.values()):
        points = {index: point for index, (own, point) in entrants.items() if own is program}
        states = program.start(seed, course.schedule_length, list(points.values()))
        members |= {i: Member(program, state) for i, state in zip(points, states, strict=True)}
    return Cohort(course, seed, dict(sorted(members.items())))


class Heat:
    """Trains `entrants` until the referee has ended them all, or the worker must stop."""

    cohort: Cohort

    def __init__(
        self, referee: Referee, worker: Worker, entrants: Entrants, environment: str
    ) -> None:
        self._referee = referee
        self._worker = worker
        self._entrants = entrants
        self._environment = environment
        self._size = len(entrants)
        self._left = set(entrants)

    def run(self, course: Course, seed: int, saved: Checkpoint | None, watch: Watch) -> None:
        self.cohort = Cohort(course, seed, {})
        try:
            self.cohort = start(course, seed, self._entrants)
            store = self._referee.checkpoints
            if saved and (restored := checkpoint.restore(store, saved.name, self.cohort)):
                self._size = restored.cohort_size
            self._train(watch)
        except Stopped:
            raise
        except Exception as error:
            # The other hosts are somewhere else in the program, so nothing can be agreed on.
            if hosts.count() > 1:
                raise
            for index in sorted(self._left):
                self.finish(index, "failed", "".join(traceback.format_exception(error)))
            cause = error.__cause__ if isinstance(error, FieldError) else error
            if isinstance(cause, InputError | OSError):
                raise cause from None

    def finish(self, index: int, status: Status, error: str | None = None) -> None:
        cohort, (program, point) = self.cohort, self._entrants[index]
        member, compiling = cohort.members.pop(index, None), program.compile_seconds or 0
        trial = Trial(
            search=self._referee.search,
            trial=index,
            status=status,
            hparams=point,
            curve=member.curve if member else {},
            cohort_size=self._size,
            compile_seconds=round(compiling, 3),
            environment=self._environment,
            error=error,
            elapsed_seconds=round(compiling + cohort.clock.elapsed_seconds, 3),
            streamed=cohort.course.train.streamed,
            pace=cohort.whole_pace(),
        )
        self._referee.store(trial, member)
        self._left.remove(index)

    def _train(self, watch: Watch) -> None:
        referee, worker, cohort = self._referee, self._worker, self.cohort
        members, best = cohort.members, None
        name = f"checkpoint-{min(members):03d}-{max(members):03d}.zip"

        def show() -> None:
            steps = cohort.expected_steps
            watch(Progress(referee.cell, referee.search, cohort.step, steps, len(members), best))

        worker.start_interval()
        show()
        with closing(cohort.train(worker.wants_pause)) as pauses:
            for evaluated in pauses:
                orders = worker.orders()
                if orders.refresh:
                    referee.refresh()
                if evaluated:
                    best = referee.judge(self)
                if orders.checkpoint and members:
                    checkpoint.save(referee.checkpoints, name, cohort, self._size)
                    covered = referee.done() | set(members)
                    hosts.on_first(referee.checkpoints.remove_covered, covered, name)
                    worker.start_interval()
                if orders.stop and members:
                    raise Stopped(orders.stop)
                show()
