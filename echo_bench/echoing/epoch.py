"""One epoch of `echo`: the source, the driver, the transform and the prefetch."""

import copy
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from echo_bench.echoing.adapters.layout import length
from echo_bench.echoing.adapters.levels import Batches, Examples
from echo_bench.echoing.adapters.source import Source
from echo_bench.echoing.arm import Arm
from echo_bench.echoing.driver import Driver
from echo_bench.echoing.memory import check_buffer_fits
from echo_bench.echoing.pace import Pace
from echo_bench.echoing.paced import PacedPlan
from echo_bench.echoing.plan import Plan, Seed
from echo_bench.echoing.prefetch import Prefetch
from echo_bench.echoing.remembered import Remembered


@dataclass(frozen=True)
class Options:
    """The checked arguments of `echo`."""

    arm: Arm
    buffer_size: int
    batch_size: int | None
    seed: int
    transform: Callable[[Any], Any] | None
    prefetch: int
    steps: int | None
    memory: int | str | None
    spill: Path | None


class Counted(NamedTuple):
    """A batch, and the epoch's two counts once it is used."""

    batch: Any
    fresh_examples: int
    reads: int


class Epoch:
    """`batches` yields `Counted`. Between two of them the epoch can pause, and save its state.

    Users keep these states in their checkpoints, so their keys stay as they are.
    """

    def __init__(
        self,
        batches: Any,
        options: Options,
        seed: Seed,
        pace: Pace,
        remembered: Remembered | None,
        state: Any = None,
    ) -> None:
        saved = copy.deepcopy(state or {})
        self._source = Source(batches, options.steps is not None, saved.get("source"))
        self._source.ended = saved.get("ended", False)
        self._options, self._pace, self._remembered = options, pace, remembered
        # The state of the echo, until its first batch is asked for.
        self._saved = saved.get("mixer")
        self._started: _Echo | None = None
        self._prefetch = Prefetch(self._run(seed), options.prefetch)
        self._queued = deque(Counted(*each) for each in saved.get("queued", ()))
        self.batches: Iterator[Counted] = itertools.chain(_emptying(self._queued), self._prefetch)

    @property
    def examples(self) -> tuple[int, int]:
        """The examples read, and those of the first batch."""
        return (self._started.reads, length(self._started.first)) if self._started else (0, 1)

    def pause(self) -> None:
        # The later stage goes first, or its next request would start the earlier one again.
        self._prefetch.pause()
        if self._started:
            self._started.ahead.pause()

    def close(self) -> None:
        """Frees the buffer and the source now. They are in cycles, which Python frees late."""
        self.pause()
        if self._started:
            self._started.ahead.close()
        self._prefetch = self.batches = Prefetch(iter(()), 0)
        self._started = self._saved = self._remembered = None

    def get_state(self) -> dict[str, Any]:
        self.pause()
        state = {
            "source": self._source.get_state(),
            "ended": self._source.ended,
            "mixer": self._started.get_state() if self._started else self._saved,
            "queued": list(map(tuple, [*self._queued, *self._prefetch.ready])),
        }
        return copy.deepcopy(state)

    def _run(self, seed: Seed) -> Iterator[Counted]:
        saved, transform = self._saved, self._options.transform
        if not saved:
            if (first := copy.deepcopy(next(filter(length, self._source), None))) is None:
                return
            saved = {"position": {}, "first": first, "pulled": 0, "pending": [first]}
        self._started = _Echo(
            self._source, self._options, seed, self._pace, self._remembered, saved
        )
        self._saved = None
        for each in self._started:
            yield each._replace(batch=transform(each.batch)) if transform else each


class _Echo:
    """Feeds the source's batches to a driver, and counts what comes out."""

    def __init__(
        self,
        source: Source,
        options: Options,
        seed: Seed,
        pace: Pace,
        remembered: Remembered | None,
        saved: Any,
    ) -> None:
        arm, position = options.arm, saved["position"]
        self.first = remembered.first_batch(saved["first"]) if remembered else saved["first"]
        self._pace, self._has_buffer, moves = pace, not remembered, position.get("moves", 0)
        kind = Batches if arm.where.whole_batches else Examples
        level = self._level = kind(self.first, options.batch_size)
        plan: Plan
        if remembered:
            plan, self._buffer = remembered.open(level, pace, resumed=bool(position))
        else:
            arm.check_buffer("buffer_size", options.buffer_size, level.rows)
            plan = arm.plan(pace, options.buffer_size, level.rows, seed)
            check_buffer_fits(plan.capacity, level.row_bytes, f"buffer_size={options.buffer_size}")
            self._buffer = level.buffer(plan.capacity)
            self._buffer.columns = saved.get("buffer", self._buffer.columns)
        # A remembered plan is at its place already.
        driver = self._driver = Driver(plan, 0 if remembered else moves)
        driver.moves = moves
        driver.taken, driver.drained = position.get("taken", 0), position.get("drained", 0)
        self._used, self._fresh = position.get("used", 0), position.get("fresh_examples", 0)
        self.reads, self._pulled_before = position.get("reads", 0), saved["pulled"]
        self._pending = deque(saved["pending"])
        batches = itertools.chain(_emptying(self._pending), source)
        self.ahead = pace.read_ahead(batches, level.weight, level.batch_weight)
        self._feed = level.feed(self.ahead)
        if isinstance(plan, PacedPlan):
            plan.available = self._feed.available

    def __iter__(self) -> Iterator[Counted]:
        driver, level = self._driver, self._level
        for _, columns in driver.batches(self._buffer, self._feed):
            batch, size = level.batch(columns)
            self._used += size
            self.reads = max(self.reads, self._pulled_before + level.pulled())
            index = driver.moves + driver.drained - 1
            fresh = self._pace.fresh_examples(self._fresh, index, size, self._used)
            self._fresh = min(
                fresh if self._has_buffer else level.examples(driver.taken), self.reads
            )
            yield Counted(batch, self._fresh, self.reads)

    def get_state(self) -> dict[str, Any]:
        """Plain data. The plan is left out, since a new driver finds its place without it."""
        driver, rest = self._driver, self._level.rest()
        position = {"moves": driver.moves, "drained": driver.drained, "taken": driver.taken}
        counts = {"used": self._used, "fresh_examples": self._fresh, "reads": self.reads}
        return {
            "position": position | counts,
            "first": self.first,
            # The rest of a batch was counted as read, and will be again.
            "pulled": self._pulled_before + self._level.pulled() - sum(map(length, rest)),
            "pending": [*rest, *self.ahead.ready, *self._pending],
            "buffer": self._buffer.columns if self._has_buffer else None,
        }


def _emptying(items: deque[Any]) -> Iterator[Any]:
    while items:
        yield items.popleft()
