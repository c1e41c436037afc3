"""The training loop: trials that advance together on one input stream."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jax
import numpy as np

from echo_bench.data.splits import Split
from echo_bench.echoing.prefetch import Prefetch
from echo_bench.store.records import Curve, metric_column
from echo_bench.training import devices, hosts
from echo_bench.training.clock import Clock
from echo_bench.training.evaluation import Evaluator, Metrics
from echo_bench.training.inputs import Echoed, Pipeline, Stack, stacks, to_stack
from echo_bench.training.program import Program
from echo_bench.training.step import State

# A mean training loss this many times the first step's (or 1, if that is more) has blown up.
BLOW_UP = 100
_PREFETCHED_CALLS = 2
# Asking all hosts drains the devices' queues, so they are asked once in this many calls.
_CALLS_BETWEEN_VOTES = 16


@dataclass(frozen=True)
class Course:
    """What all trials of a cell go through."""

    train: Split
    pipeline: Pipeline
    augment: Callable[..., Any] | None
    evaluator: Evaluator
    metric: str
    steps: int
    eval_every: int
    steps_per_call: int

    @property
    def schedule_length(self) -> int:
        return self.steps

    def next_evaluation(self, step: int) -> int:
        return min((step // self.eval_every + 1) * self.eval_every, self.steps)

    def calls(self, step: int) -> Iterator[int]:
        """The steps of each compiled call from `step` on. None spans an evaluation."""
        while count := min(self.steps_per_call, self.next_evaluation(step) - step):
            step += count
            yield count

    def augmented(self, stack: Stack) -> Any:
        return self.augment(stack.batches, stack.keys) if self.augment else stack.batches

    def rehearse(self, program: Program, hparams: Mapping[str, float]) -> tuple[State, Metrics]:
        """Takes a step and measures a batch, so that compiling and mistakes precede the clock."""
        start, size = time.perf_counter(), self.pipeline.batch_size // hosts.count()
        batch = {name: x.repeat(size, axis=0) for name, x in self.train.sample.items()}
        stack = to_stack([Echoed(batch, np.zeros((size, 2), np.uint32), 0)], self.steps_per_call)
        # A compilation mostly uses one core, so those that involve no other host go beside.
        with ThreadPoolExecutor(1) as beside:
            batches = beside.submit(self.augmented, stack)
            (state,) = program.start(0, self.steps, [hparams])
            for batch in self.evaluator.first_batch():
                beside.submit(program.measure.lower(batch, state).compile)
            state, _ = jax.block_until_ready(program.advance(batches.result(), _count(1), state))
        (metrics,) = self.evaluator([(program.measure, state)], batches=1)
        program.compile_seconds = time.perf_counter() - start
        return state, metrics


@dataclass
class Member:
    """A trial in training. `losses` are those of the steps since its last evaluation."""

    program: Program
    state: State
    curve: Curve = field(default_factory=dict)
    losses: list[float] = field(default_factory=list)
    loss_limit: float | None = None
    diverged: bool = False

    def record(self, progress: Mapping[str, float], metrics: Metrics, metric: str) -> None:
        if self.loss_limit is None:
            self.loss_limit = BLOW_UP * max(abs(self.losses[0]), 1)
        loss = sum(self.losses) / len(self.losses)
        self.losses = []
        finite = math.isfinite(loss) and math.isfinite(metrics[metric])
        self.diverged = not finite or loss > self.loss_limit
        measured = {metric_column(name): value for name, value in metrics.items()}
        for name, value in {**progress, "train_loss": loss, **measured}.items():
            self.curve.setdefault(name, []).append(value if math.isfinite(value) else None)


@dataclass
class Cohort:
    """Trials at the same step of the same stream. To stop one, take it out of `members`."""

    course: Course
    seed: int
    members: dict[int, Member]
    step: int = 0
    clock: Clock = field(default_factory=Clock)
    fresh_examples: int = 0

    @property
    def spent(self) -> bool:
        """Whether the budget is used up."""
        return self.step == self.course.steps

    @property
    def expected_steps(self) -> int:
        return self.course.steps

    def whole_pace(self) -> list[list[int]] | None:
        return None

    def train(self, wants_pause: Callable[[], bool] = bool) -> Generator[bool, None, None]:
        """Trains while there are members. Yields True after each evaluation, False at a pause."""
        course, clock = self.course, self.clock
        # A refill after a restart is off the clock, so it must not wait for it.
        clock.release()
        # Only a trial that runs alone is timed; a cohort's readers may use the pauses.
        before_read = clock.wait_until_running if len(self.members) == 1 else bool
        batches = course.pipeline.batches(course.train, self.seed, self.step, before_read)
        calls = stacks(batches, course.calls(self.step), course.steps_per_call)
        source = Prefetch(calls, _PREFETCHED_CALLS)
        clock.lap(counted=False)
        try:
            while self.members and self.step < course.steps:
                stop = course.next_evaluation(self.step)
                reads = self._advance(source, stop, wants_pause)
                if self.step == stop:
                    self._evaluate(sum(hosts.gather(reads)))
                clock.lap()
                yield self.step == stop
        finally:
            clock.release()
            source.close()

    def _advance(self, source: Iterator[Stack], stop: int, wants_pause: Callable[[], bool]) -> int:
        """Steps up to `stop` or a pause, waits for the devices, and returns this host's reads."""
        pending: list[tuple[Member, jax.Array, int]] = []
        in_flight: deque[jax.Array] = deque()
        most, calls = devices.most_in_flight() * len(self.members), 0
        between_votes = _CALLS_BETWEEN_VOTES if hosts.count() > 1 else 1
        with self.clock.running():
            while self.step < stop:
                with self.clock.counting("input_wait_seconds"):
                    stack = next(source)
                batches, count = self.course.augmented(stack), _count(stack.steps)
                for member in self.members.values():
                    member.state, losses = member.program.advance(batches, count, member.state)
                    pending.append((member, losses, stack.steps))
                    in_flight.append(losses)
                    if len(in_flight) > most:
                        in_flight.popleft().block_until_ready()
                self.step += stack.steps
                calls += 1
                if calls % between_votes == 0 and any(hosts.gather(wants_pause())):
                    break
            jax.block_until_ready(list(in_flight))
        for member, losses, steps in pending:
            member.losses += np.asarray(losses)[:steps].tolist()
        return stack.reads

    def _evaluate(self, reads: int) -> None:
        course, members = self.course, self.members.values()
        batch_size = course.pipeline.batch_size
        with self.clock.counting("evaluation_seconds"):
            results = course.evaluator([(each.program.measure, each.state) for each in members])
        self.fresh_examples = course.pipeline.arm.fresh_examples(self.step, batch_size)
        progress = {
            "step": self.step,
            "fresh_examples": self.fresh_examples,
            "reads": reads,
            "examples": self.step * batch_size,
            "seconds": round(self.clock.seconds, 6),
            "input_wait_seconds": round(self.clock.input_wait_seconds, 6),
            "evaluation_seconds": round(self.clock.evaluation_seconds, 6),
        }
        for member, metrics in zip(members, results, strict=True):
            member.record(progress, metrics, course.metric)


@cache
def _count(steps: int) -> jax.Array:
    return devices.replicate(np.int32(steps))
