"""The training loop: trials that advance together on one input stream."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import jax
import numpy as np

from echo_bench.echoing.prefetch import Prefetch
from echo_bench.study.records import Curve, Point, metric_column
from echo_bench.training import devices, hosts
from echo_bench.training.clock import Clock
from echo_bench.training.evaluation import Measured, Metrics
from echo_bench.training.input.feedback import Feedback, tell_guards
from echo_bench.training.input.transfer import sender, stacks
from echo_bench.training.program import Program
from echo_bench.training.trainer import Trainer, step_count

# A mean training loss this many times the first step's (or 1, if that is more) has blown up.
BLOW_UP = 100
_PREFETCHED_CALLS = 2
# How many of a trial's calls may queue, unless `devices.settle` waits for each.
_CALLS_IN_FLIGHT = 2
# Asking all hosts drains the devices' queues, so they are asked once in this many calls.
_CALLS_BETWEEN_VOTES = 16


@dataclass
class RunningTrial:
    """A trial in training.

    Attributes:
        state: Its `State` on the devices, once its cohort has started.
        losses: Those of the steps since its last evaluation.
    """

    program: Program
    hparams: Point
    state: Any = None
    curve: Curve = field(default_factory=dict)
    losses: list[float] = field(default_factory=list)
    loss_limit: float | None = None
    diverged: bool = False

    @property
    def measured(self) -> Measured:
        """What an evaluator takes."""
        return self.program.measure, self.program.plain(self.state)

    def values(self, metric: str) -> list[Any]:
        return self.curve.get(metric_column(metric), [])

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


class Cohort:
    """Trials at the same step of the same stream. To stop one, take it out of `trials`.

    Call `start`, and then `advance` again and again inside `reading`.

    Attributes:
        size: How many trials shared the stream at first.
        fresh_examples: The count at the last evaluation.
    """

    def __init__(self, trainer: Trainer, seed: int, trials: dict[int, RunningTrial]) -> None:
        self.trainer, self.seed, self.trials = trainer, seed, trials
        self.size = len(trials)
        self.step = self.fresh_examples = 0
        self.clock = Clock()
        self.paces = trainer.pipeline.paces()
        self.feedback = Feedback()

    @property
    def spent(self) -> bool:
        """Whether the budget is used up."""
        return self.step == self.trainer.steps or self.fresh_examples >= self.trainer.budget

    @property
    def expected_steps(self) -> int:
        """The steps that the budget pays for, at the pace so far."""
        trainer, pace = self.trainer, next(iter(self.paces.values()))
        fresh = pace.fresh_batches(self.step) * trainer.pipeline.batch_size
        return max(self.step, self.step * trainer.budget // fresh) if fresh else trainer.steps

    def values(self) -> dict[int, float]:
        """The metric at the last evaluation, for each trial that has had one and not diverged."""
        curves = {
            i: x.values(self.trainer.metric) for i, x in self.trials.items() if not x.diverged
        }
        return {index: values[-1] for index, values in curves.items() if values}

    def pace_records(self) -> list[str] | None:
        """What timing decided for each data shard, if anything. All hosts must ask."""
        return hosts.joined([pace.record for pace in self.paces.values() if pace.record]) or None

    def guard_states(self) -> list[dict[str, Any]] | None:
        """Each data shard's, if there are any. All hosts must ask."""
        return hosts.joined([x.guard.get_state() for x in self.paces.values() if x.guard]) or None

    def start(self) -> None:
        """Gives every trial its initial weights."""
        for program in dict.fromkeys(trial.program for trial in self.trials.values()):
            trials = [trial for trial in self.trials.values() if trial.program is program]
            points = [trial.hparams for trial in trials]
            states = program.start(self.seed, self.trainer.schedule_length, points)
            for trial, state in zip(trials, states, strict=True):
                trial.state = state

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Keeps the input stream open, from the current step on."""
        trainer, pipeline, clock = self.trainer, self.trainer.pipeline, self.clock
        trainer.train.prepare(pipeline.workers)
        # A refill after a restart is off the clock, so it must not wait for it.
        clock.release()
        # Only a trial that runs alone is timed; a cohort's readers may use the pauses.
        on_clock = clock.on_clock if len(self.trials) == 1 else nullcontext
        send = sender(pipeline, trainer.blank)
        batches = pipeline.batches(
            trainer.train, self.seed, self.step, on_clock, self.paces, self.feedback
        )
        calls = stacks(batches, trainer.calls(self.step), pipeline.steps_per_call, send)
        self._input = Prefetch(calls, 0 if trainer.needs_losses else _PREFETCHED_CALLS)
        clock.lap(counted=False)
        try:
            yield
        finally:
            clock.release()
            self._input.close()

    def advance(self, wants_pause: Callable[[], bool] = bool) -> bool:
        """Trains to the next evaluation and returns True, or to a pause and returns False."""
        trainer, looks, fresh = self.trainer, self.trainer.looks, self._fresh_examples()
        look = looks.next(self.step, fresh)
        stop = self.step + looks.steps_to(look, self.step, fresh)
        trials, calls = list(self.trials.values()), 0
        placement = trials[0].program.placement
        for trial, state in zip(trials, placement.arrange([x.state for x in trials]), strict=True):
            trial.state = state
            trial.program.tell(state, trial.curve)
        # The steps of each call, and each trial's losses in it.
        pending: list[tuple[int, list[jax.Array]]] = []
        between_votes = _CALLS_BETWEEN_VOTES if hosts.count() > 1 else 1
        with self.clock.running():
            while self.step < stop:
                with self.clock.counting("input_wait_seconds"):
                    stack = next(self._input)
                batches = trainer.augmented(stack, self.step, self.paces.values())
                count = step_count(stack.steps)
                pending.append((stack.steps, []))
                for trial in trials:
                    stepped = trial.program.advance(batches, count, trial.state)
                    trial.state, losses = devices.settle(stepped)
                    losses.copy_to_host_async()
                    pending[-1][1].append(losses)
                if trainer.needs_losses:
                    self.feedback.record(np.asarray(pending[-1][1][0])[1:])
                if len(pending) > _CALLS_IN_FLIGHT:
                    jax.block_until_ready(pending[-1 - _CALLS_IN_FLIGHT][1])
                    self._guard(self.step - _CALLS_IN_FLIGHT, pending[-1 - _CALLS_IN_FLIGHT][1])
                self.step += stack.steps
                calls += 1
                if self.step == stop:
                    # Where steps were repeats, the evaluation is not yet due.
                    stop += looks.steps_to(look, self.step, fresh := self._fresh_examples())
                if calls % between_votes == 0 and any(hosts.gather(wants_pause())):
                    break
            jax.block_until_ready([losses for _, losses in pending[-1:]])
            last = pending[-_CALLS_IN_FLIGHT:]
            for step, (_, by_trial) in enumerate(last, self.step - len(last)):
                self._guard(step, by_trial)
            for trial in trials if self.step == stop else ():
                trial.program.before_evaluation(trial.state)
        self.clock.seconds -= sum(trial.program.compiling(trial.state) for trial in trials)
        # Their copies to the host began with each call.
        for steps, by_trial in pending:
            for trial, losses in zip(trials, by_trial, strict=True):
                trial.losses += np.asarray(losses)[:steps].tolist()
        if self.step == stop:
            self._evaluate(fresh, stack.reads)
        self.clock.lap()
        return self.step == stop

    def _guard(self, step: int, by_trial: list[jax.Array]) -> None:
        """A guarded trial runs alone, a step at a time."""
        if self.trainer.pipeline.guarded:
            tell_guards(
                self.paces.values(), step, np.asarray(by_trial[0])[1:], self.trainer.train.size
            )

    def _fresh_examples(self) -> Fraction:
        """The count of all shards so far. Where timing decides it, all hosts must ask."""
        pipeline = self.trainer.pipeline
        if not self.trainer.follows_timing:
            return self.step * self.trainer.looks.fresh_a_step
        own = sum(pace.fresh_batches(self.step) for pace in self.paces.values())
        return Fraction(sum(hosts.gather(own)) * pipeline.batch_size, pipeline.shards)

    def _evaluate(self, fresh: Fraction, own_reads: int) -> None:
        trainer, pipeline, trials = self.trainer, self.trainer.pipeline, self.trials.values()
        with self.clock.counting("evaluation_seconds"):
            results = trainer.evaluator([each.measured for each in trials])
        self.fresh_examples = math.ceil(fresh)
        progress = {
            "step": self.step,
            "fresh_examples": self.fresh_examples,
            "reads": sum(hosts.gather(own_reads)),
            "examples": self.step * pipeline.batch_size,
            "seconds": round(self.clock.seconds, 6),
            "input_wait_seconds": round(self.clock.input_wait_seconds, 6),
            "evaluation_seconds": round(self.clock.evaluation_seconds, 6),
        }
        for trial, metrics in zip(trials, results, strict=True):
            trial.record(progress, metrics, trainer.metric)
