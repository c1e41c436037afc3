"""The plan: which read fills which row of the buffer, and which rows make each batch.

A plan is integers alone, and a function of its seed. All copies of a read share one row.
"""

from collections import deque
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import NamedTuple, Protocol

import numpy as np

from echo_bench.echoing.arm import Arm, reads_for

# A copy is one integer: its row in the high bits, and which use of the read it is in these.
USE_BITS = 20
_USE_MASK = (1 << USE_BITS) - 1
# The examples that are planned at once. A small model steps faster than one batch is planned.
_LEAST_PLANNED = 512
_MOST_PLANNED = 1 << 15
_NO_ROWS = np.empty(0, np.int64)


class Move(NamedTuple):
    """One batch: write the next `len(fill)` reads to the rows `fill`, then gather `rows`."""

    fill: np.ndarray
    rows: np.ndarray
    reads: np.ndarray
    uses: np.ndarray


class Plan(Protocol):
    """An endless sequence of moves over a buffer of `capacity` rows."""

    capacity: int

    def __next__(self) -> Move: ...

    def reads(self, moves: int) -> int:
        """How many reads the first `moves` moves take."""


def held(buffer_size: int) -> int:
    """How many copies wait in a shuffle buffer. One of size 1 shuffles nothing, so holds none."""
    return buffer_size if buffer_size > 1 else 0


class ShufflePlan:
    """Repeats each read, then shuffles the copies as tf.data does.

    Read r is copied floor((r + 1) * factor) - floor(r * factor) times. The copies pass through
    `buffer_size` slots, where each arrival evicts the copy in a slot drawn at random.
    """

    def __init__(
        self,
        factor: Fraction,
        buffer_size: int,
        batch_size: int,
        seed: int | list[int],
        pinned: Callable[[], Iterable[np.ndarray]] = tuple,
        most_pinned: int = 0,
        least_planned: int = 0,
    ) -> None:
        self._factor = factor
        self._batch_size = batch_size
        self._held = held(buffer_size)
        self._pinned = pinned
        # Planning many batches at once is faster, and costs an eighth more rows.
        planned = max(min(self._held // 8, _MOST_PLANNED), least_planned)
        self._block = batch_size * max(1, planned // batch_size)
        self.capacity = self._held + max(self._block, self._held // 8) + most_pinned + 1
        self._bits = np.random.PCG64(seed)
        self._slots = _NO_ROWS
        self._read_in_row = _NO_ROWS
        self._free = _NO_ROWS
        self._last_row = 0
        self._copies = 0
        self._moves: deque[Move] = deque()

    def __next__(self) -> Move:
        if not self._moves:
            self._plan_block()
        return self._moves.popleft()

    def reads(self, moves: int) -> int:
        return reads_for(self._held + moves * self._batch_size, self._factor)

    def drain(self, move: Move, reads: int) -> Move:
        """Every copy still owed when the source ends after `reads` reads, during `move`."""
        rows = self._slots >> USE_BITS
        waiting = Move(_NO_ROWS, rows, self._read_in_row[rows], self._slots & _USE_MASK)
        order = np.random.Generator(self._bits).permutation(len(rows))
        moves = [move, *self._moves, _pick(waiting, order)]
        owed = Move(*(np.concatenate(column) for column in zip(*moves, strict=True)))
        return _pick(owed, owed.reads < reads)

    def _plan_block(self) -> None:
        done = self._copies
        first_read = reads_for(done, self._factor)
        missing = self._held - len(self._slots)
        fill, arrivals = self._arrive(missing + self._block)
        if missing:
            self._slots = arrivals[:missing].copy()
        copies = self._evict(arrivals[missing:])
        rows, uses = copies >> USE_BITS, copies & _USE_MASK
        reads = self._read_in_row.take(rows)
        filled = 0
        for start in range(0, self._block, self._batch_size):
            batch = slice(start, start + self._batch_size)
            needed = reads_for(done + missing + batch.stop, self._factor) - first_read
            self._moves.append(Move(fill[filled:needed], rows[batch], reads[batch], uses[batch]))
            filled = needed

    def _arrive(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the new reads among the next `count` copies, and those copies."""
        start, self._copies = self._copies, self._copies + count
        first, stop = reads_for(start, self._factor), reads_for(self._copies, self._factor)
        fill = self._allocate(stop - first)
        # The read before `first` may have copies left, so it leads the list.
        reads = np.arange(first - 1, stop + 1)
        self._read_in_row[fill] = reads[1:-1]
        rows = np.concatenate(([self._last_row], fill))
        self._last_row = rows[-1]
        begins = reads * self._factor.numerator // self._factor.denominator
        counts = np.diff(begins.clip(start, self._copies))
        copies = np.repeat((rows << USE_BITS) - begins[:-1], counts)
        return fill, copies + np.arange(start, self._copies)

    def _allocate(self, count: int) -> np.ndarray:
        """Free rows. When they run out, one sweep finds all that no waiting copy points to."""
        if not len(self._read_in_row):
            self._read_in_row = np.zeros(self.capacity, np.int64)
            self._free = np.arange(self.capacity)
        if len(self._free) < count:
            free = np.ones(self.capacity, bool)
            free[self._last_row] = False
            for rows in (self._slots >> USE_BITS, *self._pinned()):
                free[rows] = False
            self._free = np.flatnonzero(free)
        rows, self._free = self._free[:count], self._free[count:]
        return rows

    def _evict(self, arrivals: np.ndarray) -> np.ndarray:
        """The copy that each arrival pushes out, for all arrivals at once."""
        if not self._held:
            return arrivals
        # NumPy promises the raw bits, but not `integers`, to stay the same across versions.
        draws = (self._bits.random_raw(len(arrivals)) >> 32) * self._held >> 32
        # Sorting by slot, then by time, puts each arrival right after the one that it evicts.
        pairs = draws.view(np.int64) << 32 | np.arange(len(arrivals))
        pairs.sort()
        slots, times = pairs >> 32, pairs & 0xFFFFFFFF
        arrivals, evicted = arrivals.take(times), self._slots.take(slots)
        again = np.flatnonzero(slots[1:] == slots[:-1])
        evicted[again + 1] = arrivals[again]
        # Where a slot is drawn twice, NumPy's assignment keeps the last value.
        self._slots[slots] = arrivals
        in_order = np.empty_like(evicted)
        in_order[times] = evicted
        return in_order


class BatchPlan:
    """Shuffles examples into batches, then repeats whole batches and shuffles those."""

    def __init__(
        self,
        factor: Fraction,
        buffer_size: int,
        batch_size: int,
        batch_buffer_size: int,
        seed: int | list[int],
    ) -> None:
        self._batches = ShufflePlan(factor, batch_buffer_size, 1, [*np.ravel(seed), 1])
        kept: dict[int, Move] = {}
        self._kept = kept
        self._examples = ShufflePlan(
            Fraction(1),
            buffer_size,
            batch_size,
            seed,
            pinned=lambda: [move.rows for move in kept.values()],
            most_pinned=self._batches.capacity * batch_size,
            least_planned=_LEAST_PLANNED,
        )
        self.capacity = self._examples.capacity

    def __next__(self) -> Move:
        move = next(self._batches)
        fills = [_NO_ROWS]
        for row in move.fill.tolist():
            self._kept[row] = next(self._examples)
            fills.append(self._kept[row].fill)
        batch = self._kept[move.rows.item()]
        return batch._replace(fill=np.concatenate(fills), uses=batch.uses + move.uses)

    def reads(self, moves: int) -> int:
        return self._examples.reads(self._batches.reads(moves))


def plan_for(
    arm: Arm, *, buffer_size: int, batch_size: int, batch_buffer_size: int, seed: int | list[int]
) -> Plan:
    """The plan of one data shard under `arm`."""
    if arm.place == "batch":
        return BatchPlan(arm.factor, buffer_size, batch_size, batch_buffer_size, seed)
    return ShufflePlan(arm.factor, buffer_size, batch_size, seed, least_planned=_LEAST_PLANNED)


def replay(plan: Plan, moves: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Advances a new plan without any data.

    Returns the rows that were filled, the last read of each in rising order, and the reads so far.
    """
    read_in_row, reads = np.full(plan.capacity if moves else 0, -1), 0
    for _ in range(moves):
        fill = next(plan).fill
        read_in_row[fill] = np.arange(reads, reads + len(fill))
        reads += len(fill)
    rows = np.argsort(read_in_row)[np.count_nonzero(read_in_row < 0) :]
    return rows, read_in_row[rows], reads


def _pick(move: Move, index: np.ndarray) -> Move:
    return Move(_NO_ROWS, move.rows[index], move.reads[index], move.uses[index])
