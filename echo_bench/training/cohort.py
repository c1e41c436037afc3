"""The training loop: trials that advance together on one input stream."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jax
import numpy as np

from echo_bench.data.splits import Split
from echo_bench.echoing.prefetch import Prefetch
from echo_bench.store.records import Curve, metric_column
from echo_bench.training import devices
from echo_bench.training.clock import Clock
from echo_bench.training.evaluation import Evaluator, Metrics
from echo_bench.training.inputs import Echoed, Pipeline, Stack, stacks, to_stack
from echo_bench.training.program import Program
from echo_bench.training.step import State

# A mean training loss this many times the first step's (or 1, if that is more) has blown up.
BLOW_UP = 100
_PREFETCHED_CALLS = 2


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

    def evaluation_steps(self) -> list[int]:
        return [*range(self.eval_every, self.steps, self.eval_every), self.steps]

    def calls(self) -> Iterator[int]:
        """The steps of each compiled call. None spans an evaluation."""
        step = 0
        for stop in self.evaluation_steps():
            while step < stop:
                count = min(self.steps_per_call, stop - step)
                step += count
                yield count

    def augmented(self, stack: Stack) -> Any:
        return self.augment(stack.batches, stack.keys) if self.augment else stack.batches

    def rehearse(self, program: Program, hparams: Mapping[str, float]) -> tuple[State, Metrics]:
        """Takes a step and measures a batch, so that compiling and mistakes come before the clock."""
        start, size = time.perf_counter(), self.pipeline.batch_size
        batch = {name: x.repeat(size, axis=0) for name, x in self.train.sample.items()}
        stack = to_stack([Echoed(batch, np.zeros((size, 2), np.uint32), 0)], self.steps_per_call)
        batches = self.augmented(stack)
        (state,) = program.start(0, self.steps, [hparams])
        state, _ = jax.block_until_ready(program.advance(batches, _count(1), state))
        (metrics,) = self.evaluator([(program.measure, state)], batches=1)
        program.compile_seconds = time.perf_counter() - start
        return state, metrics


@dataclass
class Member:
    """A trial in training."""

    program: Program
    state: State
    curve: Curve = field(default_factory=dict)
    diverged: bool = False
    loss_limit: float | None = None
    losses: list[tuple[jax.Array, int]] = field(default_factory=list)

    def record(self, progress: Mapping[str, float], metrics: Metrics, metric: str) -> None:
        losses = np.concatenate([np.asarray(values)[:count] for values, count in self.losses])
        self.losses.clear()
        if self.loss_limit is None:
            self.loss_limit = BLOW_UP * max(abs(float(losses[0])), 1)
        with np.errstate(invalid="ignore"):
            loss = float(losses.mean(dtype=np.float64))
        finite = math.isfinite(loss) and math.isfinite(metrics[metric])
        self.diverged = not finite or loss > self.loss_limit
        measured = {metric_column(name): value for name, value in metrics.items()}
        for name, value in {**progress, "train_loss": loss, **measured}.items():
            self.curve.setdefault(name, []).append(value if math.isfinite(value) else None)


def train(course: Course, seed: int, members: dict[int, Member]) -> Generator[int, None, None]:
    """Trains `members`, and yields the step after each evaluation.

    The caller stops a trial by taking it out of `members`. Training ends when none is left.
    """
    clock, pipeline = Clock(), course.pipeline
    # Only a trial that runs alone is timed; a cohort's readers may use the pauses.
    before_read = clock.wait_until_running if len(members) == 1 else lambda: None
    batches = pipeline.batches(course.train, seed, before_read)
    source = Prefetch(stacks(batches, course.calls(), course.steps_per_call), _PREFETCHED_CALLS)
    step = 0
    try:
        for stop in course.evaluation_steps():
            with clock.running():
                reads = _advance(course, source, list(members.values()), stop - step, clock)
            step = stop
            progress = {
                "step": step,
                "fresh_examples": pipeline.arm.fresh_examples(step, pipeline.batch_size),
                "reads": reads,
                "examples": step * pipeline.batch_size,
                "seconds": round(clock.seconds, 6),
                "input_wait_seconds": round(clock.input_wait_seconds, 6),
            }
            results = course.evaluator([(m.program.measure, m.state) for m in members.values()])
            for member, metrics in zip(members.values(), results, strict=True):
                member.record(progress, metrics, course.metric)
            yield step
            if not members:
                return
    finally:
        clock.release()
        source.close()


def _advance(
    course: Course, source: Iterator[Stack], members: list[Member], steps: int, clock: Clock
) -> int:
    """Takes `steps` steps, waits until the devices have finished them, and returns the reads."""
    in_flight: deque[jax.Array] = deque()
    most = devices.most_in_flight()
    while steps:
        with clock.waiting_for_input():
            stack = next(source)
        batches, count = course.augmented(stack), _count(stack.count)
        for member in members:
            member.state, losses = member.program.advance(batches, count, member.state)
            member.losses.append((losses, stack.count))
            in_flight.append(losses)
            if len(in_flight) > most:
                in_flight.popleft().block_until_ready()
        steps -= stack.count
    jax.block_until_ready(list(in_flight))
    return stack.reads


@cache
def _count(steps: int) -> jax.Array:
    return devices.replicate(np.int32(steps))
