"""The plan: which read fills which row of the buffer, and which rows make each batch.

A plan is integers alone, and a function of its seed. All copies of a read share one row.
"""

from collections import deque
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import NamedTuple, Protocol

import numpy as np

from echo_bench.echoing.arm import reads_for

# A copy is one integer: its row in the high bits, and which use of the read it is in these.
USE_BITS = 20
_USE_MASK = (1 << USE_BITS) - 1
_MOST_PLANNED = 1 << 15
_NO_ROWS = np.empty(0, np.int64)

Seed = int | list[int]


class Move(NamedTuple):
    """One batch: write the next `len(fill)` reads to the rows `fill`, then gather `rows`.

    Where whole batches are echoed, `place` is the same for all copies of one.
    """

    fill: np.ndarray
    rows: np.ndarray
    reads: np.ndarray
    uses: np.ndarray
    place: int | None = None


class Plan(Protocol):
    """An endless sequence of moves over a buffer of `capacity` rows."""

    capacity: int

    def __next__(self) -> Move: ...

    def reads(self, moves: int) -> int:
        """How many reads the first `moves` moves take. For some plans it is an upper bound."""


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
        seed: Seed,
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

    def drain(self, move: Move, reads: int) -> np.ndarray:
        """The row of each copy still owed when the source ends after `reads` reads, in `move`."""
        order = np.random.Generator(self._bits).permutation(len(self._slots))
        moves = [move, *self._moves, Move(_NO_ROWS, *self._unpack(self._slots[order]))]
        return np.concatenate([each.rows[each.reads < reads] for each in moves])

    def _unpack(self, copies: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = copies >> USE_BITS
        return rows, self._read_in_row.take(rows), copies & _USE_MASK

    def _plan_block(self) -> None:
        done = self._copies
        first_read = reads_for(done, self._factor)
        missing = self._held - len(self._slots)
        fill, arrivals = self._arrive(missing + self._block)
        if missing:
            self._slots = arrivals[:missing].copy()
        rows, reads, uses = self._unpack(self._evict(arrivals[missing:]))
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
        draws = (self._bits.random_raw(len(arrivals)) >> 32) * len(self._slots) >> 32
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
