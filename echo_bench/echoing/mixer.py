"""One pass of a source through the echo and its buffer."""

import copy
import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from echo_bench.echoing.arm import Arm, reads_for
from echo_bench.echoing.auto import READ_AHEAD, Pace
from echo_bench.echoing.buffer import Buffer, Columns, Feed, rebatched, row_bytes
from echo_bench.echoing.layout import Layout, length
from echo_bench.echoing.memory import check_buffer_fits, size_of
from echo_bench.echoing.plan import Seed
from echo_bench.echoing.prefetch import Prefetch
from echo_bench.echoing.spaced import check_room
from echo_bench.echoing.stages import echo_plan


@dataclass(frozen=True)
class Options:
    """How to echo. The arm's place is the level: "example" or "batch"."""

    arm: Arm
    buffer_size: int
    batch_size: int | None
    spaced: bool


class Counted(NamedTuple):
    """A batch, and the pass's two counts once it is used."""

    batch: Any
    fresh_examples: int
    reads: int


@dataclass
class _Position:
    """`taken` counts the buffer's rows, and `drained` the batches after the source's end."""

    moves: int = 0
    drained: int = 0
    taken: int = 0
    used: int = 0
    fresh_examples: int = 0
    reads: int = 0


class Mixer:
    """An iterator of `Counted`. A whole batch is echoed as one example that is a Python object."""

    def __init__(
        self, source: Iterator[Any], options: Options, seed: Seed, pace: Pace, state: Any = None
    ) -> None:
        self._source = source
        self._options = options
        self._pace = pace
        self._whole = options.arm.place == "batch"
        self._at = _Position(**state["position"]) if state else _Position()
        self._pending = deque(state["pending"] if state else ())
        self._first = state["first"] if state else None
        self._ahead: Prefetch[Any] | None = None
        self._feeds: list[Feed] = []
        self._buffer: Buffer | None = None
        # What the state holds of a chunk was counted as read before, and will be again.
        self._pulled = state["pulled"] if state else 0
        self._batches = self._run(seed, state["buffer"] if state else None)
        self._unused = state

    def __iter__(self) -> Iterator[Counted]:
        return self._batches

    @property
    def examples(self) -> tuple[int, int]:
        """The examples read, and those of the first batch."""
        return self._at.reads, 1 if self._first is None else length(self._first)

    def pause(self) -> None:
        if self._ahead:
            self._ahead.pause()

    def close(self) -> None:
        """Frees the buffer and the source now. They are in cycles, which Python frees late."""
        self.pause()
        self._pace.follow(bool)
        self._batches, self._buffer, self._ahead, self._source = iter(()), None, None, iter(())
        self._feeds.clear()

    def get_state(self) -> dict[str, Any] | None:
        """Plain data. The plan is left out, since replaying it needs none."""
        if self._buffer is None:
            return copy.deepcopy(self._unused)
        rest = [self._layout.unflatten(x) for feed in self._feeds[:1] if (x := feed.rest())]
        state = {
            "position": vars(self._at),
            "first": self._first,
            "pulled": self._pulled - sum(map(length, rest)),
            "pending": [*rest, *(self._ahead.ready if self._ahead else ()), *self._pending],
            "buffer": self._buffer.columns,
        }
        return copy.deepcopy(state)

    def _run(self, seed: Seed, columns: Columns | None) -> Iterator[Counted]:
        options, at = self._options, self._at
        while self._first is None:
            try:
                batch = next(self._source)
            except StopIteration:
                return
            if length(batch):
                self._first = copy.deepcopy(batch)
                self._pending.append(self._first)
        size = options.batch_size or length(self._first)
        rows = 1 if self._whole else size
        if options.spaced:
            check_room(options.arm.factor, options.buffer_size, rows, "buffer_size")
        plan = echo_plan(
            options.arm, options.buffer_size, rows, seed, spaced=options.spaced, pace=self._pace
        )
        for _ in range(at.moves):
            next(plan)
        feed = self._feed(size)
        buffer = self._buffer = self._new_buffer(plan.capacity, size)
        buffer.columns, self._unused, taken = columns or buffer.columns, None, at.taken
        while buffer.fill((move := next(plan)).fill, feed):
            at.moves, at.taken = at.moves + 1, taken + feed.taken
            yield self._counted(buffer.gather(move.rows))
        at.taken = taken + feed.taken
        owed = plan.drain(move, at.taken)
        for start in range(at.drained * rows, len(owed), rows):
            at.drained += 1
            yield self._counted(buffer.gather(owed[start : start + rows]))

    def _feed(self, size: int) -> Feed:
        """The stages between the source and the buffer."""
        pending = self._pending
        batches: Iterator[Any] = itertools.chain(
            (pending.popleft() for _ in range(len(pending))), self._source
        )
        as_they_come = self._whole and not self._options.batch_size
        if self._options.arm.auto:
            unit = 1 if as_they_come else size
            weight = (lambda batch: min(length(batch), 1)) if as_they_come else length
            ahead = self._ahead = Prefetch(map(copy.deepcopy, batches), READ_AHEAD * unit, weight)
            self._pace.follow(lambda count: ahead.has(count * unit))
            batches = ahead
        if as_they_come:
            return Feed(_boxed(copy.deepcopy(x)) for x in batches if self._count(length(x)))
        self._layout = layout = Layout(self._first)
        chunks = map(layout.flatten, batches)
        self._feeds.append(Feed(chunk for chunk in chunks if self._count(len(chunk[0]))))
        if not self._whole:
            return self._feeds[0]
        buffer = Buffer(size, layout.flatten(self._first), layout.names)
        return Feed(_boxed(layout.unflatten(x)) for x in rebatched(self._feeds[0], buffer))

    def _new_buffer(self, capacity: int, size: int) -> Buffer:
        setting = f"buffer_size={self._options.buffer_size}"
        if self._whole:
            check_buffer_fits(capacity, size_of(self._first) * size // length(self._first), setting)
            return Buffer(capacity, _boxed(None), ["batch"])
        like = self._layout.flatten(self._first)
        check_buffer_fits(capacity, row_bytes(like), setting)
        return Buffer(capacity, like, self._layout.names)

    def _count(self, examples: int) -> int:
        self._pulled += examples
        return examples

    def _counted(self, columns: Columns) -> Counted:
        at, arm = self._at, self._options.arm
        batch = copy.deepcopy(columns[0][0]) if self._whole else self._layout.unflatten(columns)
        size = length(batch) if self._whole else len(columns[0])
        at.used, at.reads = at.used + size, max(at.reads, self._pulled)
        if not arm.auto:
            at.fresh_examples = reads_for(at.used, arm.factor)
        elif self._pace.is_fresh(at.moves + at.drained - 1):
            at.fresh_examples += size
        at.fresh_examples = min(at.fresh_examples, at.reads)
        return Counted(batch, at.fresh_examples, at.reads)


def _boxed(batch: Any) -> Columns:
    return [np.fromiter([batch], object, 1)]
