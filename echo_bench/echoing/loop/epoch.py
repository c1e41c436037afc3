"""One epoch of `echo`, or with `steps` all of them: from the source's batches to the loop's."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any

from echo_bench.echoing.adapters.levels import Batches, Examples
from echo_bench.echoing.adapters.source import Source
from echo_bench.echoing.adapters.structure import PACKED, has_key
from echo_bench.echoing.copying import copied
from echo_bench.echoing.driver import Driver
from echo_bench.echoing.loop.delivery import Counted, Delivery
from echo_bench.echoing.loop.options import Options
from echo_bench.echoing.loop.ranks import rank
from echo_bench.echoing.loop.remembered import Remembered
from echo_bench.echoing.memory import check_buffer_fits
from echo_bench.echoing.pace import Pace
from echo_bench.echoing.paced import PacedPlan
from echo_bench.echoing.plan import Plan
from echo_bench.echoing.policy import needs_losses
from echo_bench.errors import InputError


class Epoch:
    """`batches` yields `Counted`. Between two of them the epoch can pause, and save its state.

    Users keep these states in their checkpoints, so their keys stay as they are.

    Args:
        source: It has started its pass, or taken up that of `state`.
        number: Decides the shuffle, with the seed.
        skip: So many batches are echoed and thrown away first.
    """

    def __init__(
        self,
        source: Source,
        options: Options,
        number: int,
        pace: Pace,
        remembered: Remembered | None,
        state: Any = None,
        skip: int = 0,
    ) -> None:
        saved = copied(state or {})
        self.number, self.pace = number, pace
        self._source, self._options, self._remembered = source, options, remembered
        # The state of the echo, until its first batch is asked for.
        self._saved = saved.get("mixer")
        self._started: _Echo | None = None
        waiting = (Counted(*each) for each in saved.get("queued", ()))
        seed = [options.seed, number, rank()[0]]
        self._delivery = Delivery(self._run(skip), self._is_read, source, options, seed, waiting)
        self.batches = iter(self._delivery)
        self.has_next = self._delivery.has_next

    @property
    def examples(self) -> tuple[int, int]:
        """The examples read, and those of the first batch."""
        return (self._started.reads, self._started.first_size) if self._started else (0, 1)

    def pause(self) -> None:
        # The later stage goes first, or its next request would start the earlier one again.
        self._delivery.pause()
        if self._started:
            self._started.ahead.pause()

    def close(self) -> None:
        """Frees the buffer and the source now. They are in cycles, which Python frees late."""
        self.pause()
        self._delivery.close()
        if self._started:
            self._started.ahead.close()
        self.batches = iter(())
        self._started = self._saved = self._remembered = None
        self._source.leave()

    def get_state(self) -> dict[str, Any]:
        self.pause()
        state = {
            "source": self._source.get_state(),
            "ended": self._source.ended,
            "mixer": self._started.get_state() if self._started else self._saved,
            "queued": list(map(tuple, self._delivery.waiting)),
        }
        return copied(state)

    def _is_read(self) -> bool:
        if not self._started or needs_losses(self._options.arm.policy):
            return False
        # While its buffer grows, the shuffle policy takes two batches for each that it gives.
        return self._started.ahead.weight_ready >= 2 * self._started.batch_weight

    def _run(self, skip: int) -> Iterator[Counted]:
        saved, source, options = self._saved, self._source, self._options
        if not saved:
            length = source.loader.structure.length
            if (first := copied(next(filter(length, source), None))) is None:
                return
            saved = {"position": {}, "first": first, "pulled": 0, "pending": [first]}
        if options.spill and has_key(saved["first"], PACKED):
            raise InputError(
                "Examples that are not collated cannot go to disk. Leave out spill, or echo the "
                'collated arrays: leave out augment, and give layout="stacked".'
            )
        seed = [options.seed, self.number] if self.number else options.seed
        self._started = _Echo(source, options, seed, self.pace, self._remembered, saved)
        self._saved = None
        for each, is_short in self._started:
            if not (skip or (is_short and source.loader.drop_last)):
                yield each
                continue
            skip = max(skip - 1, 0)
            if self._remembered and self._remembered.plan:
                self._remembered.plan.policy.skip_losses()


class _Echo:
    """Feeds the source's batches to a driver, and counts what comes out."""

    def __init__(
        self,
        source: Source,
        options: Options,
        seed: int | list[int],
        pace: Pace,
        remembered: Remembered | None,
        saved: Any,
    ) -> None:
        arm, position = options.arm, saved["position"]
        self._first = remembered.first_batch(saved["first"]) if remembered else saved["first"]
        self._pace, self._has_buffer, moves = pace, not remembered, position.get("moves", 0)
        kind = Batches if options.whole_batches else Examples
        level = self._level = kind(self._first, source.loader.structure, options.batch_size)
        self.first_size, self.batch_weight = level.length(self._first), level.batch_weight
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

    def __iter__(self) -> Iterator[tuple[Counted, bool]]:
        """Each batch, and whether it is short."""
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
            yield Counted(batch, self._fresh, self.reads, index), size < level.batch_size

    def get_state(self) -> dict[str, Any]:
        """Plain data. The plan is left out, since a new driver finds its place without it."""
        driver, level, rest = self._driver, self._level, self._level.rest()
        position = {"moves": driver.moves, "drained": driver.drained, "taken": driver.taken}
        counts = {"used": self._used, "fresh_examples": self._fresh, "reads": self.reads}
        return {
            "position": position | counts,
            "first": self._first,
            # The rest of a batch was counted as read, and will be again.
            "pulled": self._pulled_before + level.pulled() - sum(map(level.length, rest)),
            "pending": [*rest, *self.ahead.ready, *self._pending],
            "buffer": self._buffer.columns if self._has_buffer else None,
        }


def _emptying(items: deque[Any]) -> Iterator[Any]:
    while items:
        yield items.popleft()
