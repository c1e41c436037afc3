"""The training loop: trials that advance together on one input stream."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field

import jax
import numpy as np

from echo_bench.echoing.auto import Pace
from echo_bench.echoing.prefetch import Prefetch
from echo_bench.study.records import Curve, metric_column
from echo_bench.training import devices, hosts
from echo_bench.training.clock import Clock
from echo_bench.training.course import Course, step_count
from echo_bench.training.evaluation import Metrics
from echo_bench.training.program import Program
from echo_bench.training.step import State
from echo_bench.training.transfer import Stack, sender, stacks

# A mean training loss this many times the first step's (or 1, if that is more) has blown up.
BLOW_UP = 100
_PREFETCHED_CALLS = 2
# Asking all hosts drains the devices' queues, so they are asked once in this many calls.
_CALLS_BETWEEN_VOTES = 16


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
    # Under `auto`, what timing has decided for each of this host's shards.
    paces: dict[int, Pace] = field(default_factory=dict)

    @property
    def spent(self) -> bool:
        """Whether the budget is used up."""
        return self.step == self.course.steps or self.fresh_examples >= self.course.budget

    @property
    def expected_steps(self) -> int:
        course = self.course
        if not course.pipeline.arm.auto or not self.fresh_examples:
            return course.steps
        return max(self.step, self.step * course.budget // self.fresh_examples)

    def repeat(self, records: list[str] | None) -> None:
        """Takes the decisions of `auto` from `whole_pace` of a run, as far as that went."""
        shards = self.course.pipeline.local_shards()
        self.paces = {shard: Pace(records[shard] if records else "") for shard in shards}

    def whole_pace(self) -> list[str] | None:
        """Each data shard's pace under `auto`. All hosts must ask."""
        if not self.course.pipeline.arm.auto:
            return None
        return [x for own in hosts.gather(list(map(str, self.paces.values()))) for x in own]

    def train(self, wants_pause: Callable[[], bool] = bool) -> Generator[bool, None, None]:
        """Trains while there are members. Yields True after each evaluation, False at a pause."""
        course, clock = self.course, self.clock
        # A refill after a restart is off the clock, so it must not wait for it.
        clock.release()
        # Only a trial that runs alone is timed; a cohort's readers may use the pauses.
        on_clock = clock.on_clock if len(self.members) == 1 else nullcontext
        if not self.paces:
            self.repeat(None)
        send = sender(course.pipeline, course.blank)
        batches = course.pipeline.batches(course.train, self.seed, self.step, on_clock, self.paces)
        calls = stacks(batches, course.calls(self.step), course.pipeline.steps_per_call, send)
        source = Prefetch(calls, _PREFETCHED_CALLS)
        clock.lap(counted=False)
        try:
            while self.members and not self.spent:
                stop = course.next_evaluation(self.step)
                last = self._advance(source, stop, wants_pause)
                if self.step == stop:
                    self._evaluate(last)
                clock.lap()
                yield self.step == stop
        finally:
            clock.release()
            source.close()

    def _advance(
        self, source: Iterator[Stack], stop: int, wants_pause: Callable[[], bool]
    ) -> Stack:
        """Steps up to `stop` or a pause, waits for the devices, and returns the last input."""
        pending: list[tuple[Member, jax.Array, int]] = []
        in_flight: deque[jax.Array] = deque()
        most, calls = devices.most_in_flight() * len(self.members), 0
        between_votes = _CALLS_BETWEEN_VOTES if hosts.count() > 1 else 1
        with self.clock.running():
            while self.step < stop:
                with self.clock.counting("input_wait_seconds"):
                    stack = next(source)
                batches, count = self.course.augmented(stack), step_count(stack.steps)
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
        return stack

    def _evaluate(self, last: Stack) -> None:
        course, members = self.course, self.members.values()
        batch_size = course.pipeline.batch_size
        with self.clock.counting("evaluation_seconds"):
            results = course.evaluator([(each.program.measure, each.state) for each in members])
        counts = hosts.gather((last.reads, last.fresh_examples[-1]))
        (reads, fresh), arm = map(sum, zip(*counts, strict=True)), course.pipeline.arm
        self.fresh_examples = fresh if arm.auto else arm.fresh_examples(self.step, batch_size)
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
